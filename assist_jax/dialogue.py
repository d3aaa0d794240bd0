"""The one in-memory form of corpora, pseudo labels and predictions."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from assist_jax.errors import UserError

NONE = "none"
DONTCARE = "dontcare"

_SPELLINGS = {
    **dict.fromkeys(("", "none", "not mentioned"), NONE),
    **dict.fromkeys(("dontcare", "dont care", "don't care", "do n't care", "do not care"), DONTCARE),
}

State = dict[str, str]
"""The filled slots after a turn."""


@dataclass(frozen=True, slots=True)
class Turn:
    """What the system said, what the user said, and the state after both."""

    system: str = ""
    user: str = ""
    state: State | None = None
    alternatives: Mapping[str, tuple[str, ...]] | None = None
    """All accepted spellings, for slots that have several. `state` holds the first."""
    confidence: Mapping[str, float] | None = None
    value_confidence: Mapping[str, float] | None = None
    """The probability that each value is right. `confidence` takes the state before the turn for granted."""
    services: tuple[str, ...] | None = field(default=None, compare=False)
    """The services that the turn is about, if that is known. A slot's service is its name up to the first hyphen."""


@dataclass(frozen=True, slots=True)
class Dialogue:
    """A named list of turns."""

    id: str
    turns: tuple[Turn, ...]
    split: str = field(default="", compare=False, repr=False)
    """The split that its file gives it, in a layout that keeps all splits in one file."""

    @property
    def states(self) -> list[State]:
        """The state after each turn; an unlabelled turn counts as empty."""
        return [turn.state or {} for turn in self.turns]

    def relabelled(self, states: Iterable[State]) -> "Dialogue":
        """Returns the dialogue's id and texts with other labels, one for each turn."""
        pairs = zip(self.turns, states, strict=True)
        return Dialogue(self.id, tuple(Turn(t.system, t.user, state, services=t.services) for t, state in pairs))


def canonical_value(value: str) -> str:
    """Evens out spaces and accents' encoding, and maps the spellings of none and dontcare to ours. All else is kept."""
    value = unicodedata.normalize("NFC", " ".join(value.replace("\0", "").split()))
    return _SPELLINGS.get(value.lower().replace("\u2019", "'"), value)


def count_turns(dialogues: Iterable[Dialogue]) -> int:
    """Returns the number of turns in all the dialogues together."""
    return sum(len(dialogue.turns) for dialogue in dialogues)


def labelled_pairs(dialogues: Iterable[Dialogue]) -> Iterator[tuple[str, str]]:
    """Yields every filled slot of every turn, with its value."""
    for dialogue in dialogues:
        for state in dialogue.states:
            yield from state.items()


def require_states(dialogues: Iterable[Dialogue], source: str) -> None:
    """Refuses a turn without a label, which only the noisy set may have. `source` names its file."""
    for dialogue in dialogues:
        for index, turn in enumerate(dialogue.turns):
            if turn.state is None:
                raise UserError(
                    f'{source}, dialogue {dialogue.id}, turn {index}: there is no "state"; '
                    'label every turn, with "state": {} where no slot is filled, '
                    "or name the states' key with --columns=state=KEY"
                )
