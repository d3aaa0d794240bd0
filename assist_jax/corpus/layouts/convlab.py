"""ConvLab-3's unified format: all splits in one file, and a state by domain on each user turn."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from assist_jax.corpus import multiwoz
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.layouts.base import Message, by_user, first_item, paired, read_dialogues
from assist_jax.corpus.multiwoz_rules import cleaned
from assist_jax.corpus.records import Record, each, part
from assist_jax.corpus.sources import Source


def fits(record: Record) -> bool:
    """Whether a record is in the unified format."""
    return {"speaker", "utterance"} <= first_item(record, "turns").keys()


def read(source: Source) -> Iterator[Dialogue]:
    """The dialogues of a file, each with the split that it names. MultiWOZ's take their original ids."""

    def dialogue(record: Record) -> Dialogue:
        messages = each("message", part(record.content, "turns", list), _message)
        original = str(record.content.get("original_id"))
        made = paired(original if multiwoz.are_its_ids([original]) else record.id, messages, source.notes)
        return replace(cleaned(made, source.notes), split=part(record.content, "data_split", str, ""))

    return read_dialogues(source, dialogue, "get the file again")


def _message(turn: Any) -> Message:
    user, utterance = by_user(part(turn, "speaker", str)), part(turn, "utterance", str)
    if not user or turn.get("state") is None:
        return Message(user, utterance)
    domains = part(turn, "state", dict)
    state = {f"{domain}-{slot}": value for domain in domains for slot, value in part(domains, domain, dict).items()}
    return Message(True, utterance, state)
