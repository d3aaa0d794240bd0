"""Further evidence on a disagreement, for an audit whose trackers have learned from noisy labels alone."""

import math
from typing import NamedTuple

from assist_jax.auditing.disagreements import Disagreement
from assist_jax.auditing.predictions import Predictions, compared
from assist_jax.batching.wording import letters_of, value_words
from assist_jax.corpus.dialogue import Dialogue


class Circumstances(NamedTuple):
    """The features beside those of `Evidence`. Each lies between about -1 and 1, or is 0 or 1."""

    sureness: float
    """The rollout's log-odds of the suggestion against all other values."""
    user_says: float
    """The user says the suggested value in this turn."""
    system_says: float
    label_said_now: float
    """The label changes at this turn, to a value that is said in it."""
    taken_elsewhere: float
    """Another slot's label takes the suggested value at this turn, and the rollout does not follow it."""
    domain_unused: float
    """No label of the dialogue fills a slot of this domain."""
    domain_moves: float
    """The label of another slot of this domain changes at this turn."""
    kept_to_end: float
    """The rollout still holds the suggested value at the last turn."""


def circumstances_of(found: Disagreement, dialogue: Dialogue, predictions: Predictions) -> Circumstances:
    """Returns the circumstances of a disagreement that was `found` between a dialogue and its predictions."""
    slot, suggestion, turn, states = found.slot, found.suggestion, dialogue.turns[found.turn], dialogue.states
    before = states[found.turn - 1] if found.turn else {}
    changes = {other: value for other, value in states[found.turn].items() if before.get(other) != value}

    def is_in(value: str | None, text: str) -> bool:
        return value is not None and letters_of(value_words(value)) in letters_of(text)

    def tracked(number: int, of: str) -> str | None:
        beliefs = predictions.about(number, of)[0]
        return compared(of, max(beliefs, key=beliefs.__getitem__))

    def is_near(other: str) -> bool:
        return other.rpartition("-")[0] == slot.rpartition("-")[0]

    chance = min(max(predictions.about(found.turn, slot)[0][suggestion], 1e-3), 1 - 1e-3)
    return Circumstances(
        sureness=math.log(chance / (1 - chance)) / math.log(1e3),
        user_says=is_in(suggestion, turn.user),
        system_says=is_in(suggestion, turn.system),
        label_said_now=is_in(changes.get(slot), f"{turn.system} {turn.user}"),
        taken_elsewhere=any(
            value == suggestion and tracked(found.turn, other) != compared(other, value)
            for other, value in changes.items()
        ),
        domain_unused=not any(is_near(other) for state in states for other in state),
        domain_moves=any(is_near(other) and other != slot for other in changes),
        kept_to_end=suggestion is not None and tracked(len(states) - 1, slot) == compared(slot, suggestion),
    )
