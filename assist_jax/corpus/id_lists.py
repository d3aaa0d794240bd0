"""Lists of dialogue ids, and the splits that they make."""

import csv
import json
from collections.abc import Collection, Sequence

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.fields import plain
from assist_jax.corpus.json_stream import DECODER
from assist_jax.corpus.multiwoz_rules import usual_id
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError
from assist_jax.storage import digest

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
