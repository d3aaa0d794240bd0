"""TRADE's `*_dials.json`, and ASSIST's `*_dials_v2.json`, which keeps only each turn's changes."""

from collections.abc import Iterator
from typing import Any

from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.layouts.base import first_item, read_dialogues
from assist_jax.corpus.multiwoz_rules import cleaned
from assist_jax.corpus.records import Malformed, Record, each, labelled_turn, part
from assist_jax.corpus.sources import Source


def fits(record: Record) -> bool:
    """Whether a record is a dialogue of either kind."""
    return "dialogue_idx" in record.content or "transcript" in first_item(record, "dialogue")


def fits_v2(record: Record) -> bool:
    """Whether a record has labels for its turns and no states."""
    turns = record.content.get("dialogue")
    return fits(record) and isinstance(turns, list) and not _any(turns, "belief_state") and _any(turns, "turn_label")


def read(source: Source) -> Iterator[Dialogue]:
    """The dialogues of a file."""

    def dialogue(record: Record) -> Dialogue:
        only_changes, state = fits_v2(record) if isinstance(record.content, dict) else False, dict[str, Any]()

        def turn(entry: Any) -> Turn:
            if only_changes:
                state.update(_pairs(part(entry, "turn_label", list)))
            else:
                state.clear()
                for belief in part(entry, "belief_state", list):
                    state.update(_pairs(part(belief, "slots", list)))
            texts = (part(entry, "system_transcript", str, ""), part(entry, "transcript", str))
            return labelled_turn(texts[0].strip(), texts[1].strip(), state)

        turns = each("turn", part(record.content, "dialogue", list), turn)
        return cleaned(Dialogue(record.id, tuple(turns)), source.notes)

    return read_dialogues(source, dialogue, "get the file again")


def _any(turns: list[Any], key: str) -> bool:
    return any(isinstance(turn, dict) and turn.get(key) for turn in turns)


def _pairs(pairs: list[Any]) -> dict[str, Any]:
    if not all(isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs):
        raise Malformed("a label is not a pair of a slot and a value")
    return dict(pairs)
