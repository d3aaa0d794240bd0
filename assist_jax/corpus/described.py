"""Reads a schema that describes its slots: SGD's, or ours with an object for each slot."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from assist_jax.corpus.declared import Declared, declared_values, read_declared
from assist_jax.corpus.dialogue import DONTCARE
from assist_jax.corpus.json_stream import DECODER
from assist_jax.corpus.records import Malformed, part
from assist_jax.corpus.schema import About
from assist_jax.corpus.sources import Source, list_sources
from assist_jax.corpus.value_types import KINDS, YES_NO
from assist_jax.errors import UserError

_SHAPE = 'write {"slot": {"description": "...", "values": ["...", ...], "open": true}}'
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
            raise UserError(f"{source.name}: {error}; {_SHAPE}") from None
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
