"""Collects what the dialogue browser of `score`'s report shows: each turn's text, and each change with its kind."""

from typing import Any

import numpy as np

from assist_jax.metrics.reductions import change_kinds
from assist_jax.metrics.states import States
from assist_jax.scoring.systems import System


def browser_data(system: System, limit: int) -> dict[str, Any]:
    """Returns the first `limit` dialogues of `system`, and those that the table of disagreements links to.

    A turn is `[system text, user text, changes]`, and a change `[slot number, kind number, gold, predicted]`.
    """
    comparison = system.comparison
    linked = [found["id"] for found in system.report["disagreements"]]
    ids = comparison.gold.ids
    dialogues = [_dialogue(system, number) for number, name in enumerate(ids) if number < limit or name in linked]
    return {"name": system.name, "slots": comparison.slots, "dialogues": dialogues, "total": len(ids), "linked": linked}


def _dialogue(system: System, number: int) -> dict[str, Any]:
    comparison, block = system.comparison, system.comparison.block(number, number + 1)
    name, count = comparison.gold.ids[number], len(block.gold)
    texts = comparison.gold.texts.get(name) or comparison.predicted.texts.get(name) or []
    turns: list[list[Any]] = [[*(texts[turn] if turn < len(texts) else ("", "")), []] for turn in range(count)]
    kinds = np.stack(change_kinds(block.gold, block.predicted, np.arange(count) == 0), axis=-1)
    for turn, slot, kind in np.argwhere(kinds).tolist():
        gold = _typed(comparison.gold, block.gold_pairs[turn, slot])
        turns[turn][2].append([slot, kind, gold, _typed(comparison.predicted, block.predicted_pairs[turn, slot])])
    return {"id": name, "turns": turns}


def _typed(states: States, pair: int) -> str | None:
    return " / ".join(states.pairs[pair][1]) if pair else None
