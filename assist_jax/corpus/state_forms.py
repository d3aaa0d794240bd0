"""Reads a state in any of the forms that corpora and trackers write, as one flat dict."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from assist_jax.corpus.cells import json_value
from assist_jax.corpus.dialogue import NONE, canonical_value
from assist_jax.corpus.json_stream import DECODER
from assist_jax.corpus.records import Malformed

_SECTIONS = {"semi": "", "book": "book "}
"""MultiWOZ divides a domain's slots into these, and they give the slots' names this prefix."""
_WRITTEN_PAIR = re.compile(
    r"(?P<slot>[^=:]+?)\s*(?:=|(?<!\d):)(?P<value>.*)|(?P<name>[^-\s]+-[^-]+)-(?P<rest>.*)", re.S
)
_FORMS = 'write it like {"hotel-area": "east"} or hotel-area=east, or pass --columns or --ignore_columns'


def flat_state(state: Any) -> dict[str, Any]:
    """Returns `{slot: value}`, where a slot of a domain is named `domain-slot`.

    Args:
        state: A dict, which may be nested by domain; a list of pairs, of `{"slot": ..., "value": ...}` or of texts
            like `hotel-area-east`; any of these as JSON or Python text; or a text like `area=east, stars=4`.
    """
    try:
        return dict(state_pairs(state))
    except RecursionError:
        raise Malformed("the state is nested too deeply; flatten it") from None


def state_pairs(state: Any) -> Iterator[tuple[str, Any]]:
    """Yields the slots and values of a state in any form that `flat_state` takes. A slot may come twice."""
    if isinstance(state, str):
        state = _parsed(state.strip())
    if isinstance(state, dict):
        yield from _nested(state, "")
    elif isinstance(state, list):
        for item in state:
            yield from _listed(item)
    else:
        raise Malformed(f"the state is {json.dumps(state)}; {_FORMS}")


def _nested(state: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in state.items():
        if isinstance(value, dict):
            yield from _nested(value, prefix + (_SECTIONS[key] if prefix and key in _SECTIONS else f"{key}-"))
        elif not (key == "booked" and prefix.endswith("book ")):
            yield prefix + key, value


def _listed(item: Any) -> Iterator[tuple[str, Any]]:
    match item:
        case {"slots": list(pairs)}:  # TRADE's and WOZ's acts. A request asks for a value, and is no part of the state.
            if item.get("act") != "request":
                yield from state_pairs(pairs)
        case {"domain": str(domain), "slot": str(slot), "value": value} | [str(domain), str(slot), value]:
            yield f"{domain}-{slot}", value
        case {"slot": str(slot), "value": value} | {"name": str(slot), "value": value} | [str(slot), value]:
            yield slot, value
        case str() if pair := _WRITTEN_PAIR.fullmatch(item.strip()):
            yield pair["slot"] or pair["name"], (pair["value"] or pair["rest"] or "").strip()
        case _:
            raise Malformed(f"{str(item)[:60]!r} in the state is not a slot with its value; {_FORMS}")


def _parsed(text: str) -> Any:
    text = text.replace("\xa0", " ").removeprefix("```json").strip("`").strip()  # Language models fence their answers.
    if text.startswith(("{", "[")):
        try:
            return DECODER.decode(text)
        except json.JSONDecodeError:
            try:
                return json_value(ast.literal_eval(text))  # pandas saves a dict in a cell as Python writes it.
            except (ValueError, SyntaxError, TypeError, MemoryError):
                raise Malformed(f"the state {text[:60]!r} is not valid JSON; {_FORMS}") from None
    text = text[1:-1] if text.startswith("(") and text.endswith(")") else text
    pairs: list[list[str]] = []
    for piece in re.split(r"(?=[,;\n])", "" if canonical_value(text) == NONE else text):
        if pairs and not _WRITTEN_PAIR.fullmatch(piece[1:].strip()):
            pairs[-1].append(piece if piece[1:].strip() else "")  # The comma was part of a value.
        elif piece:
            pairs.append([piece.lstrip(",;\n")])
    return list(map("".join, pairs))
