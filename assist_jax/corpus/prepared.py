"""The prepared folder: train.jsonl (noisy), dev.jsonl (clean), test.jsonl (optional) and schema.json."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path

from assist_jax.console import log
from assist_jax.corpus import demo, jsonl
from assist_jax.corpus.dialogue import Dialogue, labelled_pairs, require_states
from assist_jax.corpus.readers import find_splits, only_source, read_file, read_source
from assist_jax.corpus.schema import Schema, build_schema, read_declared
from assist_jax.errors import UserError, some
from assist_jax.storage import file_digest, replacing

SPLITS = ("train", "dev", "test")
_FILES = (*(f"{split}.jsonl" for split in SPLITS), "schema.json")

Splits = dict[str, list[Dialogue]]


def read_splits(corpus: str | None, files: Mapping[str, str]) -> Splits:
    """Reads a corpus (a folder, a zip or `demo`), with any split replaced by a file named in `files`."""
    if corpus == "demo" and files:  # The demo recipe names its corpus, which must not mix with a user's own.
        corpus = None
    splits = demo.generate() if corpus == "demo" else {}
    if splits:
        log.info("The demo corpus is generated from templates, with noise added to its training labels.")
    sources = find_splits(Path(corpus)) if corpus and not splits else {}
    sources |= {split: only_source(Path(path)) for split, path in files.items()}
    for split, labels in (("train", "noisy"), ("dev", "clean")):
        if split not in sources and split not in splits:
            missing = f"{corpus} holds no {split}.jsonl or {split}.tsv" if corpus else f"--{split} is missing"
            raise UserError(
                f"{missing}; give the {labels} dialogues with --{split}=FILE, or a folder or zip of splits with --input"
            )
    for split, source in sources.items():
        splits[split] = read_source(source)
        require_states(splits[split], source.name)
    return {split: splits[split] for split in SPLITS if split in splits}


def write_prepared(
    out: Path, splits: Splits, candidates: str = "train_dev", schema_file: str | None = None, overwrite: bool = False
) -> Schema:
    """Writes a prepared folder, all or nothing. Other data at `out` is replaced only with `overwrite`."""
    declared = read_declared(only_source(Path(schema_file))) if schema_file else {}
    others = splits["dev"] + (splits.get("test", []) if candidates == "all" else [])
    schema = build_schema(splits["train"], labelled_pairs(others), candidates, declared)
    if declared and (extra := [slot for slot in schema.slots if slot not in declared]):
        log.warning(f"the labels use slots that {schema_file} lacks, which are added: {some(extra)}")
    _warn_of_overlap(splits)
    if out.exists() and (not out.is_dir() or any(file.name not in _FILES for file in _visible(out))):
        raise UserError(f"{out} holds something other than a prepared corpus; name a new folder with --out")
    if out.resolve() == Path.cwd():
        raise UserError(f"--out={out} is the current folder, which cannot be replaced; name a folder inside it")
    with replacing(out) as draft:
        for split, dialogues in splits.items():
            jsonl.write(draft / f"{split}.jsonl", dialogues)
        schema.save(draft / "schema.json")
        if out.exists() and not overwrite and _digests(out) not in ({}, _digests(draft)):
            raise UserError(f"{out} holds another corpus; name a new folder with --out, or add --overwrite")
    return schema


class Prepared:
    """A prepared folder, whose splits are read on first use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        cure = f"make it with: assist-jax prepare --input=CORPUS --out={folder}"
        if not folder.is_dir():
            raise UserError(
                f"--data={folder} is not a prepared folder; make one with: assist-jax prepare --input=CORPUS --out=DIR"
            )
        self.schema = Schema.load(folder / "schema.json", cure)
        self._splits: Splits = {}

    def has(self, split: str) -> bool:
        """Whether the folder holds `split`."""
        return (self.folder / f"{split}.jsonl").is_file()

    def split(self, split: str) -> list[Dialogue]:
        """The dialogues of `split`."""
        if split not in self._splits:
            path = self._path(split)
            self._splits[split] = read_file(path)
            require_states(self._splits[split], str(path))
        return self._splits[split]

    def fingerprint(self, split: str) -> str:
        """Changes when the split's file does."""
        return file_digest(self._path(split))

    def _path(self, split: str) -> Path:
        if not self.has(split):
            raise UserError(f"{self.folder} has no {split}.jsonl; prepare it again with --{split}=FILE")
        return self.folder / f"{split}.jsonl"


def _visible(folder: Path) -> list[Path]:
    return [file for file in folder.iterdir() if file.name != ".DS_Store"]


def _digests(folder: Path) -> dict[str, str]:
    return {file.name: file_digest(file) for file in _visible(folder)}


def _warn_of_overlap(splits: Splits) -> None:
    """Names dialogues whose text is in two splits. Ids alone do not count: each file may number its own."""
    texts = {
        split: {tuple((turn.system, turn.user) for turn in dialogue.turns): dialogue.id for dialogue in dialogues}
        for split, dialogues in splits.items()
    }
    for first, second in combinations(splits, 2):
        if shared := [name for text, name in texts[second].items() if text in texts[first]]:
            log.warning(f"{len(shared)} dialogue(s) are in both {first} and {second}: {some(shared)}")
