"""`prepare` as a function, and what it prints about the corpus that it read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from assist_jax.console import shows_progress
from assist_jax.corpus.collection import Part
from assist_jax.corpus.files.in_memory import Data, take_in_memory
from assist_jax.corpus.intake import SPLITS, read_corpus
from assist_jax.corpus.prepared import NOISY_DEV, Splits, corpus_schema, describe, save_prepared
from assist_jax.corpus.readers import uncollected
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import Dialogue
from assist_jax.display.table import Table
from assist_jax.errors import some
from assist_jax.options import SplitOptions, TableOptions
from assist_jax.scoring.outside_labels import read_noisy_dev
from assist_jax.settings import Location, Settings, named

_EXAMPLE_TURNS, _WIDTH = 4, 160


def corpus_table(splits: Mapping[str, Sequence[Dialogue]], schema: Schema) -> str:
    """Returns `intake_table` for splits that are already in memory."""
    return intake_table(describe({split: Part(list(own), split, "") for split, own in splits.items()}, schema))


def intake_table(account: Mapping[str, Any]) -> str:
    """Returns a dialogue, the fields, the splits and the slots as text, given what `prepared.describe` returns."""
    columns, slots = ("format", "dialogues", "turns", "slots"), account["slots"]
    rows = [[split, *(about[column] for column in columns)] for split, about in account["splits"].items()]
    fields = {about["source"]: about["fields"] for about in account["splits"].values() if about.get("fields")}
    lines = [
        *_example_lines(account.get("example")),
        *(_one_line(f"{source}: {named}") for source, named in fields.items()),
        Table(["split", *columns], rows).text(),
        f"{len(slots)} slots, {sum(slots.values())} candidates (--candidates={account['candidates']}): "
        + some(map(_one_line, slots), 40),
        *(f"{len(names)} dialogue(s) are in both {pair}" for pair, names in account["shared"].items()),
    ]
    if account["unreachable_share"] is not None:
        lines.append(f"{account['unreachable_share']:.2f}% of test turns hold a value that is no candidate")
    return "\n".join([*lines, *noise_note(account["label_noise"])])


def noise_note(share: float | None) -> list[str]:
    """Returns the line that says that noise was injected into the labels, or no line if it was not."""
    return [f"Noise was injected into the training labels (--label_noise={share:g})."] if share else []


def _example_lines(dialogue: Mapping[str, Any] | None) -> list[str]:
    if dialogue is None:
        return []
    lines, turns = [f"Dialogue {dialogue['id']}, as it was read:"], dialogue["turns"]
    for turn in turns[:_EXAMPLE_TURNS]:
        labels = (turn.get("state") or {}).items()
        state = ", ".join(f"{slot}={value if isinstance(value, str) else value[0]}" for slot, value in labels)
        said = [(speaker, turn[speaker]) for speaker in ("system", "user") if turn[speaker] or speaker == "user"]
        lines += [f"  {title:<6}  {text}" for title, text in (*said, ("state", state or "(empty)"))]
    more = [f"  and {len(turns) - _EXAMPLE_TURNS} more turn(s)"] if len(turns) > _EXAMPLE_TURNS else []
    return [*(_one_line(line[:_WIDTH]) + "..." * (len(line) > _WIDTH) for line in lines), *more, ""]


def _one_line(text: str) -> str:
    """Replaces line breaks and terminal codes in a user's text by spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


DATA_FLAGS = ("input", *SPLITS, "schema", "clean_ids", "test_ids", NOISY_DEV)
"""The flags of `load_corpus` that take data in memory as well as a path."""


@dataclass(frozen=True, repr=False)
class Corpus:
    """A noisy split, and perhaps a clean and a test split, ready for training.

    Attributes:
        splits: The dialogues of `train` (noisy) and, as far as there are any, of `dev` (clean), `test` and
            `noisy_dev`, which holds dialogues of `dev` with their labels from before they were checked.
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
def load_corpus(
    input: Data | None = None,
    *,
    recipe: Location | None = None,
    train: Data | None = None,
    dev: Data | None = None,
    test: Data | None = None,
    clean_ids: Location | Iterable[str | int] | None = None,
    noisy_dev: Data | None = None,
    schema: Location | Mapping[str, Any] | None = None,
    blank_rows: Literal["empty", "unlabelled"] | None = None,
    out: Location | None = None,
    **flags: Any,
) -> Corpus:
    """Reads a corpus in any supported layout, as `assist-jax prepare` does.

    Wherever it takes dialogues, it takes a path, a pandas DataFrame, a list of dicts (dialogues in any JSON layout, or
    the rows of a table) or a list of `Dialogue`.

    Args:
        input: A corpus that holds its splits, or that `clean_ids` divides; or a name such as `multiwoz2.4` or `demo`.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `prepare`. `train`, `dev` and `test` give one split each. `clean_ids` and
            `test_ids` may be lists, and `schema` a dict of each slot's values. `noisy_dev` gives the clean
            dialogues' labels from before they were checked. With `out`, the corpus is also written to that folder.

    Example:
        corpus = load_corpus(train=frame, dev="checked.csv")
    """
    flags |= named(
        train=train,
        dev=dev,
        test=test,
        clean_ids=clean_ids,
        noisy_dev=noisy_dev,
        schema=schema,
        blank_rows=blank_rows,
        out=out,
    )
    flags, held = take_in_memory({"input": input, **flags}, *DATA_FLAGS)
    settings = Settings(recipe, **flags)
    command, options = settings.command, settings.of(SplitOptions)
    files = {split: held.get(split, path) for split in SPLITS if (path := getattr(command, split))}
    if not files:
        settings.required("input", "CORPUS, or --train=FILE and --dev=FILE")
    with uncollected():
        parts = read_corpus(held.get("input", command.input), files, settings.of(TableOptions), options, held)
        splits = {split: part.dialogues for split, part in parts.items()}
        candidates, declared = settings.run.candidates or "train_dev", held.get("schema", command.schema)
        slots = corpus_schema(
            splits, candidates, declared, options.label_noise, None if "input" in held else command.input
        )
        if unchecked := held.get(NOISY_DEV) or _noisy_dev_path(settings):
            parts[NOISY_DEV] = read_noisy_dev(unchecked, splits.get("dev", []), slots, settings.of(TableOptions))
            splits[NOISY_DEV] = parts[NOISY_DEV].dialogues
        inputs = tuple(settings.given.get(flag) for flag in DATA_FLAGS if flag not in held)
        corpus = Corpus(splits, slots, describe(parts, slots), inputs=inputs)
        return corpus.save(command.out, settings.run.overwrite) if command.out else corpus


def _noisy_dev_path(settings: Settings) -> Path | None:
    """Returns what `--noisy_dev` names, or else that file of the prepared folder which gives the clean set."""
    if named := settings.of(SplitOptions).noisy_dev:
        return Path(named)
    folder = settings.command.dev or settings.command.input
    own = Path(folder or "").expanduser() / f"{NOISY_DEV}.jsonl"
    return own if folder and own.is_file() and own.with_name("dev.jsonl").is_file() else None
