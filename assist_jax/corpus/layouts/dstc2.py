"""DSTC2 and DSTC3 as they are published: a folder for each call, with a `log.json` and a `label.json`."""

import io
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.discovery import split_named
from assist_jax.corpus.layouts.base import PUBLISHED, first_item, read_dialogues
from assist_jax.corpus.records import Malformed, Record, each, first_record, labelled_turn, part
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError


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


def fits(record: Record) -> bool:
    """Tells whether a record holds the labels of a call."""
    return "goal-labels" in first_item(record, "turns")


def read(source: Source) -> Iterator[Dialogue]:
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
