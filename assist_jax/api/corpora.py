"""`prepare` as a function."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from assist_jax.corpus.intake import SPLITS, read_corpus
from assist_jax.corpus.options import SplitOptions, TableOptions
from assist_jax.corpus.prepared import Splits, corpus_schema, describe, save_prepared
from assist_jax.corpus.readers import uncollected
from assist_jax.corpus.schema import Schema
from assist_jax.runtime.console import shows_progress
from assist_jax.settings import Settings

Location = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Corpus:
    """A noisy, a clean and perhaps a test split, ready for training.

    Attributes:
        splits: The dialogues of `train` (noisy), `dev` (clean) and, if there is one, `test`.
        schema: The slots and their candidate values.
        summary: What `prepare --json` prints about how the corpus was read.
        folder: The prepared folder that holds the corpus, if it has been saved.
        inputs: The files and folders that it was read from, which saving never replaces.
    """

    splits: Splits
    schema: Schema
    summary: dict[str, Any]
    folder: Path | None = None
    inputs: tuple[Any, ...] = ()

    def __repr__(self) -> str:
        sizes = ", ".join(f"{split}: {len(dialogues)} dialogues" for split, dialogues in self.splits.items())
        return f"<Corpus with {len(self.schema.slots)} slots; {sizes}>"

    def save(self, folder: Location, overwrite: bool = False) -> "Corpus":
        """Writes the corpus as a prepared folder, and returns it with that `folder`.

        Args:
            folder: Where to write it. A folder that holds this very corpus is left as it is.
            overwrite: Whether to replace another prepared corpus that is there.
        """
        path = Path(folder).expanduser()
        save_prepared(path, self.splits, self.schema, overwrite, self.inputs)
        return replace(self, folder=path)


@shows_progress
def load_corpus(input: Location | None = None, *, recipe: Location | None = None, **flags: Any) -> Corpus:
    """Reads a corpus in any supported layout, as `assist-jax prepare` does.

    Args:
        input: A corpus that holds its splits: a file, a folder, a zip, or a name such as `multiwoz2.4` or `demo`.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `prepare`, such as `train`, `dev`, `test`, `clean_ids` and `schema`. With `out`,
            the corpus is also written to that folder.
    """
    settings = Settings(recipe, input=input, **flags)
    command, options = settings.command, settings.of(SplitOptions)
    files = {split: path for split in SPLITS if (path := getattr(command, split))}
    if not files:
        settings.required("input", "CORPUS, or --train=FILE and --dev=FILE")
    with uncollected():
        parts = read_corpus(command.input, files, settings.of(TableOptions), options)
        splits = {split: part.dialogues for split, part in parts.items()}
        schema = corpus_schema(splits, settings.run.candidates or "train_dev", command.schema, options.label_noise)
        inputs = (command.input, *files.values(), command.schema, options.clean_ids, options.test_ids)
        corpus = Corpus(splits, schema, describe(parts, schema), inputs=inputs)
        return corpus.save(command.out, settings.run.overwrite) if command.out else corpus
