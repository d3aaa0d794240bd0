"""Reads `--schema`: the slots and candidates that a user declares, with any descriptions and types."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from assist_jax.corpus.files.records import DECODER, Malformed, part, text, value_text
from assist_jax.corpus.files.sources import Source, list_sources
from assist_jax.corpus.multiwoz import standard_slot, tidy_value
from assist_jax.dialogue import DONTCARE, NONE
from assist_jax.errors import UserError
from assist_jax.text.value_types import KINDS, YES_NO

Declared = dict[str, tuple[str, ...]]
_SHAPE = 'write {"slot": ["value", ...]}'


def read_declared(source: Source) -> Declared:
    """Reads `{slot: [values]}`, a list of slot names, a schema.json of ours or of SGD, or ConvLab's ontology."""
    try:
        record = DECODER.decode(source.text().strip())
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{source.name} is not valid JSON ({error}); {_SHAPE}") from None
    try:
        return declared_values(_flattened(record), source.name)
    except Malformed as error:
        raise UserError(f"{source.name}: {error}; {_SHAPE}") from None


def declared_values(record: Any, name: str) -> Declared:
    """Checks a parsed `{slot: [values]}` from the file `name`, and returns it without repeats and nones."""
    if not isinstance(record, dict):
        raise UserError(f"{name} does not list slots; {_SHAPE}")
    values = {}
    for slot, listed in record.items():
        if not isinstance(listed, list | None) or not all(isinstance(v, str | bool | None) for v in listed or ()):
            raise UserError(f"{name}: the values of {slot} are not a list of texts; give one, or [] to infer them")
        texts = (value_text(value, slot) for value in listed or ())
        values[text(slot).strip()] = tuple(dict.fromkeys(value for value in texts if value != NONE))
    return values


def for_multiwoz(declared: Declared) -> Declared:
    """Applies to a published ontology the rules that MultiWOZ's labels go through."""
    named = ((standard_slot(name), values) for name, values in declared.items())
    return {
        slot: tuple(dict.fromkeys(tidy for value in values if (tidy := tidy_value(slot, value)) != NONE))
        for slot, values in named
        if slot
    }


def _flattened(record: Any) -> Any:
    if isinstance(record, dict) and isinstance(record.get("slots"), dict):
        return record["slots"]
    if isinstance(record, dict) and isinstance(record.get("domains"), dict):
        domains = record["domains"]
        return {
            f"{domain}-{slot}": part(about, "possible_values", list, [])
            for domain in domains
            for slot, about in part(domains[domain], "slots", dict).items()
            if slot in part(part(record, "state", dict, {}), domain, dict, {slot: ""})
        }
    if isinstance(record, list) and all(isinstance(slot, str) for slot in record):
        return dict.fromkeys(record)
    if isinstance(record, list):
        return {
            f"{name}-{part(slot, 'name', str).removeprefix(f'{name}-')}": part(slot, "possible_values", list, [])
            for service in record
            for name in [part(service, "service_name", str)]
            for slot in part(service, "slots", list)
        }
    return record


_DESCRIBED_SHAPE = 'write {"slot": {"description": "...", "values": ["...", ...], "open": true}}'


class About(NamedTuple):
    """What a user's schema says about a slot."""

    description: str = ""
    service: str = ""
    """The description of its service."""
    is_open: bool | None = None
    """Whether it takes values that no list holds. None leaves that to be judged from the labels."""
    type: str = ""
    """The type of its values, such as `time`, if the schema declares one."""

    def stored(self) -> dict[str, Any]:
        """Returns the fields as they are stored and digested, which is without a type that is not declared."""
        return {name: value for name, value in self._asdict().items() if value or name != "type"}


Described = tuple[Declared, dict[str, About]]


def read_described(sources: Sequence[Source]) -> Described:
    """Returns the slots and candidates that some files declare together, and what they say about each slot."""
    values, about = Declared(), dict[str, About]()
    for source in sources:
        try:
            own = _described(DECODER.decode(source.text().strip()), source.name)
        except (json.JSONDecodeError, RecursionError):
            own = None  # `read_declared` names the fault.
        except Malformed as error:
            raise UserError(f"{source.name}: {error}; {_DESCRIBED_SHAPE}") from None
        declared, described = own or (read_declared(source), {})
        values, about = values | declared, about | described
    return values, about


def schema_files(corpus: Path) -> list[Source]:
    """Returns the files called schema.json in a corpus's folder or zip."""
    return [source for source in list_sources(corpus) if source.path.name == "schema.json"]


def _described(record: Any, name: str) -> Described | None:
    if isinstance(record, list) and record and all(isinstance(s, dict) and "intents" in s for s in record):
        pairs = [pair for service in record for pair in _service_slots(service)]
    elif isinstance(record, dict) and record.get("format") == "schema":
        about = {slot: About(**own) for slot, own in part(record, "about", dict, {}).items()}
        return declared_values(part(record, "slots", dict), name), about
    elif isinstance(record, dict) and not record.keys() & {"slots", "domains"} and dict in map(type, record.values()):
        pairs = [_own_slot(slot, given) for slot, given in record.items()]
    else:
        return None
    values = declared_values({slot: listed for slot, listed, _ in pairs}, name)
    return values, {slot.strip(): about for slot, _, about in pairs if about != About()}


def _own_slot(slot: str, given: Any) -> tuple[str, Any, About]:
    if not isinstance(given, dict):
        return slot, given, About()
    if unknown := given.keys() - {"description", "service", "values", "open", "type"}:
        raise Malformed(f"{slot} has the unknown key {min(unknown)!r}")
    if not isinstance(given.get("open"), bool | None):
        raise Malformed(f'"open" of {slot} is not true or false')
    texts = (" ".join(part(given, key, str, "").split()) for key in ("description", "service"))
    if (kind := part(given, "type", str, "")) not in ("", *KINDS):
        raise Malformed(f'"type" of {slot} is none of {", ".join(KINDS)}')
    values = given.get("values") or (["yes", "no"] if kind == YES_NO else None)
    return slot, values, About(next(texts), next(texts), given.get("open"), kind)


def _service_slots(service: dict[str, Any]) -> list[tuple[str, Any, About]]:
    """Returns the slots that a state of this service can fill, which are those that one of its intents takes."""
    name, intents = part(service, "service_name", str), part(service, "intents", list)
    taken = {
        slot for i in intents for slot in (*part(i, "required_slots", list, []), *part(i, "optional_slots", dict, {}))
    }
    return [
        (
            f"{name}-{slot['name'].removeprefix(f'{name}-')}",
            [*part(slot, "possible_values", list, []), DONTCARE],
            About(
                part(slot, "description", str, ""),
                part(service, "description", str, ""),
                not slot.get("is_categorical"),
            ),
        )
        for slot in part(service, "slots", list)
        if part(slot, "name", str) in taken or not taken
    ]
