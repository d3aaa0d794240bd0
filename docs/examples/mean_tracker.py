"""A whole tracker in one file, which the package knows nothing about. It is an example, and not a good tracker.

    assist-jax pipeline --recipe=demo --plugins=docs/examples/mean_tracker.py --primary_model=mean --run_dir=runs/mean

The encoder reads each turn alone. A slot takes the candidate that best matches the mean of the turns so far.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax import Dialogue, Turn, register_tracker
from assist_jax.extending import (
    NO_DROPOUT,
    Arrays,
    BertShape,
    Dropout,
    Examples,
    History,
    Layout,
    ModelConfig,
    Predictor,
    Reading,
    Role,
    Schema,
    Tokenizer,
    Tokens,
    TrackerSpec,
    build_batch,
    build_encoder,
    candidate_numbers,
)


class MeanInputs:
    """The host side: each turn is `[CLS] system user`."""

    def __init__(self, tokenizer: Tokenizer, schema: Schema, config: ModelConfig) -> None:
        self.tokenizer, self.schema, self.room = tokenizer, schema, config.max_length - 1
        self.key = f"mean {tokenizer.fingerprint} {self.room}"

    def constants(self) -> Arrays:
        """Returns no tables, since the slot/value cache is all that the network needs."""
        return {}

    def tokenize(self, turns: Sequence[Turn]) -> list[list[int]]:
        """Returns each turn's token ids."""
        texts = self.tokenizer.encode([f"{turn.system} {turn.user}" for turn in turns])
        return [[self.tokenizer.cls_id, *ids[-self.room :]] for ids in texts]

    def examples(self, tokens: Sequence[Sequence[list[int]]]) -> Examples:
        """Returns the turns of some dialogues, which packing will keep together."""
        turns, counts = [turn for dialogue in tokens for turn in dialogue], np.array([len(d) for d in tokens])
        token = np.concatenate(turns)
        per_token = {"token": token, "role": np.where(token == self.tokenizer.cls_id, Role.OPENING, Role.USER)}
        per_turn = {"turn_number": np.concatenate([np.arange(count) for count in counts])}
        return Examples(np.array([len(turn) for turn in turns]), per_token, per_turn, dialogue_turns=counts)

    def training_examples(
        self, tokens: Tokens, labels: Sequence[Sequence[Dialogue]], shown: Sequence[Dialogue]
    ) -> Examples:
        """Returns the examples with `targets` of shape [turns, labels, slots]."""
        targets = [candidate_numbers(self.schema, [state for d in kind for state in d.states]) for kind in labels]
        return self.examples(tokens).with_turn_fields(targets=np.stack(targets, axis=1))


class MeanNetwork(nnx.Module):
    """The device side."""

    def __init__(self, shape: BertShape, config: ModelConfig, dtype: Any, rngs: nnx.Rngs) -> None:
        self.encoder = build_encoder(shape, dtype, rngs)
        self.project = nnx.Linear(shape.hidden_size, shape.hidden_size, rngs=rngs)

    def log_probabilities(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> jax.Array:
        """Returns an array of shape [rows, turns, slots, candidates]."""
        hidden = self.encoder(batch["token"], batch["position"], 0 * batch["token"], batch["segment_ids"], dropout)
        places = jnp.arange(batch["real"].shape[1])
        # A dialogue's turns stand side by side in their row, so a turn hears the tokens of the places just before it.
        distance = places[:, None] - batch["segment_ids"][:, None, :]
        hears = (distance >= 0) & (distance <= batch["turn_number"][..., None]) & (batch["segment_ids"] >= 0)[:, None]
        means = hears / jnp.maximum(1, hears.sum(-1, keepdims=True)) @ hidden
        points = self.project(means)[:, :, None] * constants["slot_vectors"]
        logits = jnp.einsum("rtsh,sch->rtsc", points, constants["value_vectors"])
        return jax.nn.log_softmax(jnp.where(constants["is_candidate"], logits, -1e9))

    def slot_losses(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> jax.Array:
        """Returns the cross-entropy, with shape [rows, turns, labels, slots]."""
        log_p = self.log_probabilities(batch, constants, dropout)[:, :, None]
        return -jnp.take_along_axis(log_p, batch["targets"][..., None], axis=-1)[..., 0]


class MeanPredictor(Predictor):
    """Tracks a dialogue at a time, on one device. A fast tracker would pack many into each batch."""

    def read(self, histories: Sequence[History], done: Callable[[int], Any] = int) -> list[list[Reading]]:
        """Returns a reading of every turn after each dialogue's known states."""
        graph, tracked = self.architecture.split(self.dtype)[0], []
        for tokens, states, _ in histories:
            best = self._best(graph, tokens) if len(tokens) > len(states) else []
            tracked.append([self._reading(*turn) for turn in best[len(states) :]])
            done(len(tracked[-1]))
        return tracked

    def _best(self, graph: Any, tokens: Sequence[list[int]]) -> list[tuple[np.ndarray, np.ndarray]]:
        examples = self.inputs.examples([tokens])
        # Sizes are rounded up to powers of four, so that few shapes are compiled.
        size = 4 ** max(4, (int(examples.lengths.sum()).bit_length() + 1) // 2)
        layout = Layout(rows=1, tokens=size, turns=max(size // 8, len(tokens)))
        plan = np.pad(np.arange(len(tokens)), (0, layout.turns - len(tokens)), constant_values=-1)[None]
        log_p = np.asarray(_forward(graph, self.params, self.constants, build_batch(examples, plan, layout)))[0]
        return [(turn.argmax(-1), np.exp(turn.max(-1))) for turn in log_p[: len(tokens)]]

    def _reading(self, candidates: np.ndarray, probabilities: np.ndarray) -> Reading:
        filled = [(slot, c, float(p)) for slot, c, p in zip(self.slots, candidates, probabilities, strict=True) if c]
        state = {slot: self.schema.values[slot][candidate - 1] for slot, candidate, _ in filled}
        confidence = {slot: probability for slot, _, probability in filled}
        return Reading(state, confidence, {slot: [(state[slot], confidence[slot])] for slot in state})


_forward = jax.jit(
    lambda graph, params, constants, batch: nnx.merge(graph, params).log_probabilities(batch, constants, NO_DROPOUT),
    static_argnums=0,
)

register_tracker("mean", TrackerSpec(MeanInputs, MeanNetwork, MeanPredictor))
