"""The corpus files at one path (a file, a folder or a zip), and the splits that they make."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from assist_jax.console import log
from assist_jax.corpus.files import splits
from assist_jax.corpus.files.downloads import locate
from assist_jax.corpus.files.in_memory import Data, source_of
from assist_jax.corpus.files.lists import SPELLINGS, VALUES, with_lists_joined
from assist_jax.corpus.files.notes import Notes
from assist_jax.corpus.files.sources import Source, list_sources
from assist_jax.corpus.files.splits import read_ids, take
from assist_jax.corpus.layouts import woz
from assist_jax.corpus.readers import distinct, recognise, registered_format, required_format, uncollected
from assist_jax.dialogue import Dialogue
from assist_jax.errors import UserError, some
from assist_jax.options import TableOptions
from assist_jax.storage.ownership import stored_record

UNSPLIT = ""
_PREPARED_FILES = ("train.jsonl", "dev.jsonl", "test.jsonl")
_USUAL_ENDINGS = (".parquet", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".gz")


@dataclass(frozen=True)
class Part:
    """Dialogues, with an account of how they were read.

    Attributes:
        dialogues: The dialogues of one split.
        name: The file or folder that they came from.
        layout: The name of its layout.
        notes: What reading dropped or changed. Splits that come from one file share it.
        fields: The columns or keys that became ids, texts and states, in words.
    """

    dialogues: list[Dialogue]
    name: str
    layout: str
    notes: Notes = field(default_factory=Notes)
    fields: str = ""


class Collection:
    """The splits of a corpus. Each group of files is read once, and only when one of its splits is asked for."""

    def __init__(self, corpus: Data, options: TableOptions | None = None, keep_empty: bool = False) -> None:
        if isinstance(corpus, str | os.PathLike):
            self.path = locate(os.fspath(corpus))
            sources = splits.without_noisy_dev(woz.joined(list_sources(self.path), self.path))
        else:
            sources = [source_of(corpus, "input")]
            self.path = Path(sources[0].name)
        self._sources, self._keep_empty = [replace(s, options=options or TableOptions()) for s in sources], keep_empty
        if not self._sources:
            raise UserError(f"{self.path} holds no files; check the path")
        self._groups = splits.by_name(self._sources, self.path)
        self._has_named_files = len(self._sources) > 1 and bool(self._groups.keys() - {UNSPLIT})
        self._parts: dict[str, Part] = {}

    def lone_file(self, split: str) -> Source | None:
        """Returns the corpus's only file, or the only one that is named for `split`, or else None."""
        sources = self._sources if len(self._sources) == 1 else self._groups.get(split, [])
        return sources[0] if len(sources) == 1 else None

    def _files(self, split: str) -> list[Source]:
        """Returns the files that are named for `split`, or for `UNSPLIT` the corpus files that are named for none."""
        sources = self._groups.get(split, [])
        if len(self._sources) > 1 and (split == UNSPLIT or len(sources) > 1):
            # A workbook counts only where no other file does, since it often lies beside its own export.
            known = list(filter(_is_corpus, sources)) or [source for source in sources if source.is_workbook]
            if ignored := [source.path.name for source in sources if source not in known]:
                log.warning(f"{self.path}: {len(ignored)} file(s) in no known format left out: {some(ignored)}")
            sources = known if known or split == UNSPLIT else sources[:1]
        if len(sources) == 2 and sources[1].stem == f"{sources[0].stem}_v2":  # TRADE's file, and ASSIST's form of it.
            return sources[1:]
        if len(sources) > 1 and not splits.are_shards(sources):
            raise UserError(
                f"{self.path} holds several {split or 'corpus'} files ({some(source.name for source in sources)}); "
                "name the one to read, or each split with --train, --dev and --test"
            )
        return sources

    def split(self, split: str) -> Part | None:
        """Returns a split, or None if there is none. `UNSPLIT` stands for dialogues that are assigned to none."""
        if not self._has_named_files:
            return self._sorted.get(split)
        if split != UNSPLIT and split in self._groups and split not in self._parts:
            self._parts[split] = self._read(self._files(split))
        return self._parts.get(split)

    def choose(self, split: str) -> Part:
        """Returns `split` if the corpus has it, or else all dialogues if they are not divided into several."""
        if part := self.split(split):
            return part
        others = [name for name in self._groups if name != UNSPLIT] if self._has_named_files else list(self._sorted)
        if len(others) == 1 and (part := self.split(others[0])):
            return part
        if not others:
            raise UserError(f"{self.path} holds no dialogues in a known format (see docs/data.md)")
        raise UserError(
            f"{self.path} holds no {split} split, only {' and '.join(others)}; name a file or another split"
        )

    @cached_property
    def _sorted(self) -> dict[str, Part]:
        """The splits of files whose names give none, as the dialogues themselves or MultiWOZ's lists assign them."""
        [group] = self._groups or [UNSPLIT]
        if not (sources := self._files(group)):
            return {}
        whole, found = self._read(sources), dict[str, list[Dialogue]]()
        for dialogue in whole.dialogues:
            if dialogue.split and not splits.split_named(dialogue.split):
                whole.notes.add("dialogue(s) of other splits than train, dev and test left out", dialogue.split)
            else:
                found.setdefault(splits.split_named(dialogue.split) or group, []).append(dialogue)
        if set(found) == {UNSPLIT} and (lists := self._id_lists(whole.layout)):
            rest, found = whole.dialogues, {}
            for split, source in lists.items():
                ids = read_ids(source, ())
                found[split], rest = take(rest, ids)
                for name in sorted(set(ids) - {dialogue.id for dialogue in found[split]}):
                    whole.notes.add(f"dialogue(s) of {source.path.name} not in the corpus", name)
            found["train"] = rest
        return {split: replace(whole, dialogues=dialogues) for split, dialogues in found.items() if dialogues}

    def _id_lists(self, layout: str) -> dict[str, Source]:
        """Returns MultiWOZ's lists of ids, which may also lie beside a `data.json` that is named alone."""
        alone = layout == "raw MultiWOZ" and self._sources[0].name == str(self.path) and self.path.stem == "data"
        beside = sorted(self.path.parent.glob("*ListFile.*")) if alone else []
        return splits.id_lists([*self._sources, *(source for path in beside for source in list_sources(path))])

    def _read(self, sources: list[Source]) -> Part:
        notes, layouts, dialogues = Notes(), dict[str, str](), list[Dialogue]()
        name = sources[0].name if len(sources) == 1 else f"{sources[0].path.parent} ({len(sources)} files)"
        with uncollected():
            for source in sources:
                source = replace(source, notes=notes)
                layout = required_format(source)
                layouts[layout.name] = layout.fields
                dialogues += layout.read(source)
            dialogues = distinct(dialogues, name, notes, self._keep_empty)
        if (lists := notes.lists or lists_of(sources[0])) == VALUES:
            dialogues = list(map(with_lists_joined, dialogues))
        notes.lists = lists
        fields = "; ".join(filter(None, [*layouts.values(), notes.named_fields]))
        return Part(dialogues, name, ", ".join(layouts), notes, fields)


def lists_of(source: Source) -> str:
    """Returns what `--lists` says that a file's lists hold. Without it, those of a prepared folder hold spellings."""
    path = Path(source.name)
    is_prepared = path.name in _PREPARED_FILES and stored_record(path.with_name("schema.json"), "schema")
    return source.options.lists or (SPELLINGS if is_prepared else "")


def _is_corpus(source: Source) -> bool:
    """Tells whether a file holds dialogues. An unreadable one with a usual ending is refused, as it may be a part."""
    if source.path.suffix.lower() in _USUAL_ENDINGS:
        return source.size > 0 and recognise(source) is not None
    try:
        return registered_format(source) is not None
    except UserError:  # It is not text.
        return False
