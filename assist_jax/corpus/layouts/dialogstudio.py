"""DialogStudio's converted corpora: a turn holds the user's text, the reply, and the state written out as text."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from assist_jax.corpus import multiwoz
from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.layouts.base import PUBLISHED, first_item, read_dialogues, with_replies_moved
from assist_jax.corpus.multiwoz_rules import cleaned
from assist_jax.corpus.records import Malformed, Record, each, labelled_turn, part
from assist_jax.corpus.sources import Source

_WHOLE, _CHANGES = "dst accumulated", "dst"
_KNOWN_NAME = re.compile(r"[(|] ([^()|:]{1,60}) : \(")
"""Finds the domains and slots in `dst knowledge`, which reads like `( hotel : ( area : ( east | west ) ) )`."""


def fits(record: Record) -> bool:
    """Tells whether a record is a dialogue of DialogStudio."""
    return "user utterance" in first_item(record, "log")


def read(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file, each with the split that its id names. MultiWOZ's take their original ids."""

    def dialogue(record: Record) -> Dialogue:
        log, state = part(record.content, "log", list), dict[str, str]()
        written = each("turn", log, lambda entry: [part(entry, key, str, "") for key in (_WHOLE, _CHANGES)])
        names = {text.split()[0] for texts in written for text in texts if text.strip()}
        names |= {"price range", *_KNOWN_NAME.findall(part(record.content, "dst knowledge", str, ""))}
        key = _WHOLE if any(whole for whole, _ in written) else _CHANGES

        def turn(entry: Any) -> Turn:
            if key == _WHOLE:
                state.clear()
            state.update(_pairs(entry.get(key) or "", names))
            return labelled_turn(part(entry, "system response", str, ""), part(entry, "user utterance", str), state)

        name = record.key or part(record.content, "new dialog id", str, record.id)
        original = str(record.content.get("original dialog id"))
        made = Dialogue(original if multiwoz.are_its_ids([original]) else name, tuple(each("turn", log, turn)))
        turns = with_replies_moved(made).turns
        # Where the system speaks first, the log opens with a turn in which the user says nothing.
        made = cleaned(replace(made, turns=turns[1:] if turns and not turns[0].user else turns), source.notes)
        return replace(made, split=name.split("--")[-2] if name.count("--") > 1 else "")

    return read_dialogues(source, dialogue, PUBLISHED)


def _pairs(text: str, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Reads `hotel area east, hotel stars 4`. A comma that no domain follows is part of a value."""
    domains = "|".join(re.escape(name) for name in names if " " not in name)
    for label in re.split(rf", (?=(?:{domains}) \S+ )|(?<= ), ", text) if text.strip() else ():
        domain, _, rest = label.strip().partition(" ")
        slot = max((name for name in names if rest.startswith(f"{name} ")), key=len, default=rest.partition(" ")[0])
        if not slot:
            raise Malformed(f"{label[:60]!r} in the state is not a domain, a slot and a value")
        yield f"{domain}-{slot}", rest.removeprefix(slot)
