"""Trains only the rows of the word table that the training text uses, or none of them.

The other rows get no gradient, so AdamW would only decay them, yet for a small encoder they are most of the
weights and most of the optimiser's time. Leaving them out and decaying them at the end gives the same result.
"""

from dataclasses import replace

import numpy as np

from assist_jax.batching import Arrays, Examples
from assist_jax.encoders.loading import Params

_ROUND_TO = 512


class UsedWords:
    """Converts weights and token ids between the whole vocabulary and the part that is in use.

    Args:
        params: The starting weights.
        examples: The training examples.
        unk_id: The id of `[UNK]`, which word dropout needs.
        *others: Further dicts of arrays. The ids in those called `token` or `..._token` count as used too.
    """

    def __init__(self, params: Params, examples: Examples, unk_id: int, *others: Arrays) -> None:
        self._table = np.asarray(params["encoder"]["words"]["embedding"])
        used = np.zeros(len(self._table), bool)
        used[unk_id] = True
        for arrays in (examples.per_token, (examples.whole_run or examples).per_token, *others):
            for name in filter(_holds_ids, arrays):
                used[arrays[name]] = True
        # A round number of rows lets similar corpora share a compiled step.
        used[np.flatnonzero(~used)[: -used.sum() % _ROUND_TO]] = True
        self._rows = np.flatnonzero(used)
        self._numbers = np.cumsum(used, dtype=np.int32) - 1
        self.unk_id = int(self._numbers[unk_id])

    def renumber(self, examples: Examples) -> Examples:
        """Returns the examples with ids that index the short table."""
        return replace(examples, per_token=self.renumber_arrays(examples.per_token))

    def renumber_arrays(self, arrays: Arrays) -> Arrays:
        """Returns a dict of arrays in which those that hold token ids index the short table."""
        return {name: self._numbers[values] if _holds_ids(name) else values for name, values in arrays.items()}

    def shorten(self, params: Params) -> Params:
        """Returns the starting weights with the short table in place of the whole one."""
        return _with_table(params, self._table[self._rows])

    def restore(self, params: Params, decay: float) -> Params:
        """Returns trained weights with the whole table. An unused row is multiplied by AdamW's `decay`."""
        table = self._table * np.float32(decay)
        table[self._rows] = params["encoder"]["words"]["embedding"]
        return _with_table(params, table)


class FrozenWords:
    """Keeps the whole word table out of the trained weights, for a tracker that reads it as a constant."""

    def __init__(self, params: Params, unk_id: int) -> None:
        self._table, self.unk_id = np.asarray(params["encoder"]["words"]["embedding"]), unk_id

    def renumber(self, examples: Examples) -> Examples:
        """Returns the examples as they are."""
        return examples

    def renumber_arrays(self, arrays: Arrays) -> Arrays:
        """Returns the constants with the table among them."""
        return arrays | {"frozen_words": self._table}

    def shorten(self, params: Params) -> Params:
        """Returns the weights without the table."""
        return params | {"encoder": {name: own for name, own in params["encoder"].items() if name != "words"}}

    def restore(self, params: Params, decay: float) -> Params:
        """Returns trained weights with the table."""
        return _with_table(params, self._table)


def with_words(params: Params, constants: Arrays) -> Params:
    """Returns the weights that a step computes with, which are the trained ones and any frozen word table."""
    return _with_table(params, constants["frozen_words"]) if "frozen_words" in constants else params


def _holds_ids(name: str) -> bool:
    return name == "token" or name.endswith("_token")


def _with_table(params: Params, table: np.ndarray) -> Params:
    return params | {"encoder": params["encoder"] | {"words": {"embedding": table}}}
