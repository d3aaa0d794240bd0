"""MultiWOZ as it is published, with its translations and SpokenWOZ, and its Chinese kin CrossWOZ and RiSAWOZ."""

from collections.abc import Iterator
from typing import Any

from assist_jax.corpus import multiwoz
from assist_jax.corpus.files.records import Malformed, Record, each, labelled_turn, part
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.files.state_forms import flat_state
from assist_jax.corpus.layouts.base import (
    PUBLISHED,
    Message,
    first_item,
    labelled_by_replies,
    paired,
    read_dialogues,
    spoken_text,
    with_replies_moved,
)
from assist_jax.corpus.multiwoz import UNFILLED_IN_CHINESE, cleaned
from assist_jax.dialogue import Dialogue, Turn


def fits_raw_multiwoz(record: Record) -> bool:
    """Tells whether a record is a dialogue in MultiWOZ's own layout."""
    entry = first_item(record, "log")
    is_labelled_otherwise = "metadata" not in entry and bool(entry.keys() & {"speaker", "role", "user", "state"})
    return isinstance(record.content.get("log"), list) and not is_labelled_otherwise


def read_raw_multiwoz(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file. Those with domains that MultiWOZ lacks are spared its clean-up."""

    def dialogue(record: Record) -> Dialogue:
        log = part(record.content, "log", list)
        messages = each("message", list(enumerate(log)), _message)
        made = paired(record.id, labelled_by_replies(record.id, messages, source.notes), source.notes)
        domains = {domain.lower() for entry in log for domain in entry.get("metadata") or ()}
        return cleaned(made, source.notes) if domains <= multiwoz.DOMAINS else made

    return read_dialogues(source, dialogue, PUBLISHED)


def _message(numbered: tuple[int, Any]) -> Message:
    number, entry = numbered
    state, metadata = dict[str, Any](), part(entry, "metadata", dict, {})
    for domain in metadata:
        for section, prefix in (("semi", ""), ("book", "book ")):
            for slot, value in part(metadata[domain], section, dict, {}).items():
                if value and value != UNFILLED_IN_CHINESE and slot != "booked":
                    state[f"{domain}-{prefix}{slot}"] = value
    # SpokenWOZ tags each entry with its speaker. Elsewhere the two take turns.
    by_user = entry["tag"] == "user" if entry.get("tag") in ("user", "system") else number % 2 == 0
    return Message(by_user, part(entry, "text", str).strip(), state)


def fits_crosswoz(record: Record) -> bool:
    """Tells whether a record is a dialogue of CrossWOZ."""
    first = first_item(record, "messages")
    return first.get("role") == "usr" and ("user_state" in first or "sys-usr" in record.content)


def read_crosswoz(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file."""

    def dialogue(record: Record) -> Dialogue:
        messages = each("message", part(record.content, "messages", list), _crosswoz_message)
        return paired(record.id, labelled_by_replies(record.id, messages, source.notes), source.notes)

    return read_dialogues(source, dialogue, PUBLISHED)


def _crosswoz_message(entry: Any) -> Message:
    if part(entry, "role", str) == "usr":
        return Message(True, part(entry, "content", str))
    query = flat_state(part(entry, "sys_state_init", dict))
    state = {slot: value for slot, value in query.items() if not slot.endswith("-selectedResults")}
    return Message(False, part(entry, "content", str), state)


# RiSAWOZ: a turn holds the user's text, the system's reply, and the state beside the turn's own acts.
#
# Its translation X-RiSAWOZ gives each text together with the spans of its values.

_STATE = "inform slot-values"


def fits_risawoz(record: Record) -> bool:
    """Tells whether a record is a dialogue of RiSAWOZ."""
    belief = first_item(record, "dialogue").get("belief_state")
    return isinstance(belief, dict) and _STATE in belief


def read_risawoz(source: Source) -> Iterator[Dialogue]:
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
