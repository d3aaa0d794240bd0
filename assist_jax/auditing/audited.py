"""Reads the labels that `audit` looks at, from a prepared folder, a file or Python objects."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from assist_jax.console import log
from assist_jax.corpus.checks import with_usual_spellings, without_other_columns
from assist_jax.corpus.collection import Collection
from assist_jax.corpus.gaps import has_gaps
from assist_jax.corpus.intake import read_split
from assist_jax.corpus.prepared import SPLITS, STORED_SPLITS, Prepared, Splits
from assist_jax.corpus.schema import Schema, Values, build_schema
from assist_jax.dialogue import Dialogue, labelled_pairs
from assist_jax.errors import UserError
from assist_jax.options import TableOptions


@dataclass(frozen=True)
class Audited:
    """One split of a prepared corpus, or the dialogues of any labelled file.

    Attributes:
        path: The prepared folder or the file. Dialogues that came from Python have a name here instead.
        split: The split's name. It is empty for a file, unless the user chose one.
        dialogues: The dialogues, of which some may lack labels.
        prepared: The prepared folder that holds them, if there is one.
        unsaved: The splits and the schema of the corpus that holds them, if that exists in memory only.
        on_disk: Whether the dialogues were read from `path`.
    """

    path: Path
    split: str
    dialogues: list[Dialogue]
    prepared: Prepared | None = None
    unsaved: tuple[Splits, Schema] | None = None
    on_disk: bool = True

    @classmethod
    def of_folder(cls, folder: Path, split: str) -> "Audited":
        """Reads `split` of the prepared folder `folder`."""
        _check_split(split)
        prepared = Prepared(folder)
        return cls(folder, split, prepared.split(split), prepared)

    @classmethod
    def of_splits(cls, splits: Splits, schema: Schema, split: str) -> "Audited":
        """Takes `split` of a corpus that has not been saved."""
        _check_split(split)
        if split not in splits:
            raise UserError(f"the corpus has no {split} split; use one of {', '.join(splits)}")
        return cls(Path("corpus"), split, splits[split], unsaved=(splits, schema), on_disk=False)

    @classmethod
    def of_file(cls, name: Any, split: str | None, options: TableOptions) -> "Audited":
        """Reads labelled dialogues in any layout.

        Args:
            name: A path, the name of a public corpus, a list of dicts or a DataFrame.
            split: The split to take if there are several. The default is test.
            options: How a spreadsheet is read.
        """
        part = read_split(name, split or "test", options, keep_empty=True, may_lack_labels=True)
        if isinstance(name, str | Path):
            return cls(Path(name).expanduser(), split or "", part.dialogues)
        return cls(Path("dialogues"), split or "", part.dialogues, on_disk=False)

    @property
    def schema(self) -> Schema | None:
        """The schema of the whole corpus. A lone file has none."""
        return self.prepared.schema if self.prepared else self.unsaved[1] if self.unsaved else None

    @property
    def splits(self) -> Splits:
        """All splits of the corpus. The dialogues of a lone file count as its training split."""
        if self.prepared:
            return {split: self.prepared.split(split) for split in STORED_SPLITS if self.prepared.has(split)}
        return self.unsaved[0] if self.unsaved else {"train": self.dialogues}

    @property
    def home(self) -> str:
        """The name that the audited dialogues have among `splits`."""
        return self.split if self.schema else "train"

    def with_other_splits(self, options: TableOptions) -> list[Dialogue]:
        """Returns all that a tracker may learn from: the audited dialogues, and the noisy ones that lie beside them.

        Those are a prepared corpus's training split, or every labelled split of a file, which is read with `options`.
        """
        if self.schema:
            return self.dialogues if self.split == "train" else self.splits["train"] + self.dialogues
        corpus = Collection(self.path, options) if self.on_disk else None
        parts = {split: part for split in SPLITS if corpus and (part := corpus.split(split))}
        if len(parts) < 2:
            return self.dialogues
        parts = with_usual_spellings(without_other_columns(parts, options), options)
        splits = {split: part.dialogues for split, part in parts.items()} | {self.split or "test": self.dialogues}
        log.info(f"audit: the trackers learn from {', '.join(parts)}, and judge --split={self.split or 'test'}")
        return [d for own in splits.values() for d in own if own is self.dialogues or not has_gaps(d)]

    @cached_property
    def values(self) -> Values:
        """Each slot's values in the schema and in the audited labels, with the most used first."""
        if self.schema is None and not any(labelled_pairs(self.dialogues)):
            return {}
        return build_schema(self.dialogues, (), "", self.schema.values if self.schema else {}).values

    @property
    def title(self) -> str:
        """The name of the audited labels in messages and on the review page."""
        return self.path.resolve().name + (f" ({self.split})" if self.split else "")

    @property
    def beside(self) -> Path:
        """The default place of the corrected copy, which is a prepared folder or a JSON Lines file."""
        path = self.path.resolve()
        if self.schema:
            return path.with_name(f"{path.name}.corrected")
        return path.with_name(".".join(filter(None, (path.stem, self.split, "corrected.jsonl"))))

    @property
    def inputs(self) -> list[Path]:
        """The files and folders that were read, which no output may replace."""
        if self.prepared:
            return [self.path / name for name in ("schema.json", *(f"{split}.jsonl" for split in STORED_SPLITS))]
        return [self.path] if self.on_disk else []


def is_prepared(path: Path) -> bool:
    """Tells whether `path` is a prepared folder, as opposed to a corpus in some other layout."""
    try:
        Prepared(path)
    except UserError:
        return False
    return True


def _check_split(split: str) -> None:
    if split not in SPLITS:
        raise UserError(f"--split={split} cannot be audited; use one of {', '.join(SPLITS)}")
