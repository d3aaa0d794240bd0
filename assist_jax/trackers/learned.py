"""Which dialogues a model has learned from, as digests of their text, so that none is later scored as unseen."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.storage import digest, read_json, write_json

_FILE = "learned.json"


class Learned(NamedTuple):
    """The digests of the dialogues that a model learned in its `own` run, and in those that it was started from."""

    own: frozenset[str] = frozenset()
    inherited: frozenset[str] = frozenset()

    def with_own(self, dialogues: Iterable[Dialogue]) -> "Learned":
        """Returns the record of a model that has also learned these dialogues."""
        return self._replace(own=self.own.union(map(text_digest, dialogues)))

    def passed_on(self) -> "Learned":
        """Returns the record with which another run starts from this model."""
        return Learned(inherited=self.own | self.inherited)

    def save(self, folder: Path) -> None:
        """Writes the record into a model folder."""
        write_json(folder / _FILE, "learned", {name: " ".join(sorted(own)) for name, own in self._asdict().items()})

    @classmethod
    def load(cls, folder: Path) -> "Learned":
        """Reads a model folder's record. A model of version 1 has none."""
        if not (folder / _FILE).exists():
            return cls()
        record = read_json(folder / _FILE, "learned", "copy the whole model folder again", cls._fields)
        return cls(*(frozenset(record[name].split()) for name in cls._fields))


def text_digest(dialogue: Dialogue) -> str:
    """Returns what identifies a dialogue by its words, whatever its id, labels, capitals and spaces."""
    return digest("".join("".join(turn.system + turn.user for turn in dialogue.turns).casefold().split()))
