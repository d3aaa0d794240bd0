"""The corrector: a read-once tracker that is also shown a dialogue's unchecked labels, and learns how they err.

It learns that from clean dialogues whose labels from before the check are known. It sees the labels of later turns too,
so it is for relabelling a corpus. When it is shown no labels, it is a plain tracker.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching import Arrays, Examples, candidate_numbers
from assist_jax.config import ModelConfig
from assist_jax.dialogue import Dialogue
from assist_jax.earlier.choosing_inputs import ReadOnceInputs
from assist_jax.earlier.choosing_network import Heard, ReadOnce, by_slot
from assist_jax.encoders.bert import BertShape
from assist_jax.nn.dropout import Dropout
from assist_jax.trackers.interface import Tokens
from assist_jax.trackers.read_once import candidates

_VIEWS = 4
"""A turn sees a slot's label at itself, at the turn before, at the turn after, and at the dialogue's end."""
_HIDDEN = -2
"""Stands for a label that is not shown. As everywhere, -1 is a value that is no candidate."""
_SIGNS = 5 * _VIEWS - 1
_GAIN = 5.0
"""Scales what the corrector adds, so that its new weights learn that much faster than the trained ones."""


class ShownTurn(NamedTuple):
    """An `EncoderInput` with the candidate numbers of the labels that the turn sees, [slots, views]."""

    rows: np.ndarray
    is_cut: bool
    labels: np.ndarray


class HeardAndShown(NamedTuple):
    """A `Heard` with the labels of each turn."""

    values: jax.Array
    weights: jax.Array
    mentions: jax.Array
    labels: jax.Array


class CorrectorInputs(ReadOnceInputs):
    """The read-once inputs with `labels`. Tokenising never reads a label, so only `show_labels` can reveal one."""

    def show_labels(self, tokens: Tokens, dialogues: Sequence[Dialogue]) -> Tokens:
        """Returns the tokens of some dialogues with those dialogues' labels added."""
        shown = []
        for turns, dialogue in zip(tokens, dialogues, strict=True):
            own = candidate_numbers(self._schema, [{}, *dialogue.states, dialogue.states[-1]])
            views = np.stack(np.broadcast_arrays(own[1:-1], own[:-2], own[2:], own[-1]), axis=-1)
            shown.append([ShownTurn(turn.rows, turn.is_cut, seen) for turn, seen in zip(turns, views, strict=True)])
        return shown

    def examples(self, tokens: Sequence[Sequence[Any]]) -> Examples:
        """Returns the turns of some dialogues, each with its `turn_number` and the `labels` that it is shown."""
        hidden = np.full((len(self._schema.slots), _VIEWS), _HIDDEN, np.int32)
        labels = [turn.labels if isinstance(turn, ShownTurn) else hidden for turns in tokens for turn in turns]
        return super().examples(tokens).with_turn_fields(labels=np.stack(labels))


class Corrector(ReadOnce):
    """The read-once network with two more layers. They start at zero, so it begins as the tracker that it extends."""

    def __init__(self, shape: BertShape, config: ModelConfig, dtype: Any, rngs: nnx.Rngs) -> None:
        super().__init__(shape, config, dtype, rngs)
        zeros, width = partial(nnx.Linear, kernel_init=nnx.initializers.zeros, rngs=rngs), self.gates.in_features
        self.label_signs, self.label_gates = zeros(_SIGNS, width, use_bias=False), zeros(width + _SIGNS, _VIEWS)

    def read(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> tuple[Any, Heard]:
        """Encodes each turn, and passes its labels on with what the slots hear in it."""
        now, lasting = super().read(batch, constants, dropout)
        return HeardAndShown(*now, batch["labels"]), lasting

    def decide(
        self, now: Any, past: Heard, previous: jax.Array, changed: jax.Array, constants: Arrays, dropout: Dropout
    ) -> jax.Array:
        """Returns the candidates' logits, with a gated one added for each label that the turn sees."""
        labels, turns = now.labels, len(previous)
        entries = constants["first_entry"][:, None] + jnp.maximum(labels, 0)
        said = (jnp.take_along_axis(h.mentions, entries.reshape(turns, -1), axis=1) for h in (now, past))
        signs = (labels != _HIDDEN)[..., :1] * jnp.concatenate(
            [
                jnp.where(labels == 0, -1.0, 1.0),
                labels[..., 1:] != labels[..., :1],
                entries != previous[..., None],
                *(jnp.log1p(each).reshape(labels.shape) / 4 for each in said),
            ],
            axis=-1,
        )
        x = self.slot_inputs(now, past, previous, changed, constants) + _GAIN * by_slot(self.label_signs, signs)
        x = self.mix(x, dropout)
        logits = self.logits(x, now, past, previous, constants)
        gates = _GAIN * by_slot(self.label_gates, jnp.concatenate([x, 4 * signs], axis=-1))
        cells = jnp.where(labels >= 0, entries, logits.shape[1])
        return candidates.add_at(logits, cells.reshape(turns, -1), gates.reshape(turns, -1))
