"""The body of `POST /track`: its limits, and its reading by the same code that reads files."""

import json
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from assist_jax.corpus import jsonl
from assist_jax.corpus.dialogue import Turn
from assist_jax.corpus.fields import Fields, is_user
from assist_jax.corpus.in_memory import source_of
from assist_jax.corpus.json_stream import DECODER
from assist_jax.corpus.layouts import chat
from assist_jax.corpus.options import TableOptions
from assist_jax.corpus.records import Malformed, Record, each, part
from assist_jax.errors import UserError, some
from assist_jax.inference.given import value_confidence_of
from assist_jax.runtime.console import log

MOST_BYTES = 2**20
MOST_BYTES_WITH_CATALOGUE = 2**22
MOST_TURNS = 200
MOST_MESSAGES = 1000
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
_ANSWERED = {"type": ["object", "null"], "description": "Allowed, so that a whole answer can be sent back. Not read."}
_ANSWER = {"state": _STATE, "value_confidence": _SURE, "confidence": _ANSWERED, "runners_up": _ANSWERED}
_TURN_KEYS = {"system": _TEXT, "user": _TEXT, "services": _SERVICES, **_ANSWER}
_TURN = {"type": "object", "properties": _TURN_KEYS, "additionalProperties": False}
_MESSAGE = {"type": "object", "properties": {"role": {"type": "string"}, "content": {}, **_ANSWER}}
_BESIDE_TURNS = {
    "id": {"type": "string", "description": "The dialogue's name, as in a file. Nothing is kept under it."},
    "services": _SERVICES,
    "catalogue": {
        "type": "object",
        "description": "For a copying tracker: values that join each slot's candidates in this request.",
        "additionalProperties": _NAMES,
    },
}
SCHEMA = {
    "type": "object",
    "description": 'A dialogue, with either "turns" or chat "messages".',
    "properties": {
        "turns": {"type": "array", "items": _TURN, "minItems": 1, "maxItems": MOST_TURNS},
        "messages": {"type": "array", "items": _MESSAGE, "minItems": 1, "maxItems": MOST_MESSAGES},
        **_BESIDE_TURNS,
    },
    "additionalProperties": False,
}
_CHAT_API_KEYS = {"id", "type", "name", "status", "phase", "refusal", "annotations", "tool_calls", "function_call"}
"""What the chat APIs themselves put beside a message's text, so that a client can hand on its messages as they are."""


class Asked(NamedTuple):
    """A request's dialogue, and its catalogue, which is not checked yet."""

    turns: list[Turn]
    catalogue: dict[str, Any] | None = None


async def read_request(request: Request) -> Asked:
    """Returns what a request asks. A bad one raises an `HTTPException` with a 4xx status."""
    try:
        record = DECODER.decode((await _body(request)).decode("utf-8-sig"))
        turns, catalogue = _turns(record), part(record, "catalogue", dict, {}) or None
    except UnicodeDecodeError:
        raise HTTPException(400, "the body is not UTF-8; encode it so") from None
    except json.JSONDecodeError as error:
        raise HTTPException(400, f"the body is not valid JSON ({error}); send {json.dumps(EXAMPLE)}") from None
    except RecursionError:
        raise HTTPException(400, "the body is nested too deeply; flatten it") from None
    except Malformed as error:
        raise HTTPException(422, f"{str(error)[:200]}; a dialogue looks like {json.dumps(EXAMPLE)}") from None
    if len(turns) > MOST_TURNS:
        raise HTTPException(413, f"the dialogue has {len(turns)} turns; send the last {MOST_TURNS} at most")
    if not any(turn.user.strip() for turn in turns):
        log.warning('a request to /track holds no user text; it belongs under "user" or "content"')
    for number, turn in enumerate(turns):
        for name, text in (
            ("system", turn.system),
            ("user", turn.user),
            ("state", "".join((turn.state or {}).values())),
        ):
            if len(text) > MOST_CHARACTERS:
                raise HTTPException(413, f'turn {number}: "{name}" has over {MOST_CHARACTERS} characters; shorten it')
    return Asked(turns, catalogue)


def _turns(content: Any) -> list[Turn]:
    """Reads a body's turns or its chat messages."""
    record, fields = Record(1, content), Fields(TableOptions())
    is_chat = isinstance(content, dict) and not jsonl.fits(record) and chat.fits(record)
    key = (fields.key(content, "turns", list) or "messages") if is_chat else "turns"
    listed = part(content, key, list)
    _check_keys(content, [key, *_BESIDE_TURNS], "the server keeps nothing, so each request holds the whole dialogue")
    if len(listed) > MOST_MESSAGES:
        raise HTTPException(413, f'"{key}" has {len(listed)} entries; send the last {MOST_TURNS} turns at most')
    if not listed:
        raise HTTPException(422, f'"{key}" is empty; send at least one')
    turns = _chat_turns(listed, fields) if is_chat else each("turn", listed, _turn)
    return jsonl.with_services(turns, content)


def _turn(record: Any) -> Turn:
    turn = jsonl.read_turn(record)
    _check_keys(record, _TURN_KEYS)
    return replace(turn, value_confidence=_value_confidence(record, turn.state))


def _value_confidence(record: Any, state: Any) -> dict[str, float] | None:
    if (known := value_confidence_of(record)) and state is None:
        raise Malformed('"value_confidence" would be ignored, so send its "state" beside it')
    return known or None


def _chat_turns(messages: list[Any], fields: Fields) -> list[Turn]:
    """Reads messages as `predict` does, and keeps the states that they carry, each with its `value_confidence`."""
    turns = _read_log(messages, fields)
    if not turns:
        raise HTTPException(422, "no message is the user's; send at least one that is")
    each("message", messages, partial(_check_message, fields))
    known = each("message", messages, lambda message: _value_confidence(message, fields.get(message, "state")))
    # The reader joins and leaves out messages. A second reading, with numbers for states, shows which gave each turn's.
    stated = {number: key for number, m in enumerate(messages) if (key := fields.key(m, "state")) and m[key]}
    numbered = [m | {stated[n]: {"message": str(n)}} if n in stated else m for n, m in enumerate(messages)]
    for place, turn in enumerate(_read_log(numbered, fields) if stated else ()):
        if turn.state:
            number = int(turn.state["message"])
            turns[place] = replace(turns[place], value_confidence=known[number])
            del stated[number]
    if stated:
        raise HTTPException(422, f"message {min(stated)}: its state would be ignored; put it on the user's message")
    return turns


def _read_log(messages: list[Any], fields: Fields) -> list[Turn]:
    # Where the replies carry the states, a log loses a last user message that has no reply, which is the one to track.
    speakers = (_speaker(message, fields) for message in messages if fields.get(message, "state"))
    reply = [{"role": name, "content": ""} for name in speakers if is_user(name, fields.options) is False][:1]
    try:
        source = replace(source_of([{"messages": messages + reply}], "request"), encoding="utf-8")
        return list(next(chat.read(source)).turns)
    except UserError as error:  # Its line number and its flags are for a file.
        raise Malformed(str(error.__context__ or error).partition(", or pass --")[0]) from None


def _check_message(fields: Fields, message: dict[str, Any]) -> None:
    """Refuses the unknown keys of a message that is read. Tool calls and their results are left out whole."""
    if is_user(_speaker(message, fields), fields.options) is not None:
        read = filter(None, (fields.key(message, role) for role in ("speaker", "text", "state")))
        _check_keys({key: v for key, v in message.items() if v and key not in _CHAT_API_KEYS}, [*read, *_ANSWER])


def _speaker(message: dict[str, Any], fields: Fields) -> str:
    return str(fields.get(message, "speaker", str) or message.get("type"))


def _check_keys(record: dict[str, Any], known: Collection[str], hint: str = "") -> None:
    """Refuses a key that would change nothing, since the client that sent it expects it to."""
    if unknown := [json.dumps(key[:40]) for key in record if key not in known]:
        raise Malformed(f"{some(unknown, 3)} would be ignored, so leave it out" + (hint and f" ({hint})"))
    if record.get("services") is not None and jsonl.services_of(record) is None:
        raise Malformed('"services" is not a list of names')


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
