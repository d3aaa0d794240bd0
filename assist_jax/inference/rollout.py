"""The rollout: each turn sees the tracker's own previous prediction, and many dialogues advance together."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching.examples import Arrays, Context
from assist_jax.batching.packing import Layout, build_batch, pack
from assist_jax.corpus.dialogue import Dialogue, State, Turn, count_turns
from assist_jax.encoders.loading import Params
from assist_jax.nn.kernels import PLAIN, Execution, choose_kernel
from assist_jax.runtime.console import log, progress_bar
from assist_jax.runtime.devices import Devices
from assist_jax.runtime.hosts import gather as all_hosts
from assist_jax.trackers.interface import Inputs
from assist_jax.trackers.model import Architecture, Model

Tokens = list[list[Any]]
"""For each dialogue, the tokens of each turn."""
Tracked = tuple[State, dict[str, float]]
"""A state, and the probability of each of its values."""

_DIALOGUES_AT_ONCE = 4096
_TOKENS_A_DEVICE = {"cpu": 2048}
_TOKENS_AN_ACCELERATOR = 32768


def tokenize(inputs: Inputs, dialogues: Sequence[Dialogue]) -> Tokens:
    """Tokenises all turns in one call."""
    flat = iter(inputs.tokenize([turn for dialogue in dialogues for turn in dialogue.turns]))
    return [list(islice(flat, len(dialogue.turns))) for dialogue in dialogues]


def waves(tokens: Tokens) -> Iterator[list[tuple[int, int]]]:
    """Every (dialogue, turn), in groups that can be tracked together, each turn after the one before it.

    Dialogues end together rather than start together: that mixes short first turns in among long late ones, which packs
    far better.
    """
    for first in range(0, len(tokens), _DIALOGUES_AT_ONCE):
        group = range(len(tokens))[first : first + _DIALOGUES_AT_ONCE]
        for left in range(max(len(tokens[d]) for d in group), 0, -1):
            yield [(d, len(tokens[d]) - left) for d in group if len(tokens[d]) >= left]


@lru_cache(maxsize=8)
def predict_step(
    architecture: Architecture, dtype: Any, execution: Execution = PLAIN, ranked: bool = False
) -> Callable[[Params, Arrays, Arrays], Arrays]:
    """The jitted forward pass. With `ranked` it gives runners-up too, if the tracker has them."""
    graph, _ = architecture.split(dtype, execution)

    @jax.jit
    def predict(params: Params, constants: Arrays, batch: Arrays) -> Arrays:
        network = nnx.merge(graph, params)
        method = network.rank if ranked and hasattr(network, "rank") else network.predict
        # Accelerators round float32 products by default, and would then predict differently from a CPU.
        with jax.default_matmul_precision("highest" if dtype == jnp.float32 else "default"):
            outputs: Arrays = method(batch, constants)
        return outputs

    return predict


class Predictor:
    """A model on its devices. It runs two or three shapes of batch: a full one, and small ones for what is left over.

    Among several hosts, each tracks its share of the dialogues on its own devices, and they exchange the states.
    """

    def __init__(
        self, model: Model, devices: Devices, precision: str = "float32", attention: str = "auto", ranked: bool = False
    ) -> None:
        self.inputs, self._all, self._devices = model.inputs, devices, devices.local()
        self.slots = model.schema.slots
        self.set_params(model.params)
        self._constants = self._devices.replicate(model.constants)
        self._window, count = model.architecture.config.max_length, self._devices.count
        # Many inputs fill over half of a short window, and two of those would not share a row of its length.
        tokens = self._window if self._window > 256 else 8 * math.ceil(1.25 * self._window / 8)
        rows = max(1, _TOKENS_A_DEVICE.get(devices.platform, _TOKENS_AN_ACCELERATOR) // tokens)
        self._full = Layout(rows * count, tokens, max(4, min(8, tokens // 32)))
        self._small = replace(self._full, rows=max(1, rows // 16) * count)
        # On one CPU a long row costs its length, and a wave's last row or a lone turn seldom fills half of it.
        halves = devices.platform == "cpu" and self._small.rows == 1 and tokens > 384
        self._short = replace(self._small, tokens=tokens // 2) if halves else self._small
        dtype = devices.dtype(precision)
        self.kernel = choose_kernel(attention, self._devices, model.architecture.attention(tokens, dtype))
        self._step = predict_step(model.architecture, dtype, Execution(self.kernel), ranked)
        self.real_tokens = self.computed_tokens = self._cut = 0

    def set_params(self, params: Params) -> None:
        """Takes other weights for the same architecture."""
        self.params = self._devices.replicate(params)

    def warm_up(self) -> None:
        """Compiles every shape now."""
        examples = self.inputs.examples([Context(self.inputs.tokenize([Turn()]), 0, {})])
        for layout in {self._full, self._small, self._short}:
            batch = build_batch(examples, pack(examples.lengths, layout), layout)
            jax.block_until_ready(self._step(self.params, self._constants, self._devices.shard(batch)))

    def outputs(self, contexts: Sequence[Context]) -> tuple[Arrays, int]:
        """What the network gives for each context, and how many of the inputs had to be cut."""
        examples = self.inputs.examples(contexts)
        plan = pack(examples.lengths, self._full)
        # On a CPU time follows the rows. An accelerator takes nearly as long for a small batch as for a full one.
        fewest = self._full.rows if self._devices.platform == "cpu" else self._full.rows // 2 + 1
        pending, start = [], 0
        while start < len(plan):
            layout = self._full if len(plan) - start >= fewest else self._small
            rows = plan[start : start + layout.rows]
            if layout is self._small and examples.lengths[rows[rows >= 0]].sum() <= self._short.tokens:
                layout = self._short
            batch = self._devices.shard(build_batch(examples, rows, layout))
            pending.append(self._step(self.params, self._constants, batch))
            start += layout.rows
            self.computed_tokens += layout.rows * layout.tokens
        self.real_tokens += int(examples.lengths.sum())
        order = np.argsort(plan[plan >= 0])
        outputs = jax.tree.map(
            lambda *parts: np.concatenate(parts)[: len(plan)][plan >= 0][order], *jax.device_get(pending)
        )
        return outputs | {"contexts": contexts}, examples.cut

    def advance(self, contexts: Sequence[Context]) -> tuple[list[Tracked], int]:
        """The next state and its probabilities for each context, and how many of the inputs had to be cut."""
        outputs, cut = self.outputs(contexts)
        return self.inputs.decode(outputs, [context.previous for context in contexts]), cut

    def track(self, tokens: Tokens, done: Callable[[int], Any] = int) -> list[list[Tracked]]:
        """Each dialogue's states. `done` is told of turns as they are finished."""
        host, hosts = self._all.host, self._all.hosts
        own = tokens[host::hosts]
        tracked: list[list[Tracked]] = [[] for _ in own]
        for wave in waves(own):
            results, cut = self.advance([Context(own[d], turn, tracked[d][-1][0] if turn else {}) for d, turn in wave])
            for (d, _), result in zip(wave, results, strict=True):
                tracked[d].append(result)
            self._cut += cut
            done(len(wave) * hosts)
        shares = all_hosts(tracked) if hosts > 1 else [tracked]
        return [shares[number % hosts][number // hosts] for number in range(len(tokens))]

    def rollout(self, dialogues: Sequence[Dialogue], tokens: Tokens | None = None, title: str = "") -> list[Dialogue]:
        """The dialogues with predicted states. Their labels, if any, are never read. A title shows a progress bar."""
        self._cut = 0
        with progress_bar(title, count_turns(dialogues)) as bar:
            tracked = self.track(tokenize(self.inputs, dialogues) if tokens is None else tokens, bar.update)
        if title:
            self.warn_of_cuts()
        return [with_states(dialogue, turns) for dialogue, turns in zip(dialogues, tracked, strict=True)]

    def warn_of_cuts(self) -> None:
        """Says how many of this host's inputs have lost more than history, if any."""
        if self._cut:
            warn_of_cuts(self._cut, self._window)


def with_states(dialogue: Dialogue, tracked: Sequence[Tracked]) -> Dialogue:
    """The dialogue's texts with these states."""
    pairs = zip(dialogue.turns, tracked, strict=True)
    return Dialogue(dialogue.id, tuple(Turn(t.system, t.user, state, confidence=sure) for t, (state, sure) in pairs))


def warn_of_cuts(count: int, window: int) -> None:
    """Says that inputs lost more than history."""
    log.warning(
        f"{count} turn(s) did not fit {window} tokens with their state, even without history, "
        "and lost the turn's first words or the state's last slots"
    )
