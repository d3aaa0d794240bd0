"""What the paper's trackers share: a turn is read with the previous state, and many dialogues advance together."""

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching import Arrays, Context, Examples, Layout, Role, build_batch, pack, unpack
from assist_jax.config import ModelConfig
from assist_jax.dialogue import Dialogue, State, Turn
from assist_jax.encoders.loading import Params
from assist_jax.nn.kernels import PLAIN, Execution, choose_kernel
from assist_jax.nn.precision import matmul_precision
from assist_jax.runtime.devices import Devices
from assist_jax.text.multiwoz_text import normalise_text
from assist_jax.trackers import interface
from assist_jax.trackers.interface import (
    ArchitectureLike,
    History,
    ModelLike,
    Ranking,
    Reading,
    Tokens,
    Tracked,
    warn_of_cuts,
)


class TurnInputs(interface.Inputs, Protocol):
    """The host side of a tracker whose input holds the previous state. States are text, so values may be open."""

    def examples(self, contexts: Sequence[Context]) -> Examples:
        """Returns the input of each turn."""

    def targets(self, previous: Sequence[State], states: Sequence[State]) -> np.ndarray:
        """Returns what the network should output to get from each previous state to each state, as [turns, ...]."""

    def decode(self, outputs: Arrays, previous: Sequence[State]) -> list[Tracked]:
        """Returns the next states, and the probability of each of their values.

        Args:
            outputs: What the network's `predict` gave, with shapes [turns, ...], and the turns' `contexts`.
            previous: The state before each turn.
        """

    def rankings(self, outputs: Arrays, decoded: Sequence[Tracked]) -> list[dict[str, Ranking]]:
        """Returns each turn's likeliest values from what `rank` gave. By default, a value has no runners-up."""
        return [{slot: [(value, confidence[slot])] for slot, value in state.items()} for state, confidence in decoded]

    def with_targets(self, examples: Examples, previous: Sequence[State], labels: Sequence[list[State]]) -> Examples:
        """Adds `targets`, of shape [turns, labels, ...], given every turn's state under each kind of label."""
        return examples.with_turn_fields(targets=np.stack([self.targets(previous, states) for states in labels], 1))

    def training_examples(
        self, tokens: Tokens, labels: Sequence[Sequence[Dialogue]], shown: Sequence[Dialogue]
    ) -> Examples:
        """Returns one example for each turn. The turns are independent, so packing may put them anywhere."""
        contexts = [
            Context(turns, index, previous)
            for dialogue, turns in zip(shown, tokens, strict=True)
            for index, previous in enumerate([{}, *dialogue.states][:-1])
        ]
        states = [[state for dialogue in kind for state in dialogue.states] for kind in labels]
        return self.with_targets(self.examples(contexts), [context.previous for context in contexts], states)


class TurnNetwork(interface.Network, Protocol):
    """The device side of a tracker that predicts each turn from an input of its own."""

    def predict(self, batch: Arrays, constants: Arrays) -> Arrays:
        """Returns the arrays that `TurnInputs.decode` reads, each of shape [rows, turns, ...]."""

    def rank(self, batch: Arrays, constants: Arrays) -> Arrays:
        """Returns what `predict` does, and whatever `TurnInputs.rankings` needs for the runners-up."""


def spoken_turns(turns: Sequence[Turn], config: ModelConfig) -> Sequence[Turn]:
    """Returns the turns with the text that a tracker reads, which `--multiwoz_text` normalises."""
    if not config.multiwoz_text:
        return turns
    return [Turn(normalise_text(turn.system), normalise_text(turn.user)) for turn in turns]


_DIALOGUES_AT_ONCE = 4096
_TOKENS_A_DEVICE = {"cpu": 2048}
_TOKENS_AN_ACCELERATOR = 32768


def waves(tokens: Sequence[Sized]) -> Iterator[list[tuple[int, int]]]:
    """Yields every (dialogue, turn) in groups that can be tracked together, each turn after the one before it.

    The dialogues end together rather than start together. That mixes short first turns in among long late ones, which
    packs far better.
    """
    for first in range(0, len(tokens), _DIALOGUES_AT_ONCE):
        group = range(len(tokens))[first : first + _DIALOGUES_AT_ONCE]
        for left in range(max(len(tokens[d]) for d in group), 0, -1):
            yield [(d, len(tokens[d]) - left) for d in group if len(tokens[d]) >= left]


@lru_cache(maxsize=8)
def predict_step(
    architecture: ArchitectureLike, dtype: Any, execution: Execution = PLAIN, ranked: bool = False
) -> Callable[[Params, Arrays, Arrays], Arrays]:
    """Returns the jitted forward pass, which takes the weights, the constants and a batch.

    With `ranked` it calls the network's `rank` instead of its `predict`.
    """
    graph, _ = architecture.split(dtype, execution)

    @jax.jit
    def predict(params: Params, constants: Arrays, batch: Arrays) -> Arrays:
        network: TurnNetwork = nnx.merge(graph, params)
        with matmul_precision(dtype):
            return (network.rank if ranked else network.predict)(batch, constants)

    return predict


class TurnPredictor(interface.Predictor):
    """Tracks a turn at a time, and returns to the host between turns to write each state into the next input.

    It compiles two or three shapes of batch: a full one, and small ones for the rows that are left over.
    """

    inputs: TurnInputs

    def __init__(
        self,
        model: ModelLike,
        devices: Devices,
        precision: str = "float32",
        attention: str = "auto",
        ranked: bool = False,
    ) -> None:
        super().__init__(model, devices, precision, attention, ranked)
        window, count = model.architecture.config.max_length, self.devices.count
        # Many inputs fill over half of a short window, and two of those would not share a row of its length.
        tokens = window if window > 256 else 8 * math.ceil(1.25 * window / 8)
        rows = max(1, _TOKENS_A_DEVICE.get(devices.platform, _TOKENS_AN_ACCELERATOR) // tokens)
        self._full = Layout(rows * count, tokens, max(4, min(8, tokens // 32)))
        self._small = replace(self._full, rows=max(1, rows // 16) * count)
        # On one CPU a long row costs its length, and a wave's last row or a lone turn seldom fills half of it.
        halves = devices.platform == "cpu" and self._small.rows == 1 and tokens > 384
        self._short = replace(self._small, tokens=tokens // 2) if halves else self._small
        self.kernel = choose_kernel(attention, self.devices, model.architecture.attention(tokens, self.dtype))
        self._step = predict_step(model.architecture, self.dtype, Execution(self.kernel), ranked)

    def read(self, histories: Sequence[History], done: Callable[[int], Any] = int) -> list[list[Reading]]:
        """Tracks a batch of dialogues in waves, each of which holds one turn of many dialogues."""
        readings: list[list[Reading]] = [[] for _ in histories]
        for wave in waves([range(len(history.states), len(history.tokens)) for history in histories]):
            results, cut = self.read_turns([_next_context(histories[d], readings[d]) for d, _ in wave])
            for (d, _), reading in zip(wave, results, strict=True):
                readings[d].append(reading)
            self.cut_turns += cut
            done(len(wave))
        return readings

    def advance_live(self, histories: Sequence[History]) -> list[Reading]:
        """Tracks the one new turn of each dialogue, and warns at once if any had to be cut."""
        readings, cut = self.read_turns([_next_context(history, []) for history in histories])
        if cut:
            warn_of_cuts(cut, self.architecture.config.max_length)
        return readings

    def warm_up(self) -> None:
        """Compiles every shape of batch now."""
        examples = self.inputs.examples([Context(self.inputs.tokenize([Turn()]), 0, {})])
        for layout in {self._full, self._small, self._short}:
            batch = build_batch(examples, pack(examples.lengths, layout), layout)
            jax.block_until_ready(self._step(self.params, self.constants, self.devices.shard(batch)))

    def read_turns(self, contexts: Sequence[Context]) -> tuple[list[Reading], int]:
        """Returns a reading of each of some independent turns, and how many of their inputs had to be cut."""
        outputs, cut = self.outputs(contexts)
        decoded = self.inputs.decode(outputs, [context.previous for context in contexts])
        rankings = self.inputs.rankings(outputs, decoded) if self.ranked else [{} for _ in decoded]
        return [Reading(*tracked, ranking) for tracked, ranking in zip(decoded, rankings, strict=True)], cut

    def outputs(self, contexts: Sequence[Context]) -> tuple[Arrays, int]:
        """Returns the network's outputs for each turn, as [turns, ...], and how many of the inputs had to be cut."""
        examples = self.inputs.examples(contexts)
        plan = pack(examples.lengths, self._full)
        # On a CPU time follows the rows. An accelerator takes nearly as long for a small batch as for a full one.
        fewest = self._full.rows if self.devices.platform == "cpu" else self._full.rows // 2 + 1
        pending, start = [], 0
        while start < len(plan):
            layout = self._full if len(plan) - start >= fewest else self._small
            rows = plan[start : start + layout.rows]
            if layout is self._small and examples.lengths[rows[rows >= 0]].sum() <= self._short.tokens:
                layout = self._short
            batch = self.devices.shard(build_batch(examples, rows, layout))
            pending.append(self._step(self.params, self.constants, batch))
            start += layout.rows
            self.computed_tokens += layout.rows * layout.tokens
        self.real_tokens += int(examples.lengths.sum())
        outputs = jax.tree.map(lambda *parts: unpack(parts, plan), *jax.device_get(pending))
        return outputs | {"contexts": contexts}, examples.cut


def _next_context(history: History, readings: Sequence[Reading]) -> Context:
    """Returns the first turn of a dialogue that has neither a known state nor one of these readings."""
    previous = readings[-1].state if readings else history.states[-1] if history.states else None
    return Context(history.tokens, len(history.states) + len(readings), previous or {})


def tag_layers(wanted: bool, width: int, rngs: nnx.Rngs) -> tuple[nnx.Linear | None, nnx.Linear | None]:
    """Creates the layer for roles and the layer for slots. They start at zero, so a pretrained encoder is unchanged.

    Args:
        wanted: The value of `--token_tags`. If it is false, both layers are None.
        width: The encoder's hidden size.
        rngs: Flax's random streams.
    """
    layer = partial(nnx.Linear, kernel_init=nnx.initializers.zeros, use_bias=False, rngs=rngs)
    return (layer(len(Role), width), layer(width, width)) if wanted else (None, None)


def token_tags(
    role_tags: nnx.Linear | None, slot_tags: nnx.Linear | None, batch: Arrays, constants: Arrays
) -> jax.Array | None:
    """Returns what is added to each token's embedding, [rows, tokens, hidden], or None if there are no layers.

    Args:
        role_tags: The first result of `tag_layers`.
        slot_tags: Its second result.
        batch: Packed turns, as `build_batch` returns them.
        constants: The arrays of `Model.constants`, such as the slots' and the candidates' vectors.
    """
    if role_tags is None or slot_tags is None:
        return None
    slots, mentioned = constants["slot_vectors"], constants["mention_table"][batch["mention"]]
    tags: jax.Array = role_tags(jax.nn.one_hot(batch["role"], len(Role)))
    return tags + (mentioned > 0).astype(jnp.float32) @ slot_tags(slots / slots.shape[-1])
