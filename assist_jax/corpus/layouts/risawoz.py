"""RiSAWOZ: a turn holds the user's text, the system's reply, and the state beside the turn's own acts.

Its translation X-RiSAWOZ gives each text together with the spans of its values.
"""

from collections.abc import Iterator
from typing import Any

from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.layouts.base import PUBLISHED, first_item, read_dialogues, spoken_text, with_replies_moved
from assist_jax.corpus.records import Malformed, Record, each, labelled_turn, part
from assist_jax.corpus.sources import Source

_STATE = "inform slot-values"


def fits(record: Record) -> bool:
    """Tells whether a record is a dialogue of RiSAWOZ."""
    belief = first_item(record, "dialogue").get("belief_state")
    return isinstance(belief, dict) and _STATE in belief


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file."""

    def dialogue(record: Record) -> Dialogue:
        turns = each("turn", part(record.content, "dialogue", list), _turn)
        return with_replies_moved(Dialogue(record.id, tuple(turns)))

    return read_dialogues(source, dialogue, PUBLISHED)


def _turn(entry: Any) -> Turn:
    state = part(part(entry, "belief_state", dict), _STATE, dict, {})
    if entry.get("user_utterance") is None:
        raise Malformed('"user_utterance" is missing')
    return labelled_turn(spoken_text(entry.get("system_utterance")), spoken_text(entry["user_utterance"]), state)
