"""Reads a state in any of the forms that corpora, trackers and tool calls write, as one flat dict."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from assist_jax.corpus.files.cells import json_value
from assist_jax.corpus.files.records import DECODER, Malformed, labelled_turn, value_text
from assist_jax.dialogue import NONE, State, canonical_value

_SECTIONS = {"semi": "", "book": "book "}
"""MultiWOZ divides a domain's slots into these, and they give the slots' names this prefix."""
_ASSIGNED = re.compile(r"(?P<slot>[^=:]+?)\s*(?:=|(?<!\d):)(?P<value>.*)", re.S)
_HYPHENATED = re.compile(r"(?P<slot>[^-\s]+-[^-]+)-(?P<value>.*)", re.S)
_SEPARATOR = re.compile(r"(\s*(?:[,;|\n\t\uff0c\uff1b]+|&|\s/\s))")
_NEXT_PAIR = re.compile(r"\s+(?=[^\s=<>!]*\w=)")
_ADDRESS = re.compile(r"://\S*$")
_RELATIONS = ("relation", "operator", "op")
_ABOUT_VALUE = {*_RELATIONS, "confidence", "probability", "prob"}
"""The keys beside `value` which show that an object is one slot's value, and not a domain."""
_EQUALITY = ("", "=", "==", "eq", "is", "equals", "equal to", "in", "one of", "等于", "其中之一")
_ARGUMENTS, _DEEPEST_CALL = ("arguments", "args", "input", "parameters"), 5
_FORMS = 'write it like {"hotel-area": "east"} or hotel-area=east, or pass --columns or --ignore_columns'


def flat_state(state: Any, last_wins: bool = False) -> dict[str, Any]:
    """Returns `{slot: value}`, where a slot of a domain is named `domain-slot`.

    Args:
        state: A dict, which may be nested by domain; a list of pairs, of `{"slot": ..., "value": ...}` or of texts
            like `hotel-area-east`; any of these as JSON or Python text; or a text like `area=east, stars=4`.
        last_wins: Whether a slot that comes again has changed, as in a list of acts. Otherwise it holds both values,
            as `a|b`.
    """
    flat: dict[str, Any] = {}
    try:
        for slot, value in _pairs(state):
            flat[slot] = value if last_wins or slot not in flat else _joined([flat[slot], value])
    except RecursionError:
        raise Malformed("the state is nested too deeply; flatten it") from None
    return flat


def nested_pairs(state: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the slots and values of a state that may be nested by domain."""
    for key, value in state.items():
        if not isinstance(value, Mapping):
            if not (key == "booked" and prefix.endswith("book ")):
                yield f"{prefix}{key}", value
        elif "value" in value and len(value) > 1 and value.keys() - {"value"} <= _ABOUT_VALUE:
            yield f"{prefix}{key}", _related(value)
        else:
            yield from nested_pairs(value, prefix + (_SECTIONS[key] if prefix and key in _SECTIONS else f"{key}-"))


def _pairs(state: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(state, str):
        state = _parsed(state.strip())
    if isinstance(state, dict):
        yield from nested_pairs(state)
    elif isinstance(state, list):
        for item in state:
            yield from _listed(item)
    else:
        raise Malformed(f"the state is {json.dumps(state)}; {_FORMS}")


def _related(item: Mapping[str, Any]) -> Any:
    """Returns the `value` of an object. A relation, as BiToD has them, becomes part of it: `not thai`, `at least 4`."""
    if not (keys := [key for key in _RELATIONS if key in item]):
        return item["value"]
    relation = str(item[keys[0]] or "").replace("_", " ")
    return _joined([item["value"]], "" if relation.lower() in _EQUALITY else f"{relation} ")


def _joined(values: list[Any], prefix: str = "") -> str:
    """Returns several values, or lists of them, as one label."""
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    parts = (part for item in json_value(list(items)) for part in value_text(item, "a slot").split("|"))
    return "|".join(dict.fromkeys(prefix + part for part in parts if part != NONE))


def _listed(item: Any) -> Iterator[tuple[str, Any]]:
    match item:
        case {"slots": list(pairs)}:  # TRADE's and WOZ's acts. A request asks for a value, and is no part of the state.
            if item.get("act") != "request":
                yield from _pairs(pairs)
        case {"domain": str(domain), "slot": str(slot), "value": _}:
            yield f"{domain}-{slot}", _related(item)
        case {"slot": str(slot), "value": _} | {"name": str(slot), "value": _}:
            yield slot, _related(item)
        case [str(domain), str(slot), value]:
            yield f"{domain}-{slot}", value
        case [str(slot), value]:
            yield slot, value
        case str() if pair := _ASSIGNED.fullmatch(item.strip()) or _HYPHENATED.fullmatch(item.strip()):
            yield pair["slot"], pair["value"].strip()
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
    return [] if canonical_value(text) == NONE else _written_pairs(text)


def _written_pairs(text: str) -> list[str]:
    """Cuts a text into its pairs. A separator is part of a value unless a pair in the text's notation follows it."""
    first, *rest = _SEPARATOR.split(text)
    pairs = [first] if first else []
    for separator, piece in zip(rest[::2], rest[1::2], strict=True):
        notation = _ASSIGNED if pairs and _ASSIGNED.fullmatch(pairs[0]) else _HYPHENATED
        if not piece.strip():
            continue
        if not pairs or _starts_pair(pairs[-1], separator, piece, notation):
            pairs.append(piece)
        else:
            pairs[-1] += separator + piece
    if len(pairs) == 1 and "=" in (spaced := _NEXT_PAIR.split(pairs[0]))[0] and len(spaced) > 1:
        if any(" " in pair for pair in spaced):
            raise Malformed(f"it is not clear where the slots of {text[:60]!r} begin; put commas between them")
        return spaced
    return pairs


def _starts_pair(before: str, separator: str, piece: str, notation: re.Pattern[str]) -> bool:
    if separator.strip() in ("&", "/"):  # Names and addresses have these too, as in `Tom & Jerry: The Movie`.
        return "=" in piece and not (separator == "&" and _ADDRESS.search(before))
    return bool(_ASSIGNED.fullmatch(piece.strip()) or notation.fullmatch(piece.strip()))


def arguments_in(item: Any) -> State:
    """Returns the arguments of the tool calls in a message of any chat API, as a state. There may be none."""
    with suppress(Malformed, RecursionError):
        calls = [dict(nested_pairs(call)) for call in _calls(item, 0)]
        flat = {slot: _one_label(value) for call in calls for slot, value in call.items()}
        return labelled_turn("", "", flat).state or {}
    return {}


def _calls(item: Any, depth: int) -> Iterator[dict[str, Any]]:
    item = _decoded(item)
    if isinstance(item, dict) and isinstance(item.get("name"), str):
        found = next((own for key in _ARGUMENTS if isinstance(own := _decoded(item.get(key)), dict)), None)
        if found is not None:
            yield found
            return
    if depth < _DEEPEST_CALL and isinstance(item, dict | list):
        for inner in item.values() if isinstance(item, dict) else item:
            yield from _calls(inner, depth + 1)


def _decoded(item: Any) -> Any:
    """Returns what a text holds if it is a JSON object, which is how most APIs log arguments."""
    with suppress(json.JSONDecodeError):
        return DECODER.decode(item) if isinstance(item, str) and item.lstrip().startswith("{") else item
    return None


def _one_label(value: Any) -> Any:
    """Returns a list of values as the one label that holds them all."""
    return "|".join(str(own) for own in value if not isinstance(own, dict | list)) if isinstance(value, list) else value
