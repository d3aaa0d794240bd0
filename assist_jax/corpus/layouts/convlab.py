"""ConvLab-3's unified format: all splits in one file, and a state by domain on each user turn."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from assist_jax.corpus import multiwoz
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.layouts.base import PUBLISHED, Message, by_user, first_item, paired, read_dialogues
from assist_jax.corpus.layouts.sgd import steady
from assist_jax.corpus.lists import SPELLINGS
from assist_jax.corpus.multiwoz_rules import cleaned
from assist_jax.corpus.notes import Tidying
from assist_jax.corpus.records import Record, each, part
from assist_jax.corpus.sources import Source
from assist_jax.corpus.state_forms import flat_state


def fits(record: Record) -> bool:
    """Tells whether a record is in the unified format."""
    turn = first_item(record, "turns")
    marked = "utt_idx" in turn or "data_split" in record.content or multiwoz.are_its_ids([record.id])
    return {"speaker", "utterance"} <= turn.keys() and marked


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file, each with the split that it names. MultiWOZ's take their original ids."""

    def dialogue(record: Record) -> Dialogue:
        # In SGD `a|b` lists spellings of one value, whereas in MultiWOZ it is one label that names two values.
        lists_spellings, before = part(record.content, "dataset", str, "").startswith("sgd"), dict[str, Any]()

        def message(turn: Any) -> Message:
            nonlocal before
            user, utterance = by_user(part(turn, "speaker", str)), part(turn, "utterance", str)
            if not user or turn.get("state") is None:
                return Message(user, utterance)
            state = flat_state(part(turn, "state", dict))
            if lists_spellings:
                source.notes.lists = SPELLINGS
                source.notes.tidied.add(Tidying.BARRED_SPELLINGS)
                listed = {slot: value.split("|") for slot, value in state.items() if isinstance(value, str)}
                before = state = state | {slot: steady(value, before.get(slot)) for slot, value in listed.items()}
            return Message(True, utterance, state)

        messages = each("message", part(record.content, "turns", list), message)
        original = str(record.content.get("original_id"))
        made = paired(original if multiwoz.are_its_ids([original]) else record.id, messages, source.notes)
        return replace(cleaned(made, source.notes), split=part(record.content, "data_split", str, ""))

    return read_dialogues(source, dialogue, PUBLISHED)
