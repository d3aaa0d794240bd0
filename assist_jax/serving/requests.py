"""The body of `POST /track`: the schema that states its keys and limits, and its reading by the code for files."""

import json
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from assist_jax.console import log
from assist_jax.corpus import jsonl
from assist_jax.corpus.files.fields import Fields, is_user
from assist_jax.corpus.files.in_memory import source_of
from assist_jax.corpus.files.records import DECODER, Malformed, Record, each, part
from assist_jax.corpus.layouts import chat
from assist_jax.dialogue import Turn
from assist_jax.errors import UserError
from assist_jax.options import TableOptions
from assist_jax.serving.tracker import value_confidence_of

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
    "x-maxLength": MOST_CHARACTERS,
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
SCHEMA: dict[str, Any] = {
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
    _enforce(
        SCHEMA["properties"]["turns"], [{"system": t.system, "user": t.user, "state": t.state} for t in turns], "turns"
    )
    if not any(turn.user.strip() for turn in turns):
        log.warning('a request to /track holds no user text; it belongs under "user" or "content"')
    return Asked(turns, catalogue)


def _turns(content: Any) -> list[Turn]:
    """Reads a body's turns or its chat messages."""
    record, fields = Record(1, content), Fields(TableOptions())
    is_chat = isinstance(content, dict) and not jsonl.fits(record) and chat.fits(record)
    key = (fields.key(content, "turns", list) or "messages") if is_chat else "turns"
    listed = part(content, key, list)
    own = {name: value for name, value in content.items() if name != key} | {"messages" if is_chat else "turns": listed}
    if own.keys() >= {"turns", "messages"}:
        raise Malformed('one of "turns" and "messages" would be ignored, so leave it out')
    _enforce(SCHEMA, own, "the request")
    turns = _chat_turns(listed, fields) if is_chat else each("turn", listed, _turn)
    return jsonl.with_services(turns, content)


def _turn(record: Any) -> Turn:
    turn = jsonl.read_turn(record)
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
        known = {"properties": {key: {} for key in (*read, *_ANSWER, *_CHAT_API_KEYS)}, "additionalProperties": False}
        _enforce(known, {key: value for key, value in message.items() if value}, "")


def _speaker(message: dict[str, Any], fields: Fields) -> str:
    return str(fields.get(message, "speaker", str) or message.get("type"))


def _enforce(schema: dict[str, Any], value: Any, name: str) -> None:
    """Holds a value to the keys and the limits that its part of `SCHEMA` gives. Its readers check the other types.

    An unknown key is refused, since the client that sent it expects it to change something.
    """
    if schema.get("items") == _NAMES["items"] and value is not None and jsonl.services_of({"services": value}) is None:
        raise Malformed(f"{name} is not a list of names")
    if isinstance(value, list) and "maxItems" in schema:
        if not value:
            raise Malformed(f'"{name}" is empty; send at least one')
        if len(value) > schema["maxItems"]:
            raise HTTPException(413, f"there are {len(value)} {name}; send the last {schema['maxItems']} at most")
        for number, item in enumerate(value):
            _enforce(schema["items"], item, f"{name.removesuffix('s')} {number}")
    texts = value.values() if isinstance(value, dict) else [value]
    if (most := schema.get("maxLength", schema.get("x-maxLength"))) and sum(len(str(own)) for own in texts) > most:
        raise HTTPException(413, f"{name} has over {most} characters; shorten it")
    for key, inner in value.items() if isinstance(value, dict) and "properties" in schema else ():
        if key in schema["properties"]:
            _enforce(
                schema["properties"][key], inner, key if schema is SCHEMA and key != "services" else f'{name}: "{key}"'
            )
        elif schema.get("additionalProperties") is False:
            hint = " (the server keeps nothing, so each request holds the whole dialogue)" * (schema is SCHEMA)
            raise Malformed(f"{name and name + ': '}{json.dumps(key[:40])} would be ignored, so leave it out{hint}")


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
