"""WOZ 2.0's layout, which TRADE's `*_dials.json` took over. ASSIST's `*_dials_v2.json` keeps only the changes."""

from collections.abc import Iterator
from typing import Any

from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.layouts.base import PUBLISHED, first_item, read_dialogues
from assist_jax.corpus.multiwoz_rules import cleaned
from assist_jax.corpus.records import Record, each, labelled_turn, part
from assist_jax.corpus.sources import Source
from assist_jax.corpus.state_forms import flat_state


def fits(record: Record) -> bool:
    """Tells whether a record is a dialogue of any of these kinds."""
    numbered = "dialogue_idx" in record.content and isinstance(record.content.get("dialogue"), list)
    turn = first_item(record, "dialogue")
    return "transcript" in turn or (numbered and (not turn or "system_transcript" in turn))


def fits_woz(record: Record) -> bool:
    """Tells whether a record is of WOZ 2.0 or of DSTC2 in its layout, which both list a speech recogniser's guesses."""
    return fits(record) and "asr" in first_item(record, "dialogue")


def fits_v2(record: Record) -> bool:
    """Tells whether a record labels each turn with its changes, and has no states."""
    turns = record.content.get("dialogue")
    return fits(record) and isinstance(turns, list) and not _any(turns, "belief_state") and _any(turns, "turn_label")


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file. What the user requests, such as a phone number, is no part of the state."""

    def dialogue(record: Record) -> Dialogue:
        turns, state = part(record.content, "dialogue", list), dict[str, Any]()
        only_changes = not _any(turns, "belief_state") and any(isinstance(t, dict) and "turn_label" in t for t in turns)

        def turn(entry: Any) -> Turn:
            system, user = part(entry, "system_transcript", str, ""), part(entry, "transcript", str)
            if (labels := entry.get("turn_label" if only_changes else "belief_state")) is None:
                return labelled_turn(system.strip(), user.strip(), None)
            if not only_changes:
                state.clear()
            state.update(flat_state(labels, last_wins=True))
            state.pop("request", None)
            return labelled_turn(system.strip(), user.strip(), state)

        return cleaned(Dialogue(record.id, tuple(each("turn", turns, turn))), source.notes)

    return read_dialogues(source, dialogue, PUBLISHED)


def _any(turns: list[Any], key: str) -> bool:
    return any(isinstance(turn, dict) and turn.get(key) for turn in turns)
