"""Every metric, as one jitted reduction from integer states to sums.

Sums can be added over any sample of dialogues before `ratios` divides them, which is what a bootstrap needs.
docs/metrics.md defines the metrics.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

KINDS = ("correct", "wrong", "missed", "overshot")
PUBLISHED_KINDS = tuple(f"{kind}_published" for kind in KINDS)

Sums = dict[str, Any]
"""Arrays of one shape, by name."""


class Reduced(NamedTuple):
    """The same turns summed three ways."""

    by_dialogue: Sums
    by_turn: Sums
    by_slot: Sums


def reduce_states(gold: np.ndarray, predicted: np.ndarray, lengths: np.ndarray, fga_lambda: float) -> Reduced:
    """Returns the sums for states of shape [turns, slots] that belong to dialogues of the given `lengths`."""
    turns, slots = gold.shape
    # Sizes are rounded up, so that few shapes are compiled. Each added turn is a dialogue that counts for nothing.
    rows, columns = max(256, 1 << (turns - 1).bit_length()), -(-slots // 8) * 8
    dialogue = np.repeat(np.arange(len(lengths)), lengths)
    position = np.arange(turns) - (np.cumsum(lengths) - lengths)[dialogue]
    tables = (np.pad(table, ((0, rows - turns), (0, columns - slots))) for table in (gold, predicted))
    indices = (np.pad(x.astype(np.int32), (0, rows - turns)) for x in (dialogue, position, np.ones(turns)))
    reduced = jax.device_get(_reduce(*tables, *indices, np.float32(fga_lambda)))
    sizes = (len(lengths), int(lengths.max()), slots)
    return Reduced(
        *(
            {name: x[:size].astype(np.float64) for name, x in sums.items()}
            for sums, size in zip(reduced, sizes, strict=True)
        )
    )


def change_kinds(gold: Any, predicted: Any, first: Any) -> tuple[Any, ...]:
    """Returns masks of the cells that are Correct, Wrong, Missed and Overshot. `first` marks first turns."""
    changed = _changed(gold, first) | _changed(predicted, first)
    differs = changed & (gold != predicted)
    return (
        changed & ~differs,
        differs & (gold != 0) & (predicted != 0),
        differs & (predicted == 0),
        differs & (gold == 0),
    )


@jax.jit
def _reduce(
    gold: jax.Array,
    predicted: jax.Array,
    dialogue: jax.Array,
    position: jax.Array,
    real: jax.Array,
    fga_lambda: jax.Array,
) -> Reduced:
    turn, first = jnp.arange(len(position)), position == 0
    gold_changed, predicted_changed = _changed(gold, first), _changed(predicted, first)
    equal, gold_filled, predicted_filled = gold == predicted, gold != 0, predicted != 0
    cells = {
        "slot_errors": ~equal,
        "right_pairs": equal & gold_filled,
        "gold_pairs": gold_filled,
        "predicted_pairs": predicted_filled,
        **dict(zip(KINDS, change_kinds(gold, predicted, first), strict=True)),
        **dict(zip(PUBLISHED_KINDS, _published_counts(gold, predicted, position), strict=True)),
    }
    terms = {name: mask.sum(1) for name, mask in cells.items()}
    exact = terms["slot_errors"] == 0
    new_mistake = (~equal & ((gold_changed & gold_filled) | (predicted_changed & predicted_filled))).any(1)
    fresh = ~exact & (first | jnp.roll(exact, 1) | new_mistake)
    since_fresh = turn - jax.lax.cummax(jnp.where(fresh, turn, 0))
    terms |= {
        "turns": real,
        "jga": exact,
        "jta": ((gold_changed == predicted_changed) & (equal | ~gold_changed)).all(1),
        "filled_turns": terms["gold_pairs"] > 0,
        "aga": terms["right_pairs"] / jnp.maximum(1, terms["gold_pairs"]),
        "rsa": terms["right_pairs"] / jnp.maximum(1, (gold_filled | predicted_filled).sum(1)),
        "fga": jnp.where(exact, 1, 1 - jnp.exp(-fga_lambda * since_fresh)),
    }

    def total(values: jax.Array, groups: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(values.astype(jnp.float32) * real, groups, len(groups))

    # Where the mistakes fall, for tail-orientedness and non-uniformity.
    mistakes = terms["wrong"] + terms["missed"] + terms["overshot"]
    even_share = (total(mistakes, dialogue) / jnp.maximum(1, total(real, dialogue)))[dialogue]
    placement = {"mistake_turns": mistakes * position, "unevenness": jnp.abs(mistakes - even_share)}
    return Reduced(
        {name: total(values, dialogue) for name, values in (terms | placement).items()},
        {name: total(values, position) for name, values in terms.items()},
        {name: mask.sum(0) for name, mask in cells.items()},
    )


def ratios(sums: Sums, num_slots: int) -> Sums:
    """Returns, in percent, every metric that `sums` has the terms for. SA divides by `num_slots`. Undefined is NaN."""
    correct, wrong, missed, overshot = (sums[kind] for kind in KINDS)
    predicted, gold = correct + wrong + overshot, correct + wrong + missed
    with np.errstate(divide="ignore", invalid="ignore"):
        shares: Sums = {name: sums[name] / sums["turns"] for name in ("jga", "jta", "rsa", "fga") if name in sums}
        if "aga" in sums:
            shares["aga"] = sums["aga"] / sums["filled_turns"]
        # Slots outside the schema are errors too, so this can exceed 1.
        wrong_share = sums["slot_errors"] / (sums["turns"] * num_slots)
        shares |= {
            "sa": np.maximum(0, 1 - wrong_share) if num_slots else wrong_share * np.nan,
            "gca": _gca(correct, wrong, missed, overshot),
            "gca_published": _gca(*(sums[kind] for kind in PUBLISHED_KINDS)),
            "value_precision": correct / predicted,
            "value_recall": correct / gold,
            "label_precision": (correct + wrong) / predicted,
            "label_recall": (correct + wrong) / gold,
            "slot_precision": sums["right_pairs"] / sums["predicted_pairs"],
            "slot_recall": sums["right_pairs"] / sums["gold_pairs"],
            "slot_f1": 2 * sums["right_pairs"] / (sums["predicted_pairs"] + sums["gold_pairs"]),
        }
    return {name: 100 * share for name, share in shares.items()}


def _gca(correct: Any, wrong: Any, missed: Any, overshot: Any) -> Any:
    """Returns the harmonic mean of value and label precision and recall, with values weighing ten times as much."""
    predicted, gold, a = correct + wrong + overshot, correct + wrong + missed, 10 / 11
    return (predicted + gold) / ((predicted**2 + gold**2) * (a / correct + (1 - a) / (correct + wrong)))


def _changed(states: Any, first: Any) -> Any:
    before = states[np.arange(-1, len(states) - 1)] if isinstance(states, np.ndarray) else jnp.roll(states, 1, axis=0)
    return states != before * ~first[:, None]


def _published_counts(gold: jax.Array, predicted: jax.Array, position: jax.Array) -> list[jax.Array]:
    """Counts GCA's four kinds as its authors' script does: one pass over gold changes, then one over predicted."""
    turn, first = jnp.arange(len(position))[:, None], position == 0
    gold_changed, predicted_changed = _changed(gold, first), _changed(predicted, first)
    gold_seen, predicted_seen = (
        jax.lax.cummax(jnp.where(x != 0, turn, -1)) >= turn - position[:, None] for x in (gold, predicted)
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

    # No cell gets the same kind from both passes.
    return [correct | correct_again, wrong | wrong_again, missed | missed_again, overshot | overshot_again]
