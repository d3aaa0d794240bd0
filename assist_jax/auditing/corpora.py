"""The labels that `audit` looks at, and where their corrected copy goes."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from assist_jax.corpus import jsonl
from assist_jax.corpus.dialogue import Dialogue, labelled_pairs, require_states
from assist_jax.corpus.intake import read_split
from assist_jax.corpus.options import TableOptions
from assist_jax.corpus.prepared import SPLITS, Prepared
from assist_jax.corpus.schema import build_schema
from assist_jax.errors import UserError
from assist_jax.storage import replacing


@dataclass(frozen=True)
class Audited:
    """A split of a prepared folder, or the dialogues of any labelled file."""

    path: Path
    split: str
    dialogues: list[Dialogue]
    prepared: Prepared | None = None

    @classmethod
    def of_folder(cls, folder: Path, split: str) -> "Audited":
        """A prepared split."""
        if split not in SPLITS:
            raise UserError(f"--split={split} cannot be audited; use one of {', '.join(SPLITS)}")
        prepared = Prepared(folder)
        return cls(folder, split, prepared.split(split), prepared)

    @classmethod
    def of_file(cls, name: str, split: str | None, options: TableOptions) -> "Audited":
        """A file in any layout. Of several splits it takes `split`, or test."""
        part = read_split(name, split or "test", options, keep_empty=True)
        require_states(part.dialogues, part.name)
        return cls(Path(name).expanduser(), split or "", part.dialogues)

    @property
    def title(self) -> str:
        """For messages and the review page."""
        return self.path.resolve().name + (f" ({self.split})" if self.split else "")

    @property
    def beside(self) -> Path:
        """Where the corrected copy goes: a whole prepared folder, or one split as JSON Lines."""
        path = self.path.resolve()
        if self.prepared:
            return path.with_name(f"{path.name}.corrected")
        return path.with_name(".".join(filter(None, (path.stem, self.split, "corrected.jsonl"))))

    def check_output(self, flag: str, path: Path, *inputs: Path) -> None:
        """Refuses to write over what is being read."""
        own = [self.path, *inputs, *(self.path.glob("*.json*") if self.prepared else ())]
        if path.exists() and any(other.exists() and path.samefile(other) for other in own):
            raise UserError(f"--{flag}={path} is one of the inputs; name a new file")

    def write_corrected(self, out: Path, dialogues: list[Dialogue], overwrite: bool) -> None:
        """Stores the corrected copy, all or nothing."""
        if out.exists() and not overwrite:
            raise UserError(f"{out} exists; name another with --out, or add --overwrite")
        if out.exists() and out.is_dir() != bool(self.prepared):
            raise UserError(f"--out={out} must be a {'folder' if self.prepared else 'file'}; name another")
        if self.prepared is None:
            jsonl.write(out, dialogues)
            return
        kept = {f"{split}.jsonl" for split in SPLITS} | {"schema.json"}
        if out.exists() and any(file.name not in kept for file in out.iterdir()):
            raise UserError(f"{out} holds something other than a prepared corpus; name a new folder with --out")
        old = self.prepared.schema
        added = labelled_pairs(dialogues if self.split != "test" or old.candidates == "all" else [])
        train = dialogues if self.split == "train" else self.prepared.split("train")
        schema = build_schema(train, {*old.index, *added}, old.candidates, old.declared)
        with replacing(out) as draft:
            jsonl.write(draft / f"{self.split}.jsonl", dialogues)
            for split in filter(self.prepared.has, set(SPLITS) - {self.split}):
                shutil.copyfile(self.path / f"{split}.jsonl", draft / f"{split}.jsonl")
            replace(schema, label_noise=old.label_noise).save(draft / "schema.json")
