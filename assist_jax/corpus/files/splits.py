"""Tells which files or dialogues belong to which split, from the files' names or from lists of ids."""

import csv
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from assist_jax.corpus.files.fields import plain
from assist_jax.corpus.files.records import DECODER
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.multiwoz import usual_id
from assist_jax.dialogue import Dialogue
from assist_jax.errors import UserError
from assist_jax.storage import digest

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


_TITLES = {"id", "ids", "dialogue", "dialogues", "dialogueid", "dialogueids", "dialogid", "conversationid", "checked"}


def read_ids(source: Source, known: Collection[str]) -> list[str]:
    """Reads a list of ids: a JSON array, one row of ids, or an id at the start of each line, perhaps under a title.

    A line that is one of the `known` ids is taken whole, even if it holds a comma or looks like a title.
    """
    if source.text(2**16).lstrip().startswith("["):
        try:
            listed = DECODER.decode(source.text().strip())
        except (json.JSONDecodeError, RecursionError):
            listed = None
        if not isinstance(listed, list) or not all(isinstance(name, str) for name in listed):
            raise UserError(f"{source.name} is not a JSON array of ids; write one id a line")
        return list(dict.fromkeys(usual_id(name.strip()) for name in listed))
    lines, names = [line.strip() for _, line in source.lines()], list[str]()
    for line in lines:
        if line in known:
            names.append(line)
        elif not line.startswith("#"):
            separator = next((mark for mark in "\t;" if mark in line), ",")
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            names += list(filter(None, cells))[: None if len(lines) == 1 else 1]
    if names and names[0] not in known and plain(names[0]) in _TITLES:
        del names[0]
    return list(dict.fromkeys(map(usual_id, names)))


def take(dialogues: Sequence[Dialogue], ids: Collection[str]) -> tuple[list[Dialogue], list[Dialogue]]:
    """Returns the dialogues whose ids are listed, and the rest."""
    listed = set(ids)
    return [d for d in dialogues if usual_id(d.id) in listed], [d for d in dialogues if usual_id(d.id) not in listed]


def share_of(dialogues: Sequence[Dialogue], share: float) -> list[str]:
    """Returns the ids of a share of the dialogues, chosen by id alone. At least one is taken and one is left."""
    count = min(len(dialogues) - 1, max(1, round(share * len(dialogues)))) if share else 0
    return sorted((usual_id(dialogue.id) for dialogue in dialogues), key=lambda name: digest("test", name))[:count]
