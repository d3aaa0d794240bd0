"""The body of `POST /track`: its limits, and its reading by the same code that reads files."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from assist_jax.corpus import jsonl
from assist_jax.corpus.dialogue import Turn
from assist_jax.corpus.json_stream import DECODER
from assist_jax.corpus.records import Malformed, each, part
from assist_jax.inference.given import value_confidence_of
from assist_jax.runtime.console import log

MOST_BYTES = 2**20
MOST_BYTES_WITH_CATALOGUE = 2**22
MOST_TURNS = 200
MOST_CHARACTERS = 10_000
"""In an utterance, and in all of a state's values."""

EXAMPLE = {"turns": [{"system": "", "user": "i need a cheap hotel in the north"}]}
_TEXT = {"type": "string", "maxLength": MOST_CHARACTERS}
_VALUE = {"type": ["string", "number", "boolean", "null"]}
_STATE = {
    "type": ["object", "null"],
    "description": "On an earlier turn, taken as it is instead of being tracked. On the last turn, ignored.",
    "additionalProperties": {"anyOf": [_VALUE, {"type": "array", "items": _VALUE}]},
}
_SURE = {
    "type": ["object", "null"],
    "description": "Beside a state, the answer that came with it. Without it, each value counts as usually right.",
    "additionalProperties": {"type": "number", "minimum": 0, "maximum": 1},
}
_NAMES = {"type": "array", "items": {"type": "string"}}
_SERVICES = _NAMES | {"description": "The services or domains whose slots a copying tracker may change."}
_TURN = {
    "type": "object",
    "properties": {"services": _SERVICES, "system": _TEXT, "user": _TEXT, "state": _STATE, "value_confidence": _SURE},
}
SCHEMA = {
    "type": "object",
    "required": ["turns"],
    "properties": {
        "id": {"type": "string"},
        "turns": {"type": "array", "items": _TURN, "minItems": 1, "maxItems": MOST_TURNS},
        "services": _SERVICES,
        "catalogue": {
            "type": "object",
            "description": "For a copying tracker: values that join each slot's candidates in this request.",
            "additionalProperties": _NAMES,
        },
    },
}


class Asked(NamedTuple):
    """A request's dialogue, and its catalogue, which is not checked yet."""

    turns: list[Turn]
    catalogue: dict[str, Any] | None = None


async def read_turns(request: Request) -> list[Turn]:
    """Returns the turns of `read_request`."""
    return (await read_request(request)).turns


async def read_request(request: Request) -> Asked:
    """Returns what a request asks. A bad one raises an `HTTPException` with a 4xx status."""
    try:
        record = DECODER.decode((await _body(request)).decode("utf-8-sig"))
        listed = part(record, "turns", list)
        if len(listed) > MOST_TURNS:
            raise HTTPException(413, f"the dialogue has {len(listed)} turns; send the last {MOST_TURNS} at most")
        turns = jsonl.with_services(each("turn", listed, _turn), record)
        catalogue = part(record, "catalogue", dict, {}) or None
    except UnicodeDecodeError:
        raise HTTPException(400, "the body is not UTF-8; encode it so") from None
    except json.JSONDecodeError as error:
        raise HTTPException(400, f"the body is not valid JSON ({error}); send {json.dumps(EXAMPLE)}") from None
    except RecursionError:
        raise HTTPException(400, "the body is nested too deeply; flatten it") from None
    except Malformed as error:
        raise HTTPException(422, f"{str(error)[:200]}; a dialogue looks like {json.dumps(EXAMPLE)}") from None
    if not turns:
        raise HTTPException(422, '"turns" is empty; send at least one')
    if not any(turn.user.strip() for turn in turns):
        log.warning('a request to /track holds no user text; it belongs under "user" in each turn')
    for number, turn in enumerate(turns):
        for name, text in (
            ("system", turn.system),
            ("user", turn.user),
            ("state", "".join((turn.state or {}).values())),
        ):
            if len(text) > MOST_CHARACTERS:
                raise HTTPException(413, f'turn {number}: "{name}" has over {MOST_CHARACTERS} characters; shorten it')
    return Asked(turns, catalogue)


def _turn(record: Any) -> Turn:
    turn = jsonl.read_turn(record)
    return replace(turn, value_confidence=known) if (known := value_confidence_of(record)) else turn


async def _body(request: Request) -> bytes:
    too_large = HTTPException(
        413,
        f"the body has over {MOST_BYTES} bytes, or {MOST_BYTES_WITH_CATALOGUE} with a catalogue; "
        "send fewer or shorter turns, and give a larger catalogue to serve --catalogue",
    )
    if int(request.headers.get("content-length", 0)) > MOST_BYTES_WITH_CATALOGUE:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BYTES_WITH_CATALOGUE:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short; send it again") from None
    if len(body) > MOST_BYTES and b'"catalogue"' not in body:
        raise too_large
    return bytes(body)
