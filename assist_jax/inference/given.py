"""What a caller says about a dialogue's earlier turns: their states, and how sure each value was."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from assist_jax.corpus.dialogue import State, Turn
from assist_jax.corpus.records import Malformed, part


def value_confidence_of(record: Any) -> dict[str, float]:
    """Reads the `value_confidence` of a turn or a saved dialogue, which may have none. A bad one is `Malformed`."""
    given = part(record, "value_confidence", dict, {})
    with suppress(TypeError, ValueError, OverflowError):
        known = {slot: float(probability) for slot, probability in given.items()}
        if all(0 <= probability <= 1 for probability in known.values()):
            return known
    raise Malformed('"value_confidence" must give each slot a number from 0 to 1')


def known_states(turns: Sequence[Turn]) -> list[State | None]:
    """Returns the turns' states up to the last one that is given."""
    known = max((number for number, turn in enumerate(turns, start=1) if turn.state is not None), default=0)
    return [turn.state for turn in turns[:known]]
