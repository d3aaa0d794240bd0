"""Every metric, as one jitted reduction from integer states to sums a dialogue.

Sums can be added over any sample of dialogues before `ratios` divides them, which is what a bootstrap needs.
docs/metrics.md defines the metrics.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from assist_jax.config import METRICS

_KINDS = ("correct", "wrong", "missed", "overshot")

Sums = dict[str, np.ndarray]


@partial(jax.jit, static_argnames="dialogues")
def dialogue_sums(
    gold: jax.Array, predicted: jax.Array, dialogue: jax.Array, dialogues: int, fga_lambda: float = 0.5
) -> dict[str, jax.Array]:
    """From states of shape [turns, slots] and each turn's dialogue, to named sums of shape [dialogues]."""
    turn = jnp.arange(len(dialogue))
    first = (turn == 0) | (dialogue != jnp.roll(dialogue, 1))
    gold_changed, predicted_changed = (x != _before(x, first) for x in (gold, predicted))
    equal, gold_filled, predicted_filled = gold == predicted, gold != 0, predicted != 0
    exact, right = equal.all(1), (equal & gold_filled).sum(1)

    new_mistake = (~equal & ((gold_changed & gold_filled) | (predicted_changed & predicted_filled))).any(1)
    fresh = ~exact & (first | jnp.roll(exact, 1) | new_mistake)
    since_fresh = turn - jax.lax.cummax(jnp.where(fresh, turn, 0))

    changed = gold_changed | predicted_changed
    cells = (equal, ~equal & gold_filled & predicted_filled, ~equal & ~predicted_filled, ~equal & ~gold_filled)
    published = _published_counts(gold, predicted, gold_changed, predicted_changed, first)
    per_turn = {
        "turns": jnp.ones_like(turn),
        "jga": exact,
        "jta": ((gold_changed == predicted_changed) & (equal | ~gold_changed)).all(1),
        "slot_errors": (~equal).sum(1),
        "filled_turns": gold_filled.any(1),
        "aga": right / jnp.maximum(1, gold_filled.sum(1)),
        "rsa": right / jnp.maximum(1, (gold_filled | predicted_filled).sum(1)),
        "fga": jnp.where(exact, 1, 1 - jnp.exp(-fga_lambda * since_fresh)),
        **{kind: (changed & cell).sum(1) for kind, cell in zip(_KINDS, cells, strict=True)},
        **{f"{kind}_published": count for kind, count in zip(_KINDS, published, strict=True)},
    }
    return {
        name: jax.ops.segment_sum(x.astype(jnp.float32), dialogue, dialogues, indices_are_sorted=True)
        for name, x in per_turn.items()
    }


def ratios(sums: Sums, num_slots: int) -> Sums:
    """The metrics in percent, from sums of any shape. An undefined one is NaN."""
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = {name: sums[name] / sums["turns"] for name in ("jga", "jta", "rsa", "fga")}
        shares["sa"] = 1 - sums["slot_errors"] / (sums["turns"] * num_slots)
        shares["aga"] = sums["aga"] / sums["filled_turns"]
        shares["gca"] = _gca(*(sums[kind] for kind in _KINDS))
        shares["gca_published"] = _gca(*(sums[f"{kind}_published"] for kind in _KINDS))
    return {name: 100 * shares[name] for name in METRICS}


def _gca(correct: np.ndarray, wrong: np.ndarray, missed: np.ndarray, overshot: np.ndarray) -> np.ndarray:
    """The harmonic mean of value and label precision and recall, in which values weigh ten times as much."""
    predicted, gold, a = correct + wrong + overshot, correct + wrong + missed, 10 / 11
    return np.asarray((predicted + gold) / ((predicted**2 + gold**2) * (a / correct + (1 - a) / (correct + wrong))))


def _before(x: jax.Array, first: jax.Array) -> jax.Array:
    return jnp.where(first[:, None], 0, jnp.roll(x, 1, axis=0))


def _published_counts(
    gold: jax.Array, predicted: jax.Array, gold_changed: jax.Array, predicted_changed: jax.Array, first: jax.Array
) -> list[jax.Array]:
    """GCA's four counts a turn as its authors' script makes them: a pass over gold changes, then over predicted."""
    turn = jnp.arange(len(first))
    start = jax.lax.cummax(jnp.where(first, turn, 0))[:, None]
    gold_seen, predicted_seen = (
        jax.lax.cummax(jnp.where(x != 0, turn[:, None], -1)) >= start for x in (gold, predicted)
    )
    equal, gold_none, predicted_none = gold == predicted, gold == 0, predicted == 0

    correct = gold_changed & equal
    missed = gold_changed & ~equal & ~predicted_seen
    overshot = gold_changed & ~equal & gold_none
    wrong = gold_changed & ~equal & predicted_seen & ~gold_none

    correct_again = predicted_changed & equal & ~correct
    overshot_again = predicted_changed & ~equal & ~gold_seen
    missed_again = predicted_changed & ~equal & predicted_none
    wrong_again = predicted_changed & ~equal & gold_seen & ~predicted_none & ~wrong

    passes = ((correct, correct_again), (wrong, wrong_again), (missed, missed_again), (overshot, overshot_again))
    return [one.sum(1) + two.sum(1) for one, two in passes]
