"""The restaurant corpora from Cambridge: WOZ 2.0, whose layout TRADE and ASSIST took over, CamRest676 and DSTC2."""

import io
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from assist_jax.corpus.files.records import Malformed, Record, each, first_record, labelled_turn, part
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.files.splits import split_named
from assist_jax.corpus.files.state_forms import flat_state
from assist_jax.corpus.layouts.base import PUBLISHED, first_item, read_dialogues, with_replies_moved
from assist_jax.corpus.multiwoz import cleaned
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.errors import UserError


def fits_trade(record: Record) -> bool:
    """Tells whether a record is a dialogue of any of these kinds."""
    numbered = "dialogue_idx" in record.content and isinstance(record.content.get("dialogue"), list)
    turn = first_item(record, "dialogue")
    return "transcript" in turn or (numbered and (not turn or "system_transcript" in turn))


def fits_woz(record: Record) -> bool:
    """Tells whether a record is of WOZ 2.0 or of DSTC2 in its layout, which both list a speech recogniser's guesses."""
    return fits_trade(record) and "asr" in first_item(record, "dialogue")


def fits_v2(record: Record) -> bool:
    """Tells whether a record labels each turn with its changes, and has no states."""
    turns = record.content.get("dialogue")
    return (
        fits_trade(record) and isinstance(turns, list) and not _any(turns, "belief_state") and _any(turns, "turn_label")
    )


def read_trade(source: Source) -> Iterator[Dialogue]:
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


def fits_camrest(record: Record) -> bool:
    """Tells whether a record is a dialogue of CamRest676."""
    return isinstance(first_item(record, "dial").get("usr"), dict)


def read_camrest(source: Source) -> Iterator[Dialogue]:
    """Yields the dialogues of a file. The state is all that the user has informed the system of so far."""

    def dialogue(record: Record) -> Dialogue:
        state: dict[str, Any] = {}

        def turn(entry: Any) -> Turn:
            user, reply = part(entry, "usr", dict), part(entry, "sys", dict, {})
            state.update(flat_state(part(user, "slu", list), last_wins=True))
            return labelled_turn(part(reply, "sent", str, ""), part(user, "transcript", str), state)

        return with_replies_moved(Dialogue(record.id, tuple(each("turn", part(record.content, "dial", list), turn))))

    return read_dialogues(source, dialogue, PUBLISHED)


def joined(sources: list[Source], root: Path) -> list[Source]:
    """Returns the calls among `sources` as one file with a call a line, or else `sources` as they are."""
    by_path = {source.path: source for source in sources}
    labels = [s for s in sources if s.path.name == "label.json" and s.path.with_name("log.json") in by_path]
    if not labels:
        return sources
    # The corpus lists the folders of each split in a file such as `dstc2_train.flist`.
    splits = {
        line.strip().rpartition("/")[2]: split_named(source.stem.rpartition("_")[2])
        for source in sources
        if source.path.suffix == ".flist"
        for _, line in source.lines()
    }

    @cache
    def content() -> bytes:
        calls = (
            _content(label)
            | {"system": _content(by_path[label.path.with_name("log.json")]).get("turns")}
            | {"split": splits.get(label.path.parent.name, "")}
            for label in labels
        )
        return "\n".join(map(json.dumps, calls)).encode()

    return [Source(f"{root}/calls", sum(label.size for label in labels), lambda: io.BytesIO(content()))]


def fits_dstc2(record: Record) -> bool:
    """Tells whether a record holds the labels of a call."""
    return "goal-labels" in first_item(record, "turns")


def read_dstc2(source: Source) -> Iterator[Dialogue]:
    """Yields the calls, with the user's words as people transcribed them."""

    def dialogue(record: Record) -> Dialogue:
        labels = part(record.content, "turns", list)
        if "system" not in record.content:
            source.notes.add("call(s) without the system's text, which is in log.json (give the folder)", record.id)
        logged = part(record.content, "system", list, [{}] * len(labels))
        if len(logged) != len(labels):
            raise Malformed("log.json and label.json differ in their number of turns")
        turns = each("turn", list(zip(logged, labels, strict=True)), _turn)
        return Dialogue(record.id, tuple(turns), part(record.content, "split", str, ""))

    return read_dialogues(source, dialogue, PUBLISHED)


def _content(source: Source) -> dict[str, Any]:
    if not ((record := first_record(source)) and isinstance(record.content, dict)):
        raise UserError(f"{source.name} does not hold a call; {PUBLISHED}")
    return record.content


def _turn(pair: tuple[Any, Any]) -> Turn:
    system = part(part(pair[0], "output", dict, {}), "transcript", str, "")
    return labelled_turn(system, part(pair[1], "transcription", str), part(pair[1], "goal-labels", dict))
