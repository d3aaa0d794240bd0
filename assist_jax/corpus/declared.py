"""Reads `--schema`: the slots and candidates that a user declares."""

import json
from typing import Any

from assist_jax.corpus.dialogue import NONE
from assist_jax.corpus.json_stream import DECODER
from assist_jax.corpus.multiwoz import standard_slot
from assist_jax.corpus.multiwoz_rules import tidy_value
from assist_jax.corpus.records import Malformed, part, text, value_text
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError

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
