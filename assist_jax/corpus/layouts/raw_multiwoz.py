"""MultiWOZ as it is published, with its translations and SpokenWOZ: a `log` whose `metadata` holds the state."""

from collections.abc import Iterator
from typing import Any

from assist_jax.corpus import multiwoz
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.layouts.base import PUBLISHED, Message, first_item, labelled_by_replies, paired, read_dialogues
from assist_jax.corpus.multiwoz_rules import UNFILLED_IN_CHINESE, cleaned
from assist_jax.corpus.records import Record, each, part
from assist_jax.corpus.sources import Source


def fits(record: Record) -> bool:
    """Tells whether a record is a dialogue in MultiWOZ's own layout."""
    entry = first_item(record, "log")
    is_labelled_otherwise = "metadata" not in entry and bool(entry.keys() & {"speaker", "role", "user", "state"})
    return isinstance(record.content.get("log"), list) and not is_labelled_otherwise


def read(source: Source) -> Iterator[Dialogue]:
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
