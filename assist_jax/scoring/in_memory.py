"""Scores for states that a program already holds."""

from collections.abc import Mapping, Sequence
from typing import Any

from assist_jax.config import RunConfig, ScoringConfig
from assist_jax.console import log
from assist_jax.dialogue import Dialogue
from assist_jax.errors import UserError
from assist_jax.options import TableOptions
from assist_jax.scoring.prediction_files import StateFile
from assist_jax.scoring.states import BadState, States
from assist_jax.scoring.systems import System, gold_of


def score_states(
    gold: Sequence[Any],
    predicted: Sequence[Any],
    *,
    slots: Sequence[str] | None = None,
    num_slots: int | None = None,
    fga_lambda: float = 0.5,
    as_typed: bool = False,
    lenient: bool = False,
    missing_as_empty: bool = False,
    lists: str | None = None,
) -> dict[str, Any]:
    """Scores states that are already in memory, and returns what `score --json` prints.

    Args:
        gold: The true dialogues. Each is a list of states (`{slot: value}`), paired by position, or a dict like
            `{"id": ..., "turns": [{"state": ...}]}`, paired by id. A plain list of states is one dialogue.
        predicted: The tracker's dialogues, in the same forms.
        slots: The schema. By default it is the slots that the gold fills.
        num_slots: What slot accuracy divides by. By default it is the size of the schema.
        fga_lambda: The lambda of flexible goal accuracy.
        as_typed: Whether to compare values exactly as they are written.
        lenient: Whether to also forgive articles, plurals, punctuation, number words and time formats.
        missing_as_empty: Whether to score a dialogue or turn that the predictions lack as an empty state.
        lists: What a list in a state holds: `spellings`, of which any one is right, or `values`, which are all needed.

    >>> score_states([[{"area": "east"}, {"area": "west"}]], [[{"area": "east"}, {"area": "east"}]])["jga"]
    50.0
    """
    RunConfig(fga_lambda=fga_lambda)  # Checks its range.
    config = ScoringConfig(num_slots, as_typed, lenient, missing_as_empty)
    lists, schema = TableOptions(lists=lists).lists or "", None if slots is None else tuple(slots)
    labels = gold_of(StateFile("gold", states=_states(gold, "gold"), slots=schema, lists=lists))
    if not labels.states.ids:
        raise UserError("gold holds no turns; give at least one state")
    answers = StateFile("predicted", "Python", _states(predicted, "predicted"), lists=lists)
    system = System("predicted", answers, labels, config, fga_lambda)
    for warning in system.warnings():
        log.warning(warning)
    return system.report


def _states(dialogues: Sequence[Any], side: str) -> States:
    if isinstance(dialogues, str | Mapping):
        raise UserError(f"{side} is not a list; give a list of dialogues, each a list of states")
    dialogues = list(dialogues)
    if dialogues and all(isinstance(dialogue, Dialogue) for dialogue in dialogues):
        return States.of(dialogues)
    if dialogues and all(isinstance(d, Mapping) and not isinstance(d.get("turns"), list) for d in dialogues):
        dialogues = [dialogues]
    states = States()
    for number, dialogue in enumerate(dialogues):
        name = str(dialogue.get("id", number) if isinstance(dialogue, Mapping) else number)
        try:
            turns = (
                [turn.get("state") for turn in dialogue["turns"]] if isinstance(dialogue, Mapping) else list(dialogue)
            )
            states.add(name, turns)
        except BadState as error:
            raise UserError(f"{side}, dialogue {name}, {error}") from None
        except (AttributeError, KeyError, TypeError):
            raise UserError(f"{side}, dialogue {name}: not a list of states, nor an object with turns") from None
    return states
