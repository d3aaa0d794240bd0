"""Tells from their names which files of a folder or zip belong to which split."""

import re
from collections.abc import Sequence
from pathlib import Path

from assist_jax.corpus.sources import Source

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "val", "valid", "validate", "validation"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_ID_LISTS = {"vallistfile": "dev", "testlistfile": "test"}
_SIDE_FILE = re.compile(
    r"schema|ontology.*|(.*[-_ ])?db|database|(dialog|dialogue|system|user)_acts|readme.*|licen[cs]e|.*listfile"
    r"|dummy_data|dataset_infos?"
)


def split_named(word: str) -> str:
    """Returns the split that a word such as `validation` stands for, or an empty text if it stands for none."""
    return _SPLIT_WORDS.get(word.lower(), "")


def by_name(sources: Sequence[Source], root: Path) -> dict[str, list[Source]]:
    """Sorts the files under `root` by split, with those that name none under "". Schemas and the like are left out.

    A file called just `train` comes before one in a folder called so, and that before `train_dials` or `my-train`.
    """
    ranked: dict[str, dict[int, list[Source]]] = {}
    depth = len(root.expanduser().parts)
    for source in sources:
        if len(sources) > 1 and _SIDE_FILE.fullmatch(source.stem):
            continue
        words = {split_named(word) for word in re.findall("[a-z]+", source.path.name.lower())} - {""}
        folders = filter(None, map(split_named, reversed(source.path.parts[depth:-1])))
        clues = [split_named(source.stem), next(folders, ""), words.pop() if len(words) == 1 else ""]
        rank = next((rank for rank, split in enumerate(clues) if split), -1)
        ranked.setdefault(clues[rank], {}).setdefault(rank, []).append(source)
    return {split: ranks[min(ranks)] for split, ranks in ranked.items()}


def are_shards(sources: Sequence[Source]) -> bool:
    """Tells whether files are parts of one split: in a folder of that name, or named alike but for numbers."""
    if len({source.path.parent for source in sources}) > 1:
        return False
    alike = len({re.sub(r"\d+", "", source.path.name) for source in sources}) == 1
    return alike or bool(split_named(sources[0].path.parent.name))


def id_lists(sources: Sequence[Source]) -> dict[str, Source]:
    """Returns MultiWOZ's lists of its dev and test dialogues, if they are among the files."""
    return {_ID_LISTS[source.stem]: source for source in sources if source.stem in _ID_LISTS}


def without_noisy_dev(sources: list[Source]) -> list[Source]:
    """Leaves out a prepared folder's noisy_dev.jsonl, whose name would make it a second file of the dev split."""
    paths = {source.path for source in sources}
    return [s for s in sources if not (s.path.name == "noisy_dev.jsonl" and s.path.with_name("dev.jsonl") in paths)]
