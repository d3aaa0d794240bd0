"""The rollout: each turn sees the tracker's own previous prediction, and many dialogues advance together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching.examples import Arrays, Context
from assist_jax.batching.packing import Layout, gather, pack
from assist_jax.console import log, progress_bar
from assist_jax.corpus.dialogue import Dialogue, State, Turn, count_turns
from assist_jax.devices import Devices
from assist_jax.models.encoders import Params
from assist_jax.models.interface import Inputs
from assist_jax.models.model import Architecture, Model

Tokens = list[list[Any]]
"""For each dialogue, the tokens of each turn."""

_DIALOGUES_AT_ONCE = 4096
_TOKENS_A_DEVICE = {"cpu": 2048}
_TOKENS_AN_ACCELERATOR = 32768


def tokenize(inputs: Inputs, dialogues: Sequence[Dialogue]) -> Tokens:
    """Tokenises all turns in one call."""
    flat = iter(inputs.tokenize([turn for dialogue in dialogues for turn in dialogue.turns]))
    return [list(islice(flat, len(dialogue.turns))) for dialogue in dialogues]


@lru_cache(maxsize=8)
def predict_step(architecture: Architecture, dtype: Any) -> Callable[[Params, Arrays, Arrays], Arrays]:
    """The jitted forward pass."""
    graph, _ = architecture.split(dtype)

    @jax.jit
    def predict(params: Params, constants: Arrays, batch: Arrays) -> Arrays:
        # Accelerators round float32 products by default, and would then predict differently from a CPU.
        with jax.default_matmul_precision("highest" if dtype == jnp.float32 else "default"):
            outputs: Arrays = nnx.merge(graph, params).predict(batch, constants)
        return outputs

    return predict


class Predictor:
    """A model on its devices. It runs two shapes of batch: a full one, and a small one for what is left over."""

    def __init__(self, model: Model, devices: Devices, precision: str = "float32") -> None:
        self.inputs, self._devices = model.inputs, devices
        self.params = devices.replicate(model.params)
        self._constants = devices.replicate(model.constants)
        self._step = predict_step(model.architecture, devices.dtype(precision))
        self._window = model.architecture.config.max_length
        # Many inputs fill over half of a short window, and two of those would not share a row of its length.
        tokens = self._window if self._window > 256 else 8 * math.ceil(1.25 * self._window / 8)
        rows = max(1, _TOKENS_A_DEVICE.get(devices.platform, _TOKENS_AN_ACCELERATOR) // tokens)
        self._full = Layout(rows * devices.count, tokens, max(4, tokens // 32))
        self._small = replace(self._full, rows=max(1, rows // 16) * devices.count)
        self.real_tokens = self.computed_tokens = 0

    def advance(self, contexts: Sequence[Context]) -> tuple[list[tuple[State, dict[str, float]]], int]:
        """The next state and its probabilities for each context, and how many of the inputs had to be cut."""
        examples = self.inputs.examples(contexts)
        plan = pack(examples.lengths, self._full)
        pending, start = [], 0
        while start < len(plan):
            layout = self._full if len(plan) - start > self._full.rows // 2 else self._small
            rows = plan[start : start + layout.rows]
            batch = self._devices.shard(gather(examples, rows, layout))
            pending.append(self._step(self.params, self._constants, batch))
            start += layout.rows
        self.real_tokens += int(examples.lengths.sum())
        self.computed_tokens += start * self._full.tokens
        order = np.argsort(plan[plan >= 0])
        outputs = jax.tree.map(
            lambda *parts: np.concatenate(parts)[: len(plan)][plan >= 0][order], *jax.device_get(pending)
        )
        previous = [context.previous for context in contexts]
        return self.inputs.decode(outputs | {"contexts": contexts}, previous), examples.cut

    def rollout(self, dialogues: Sequence[Dialogue], tokens: Tokens | None = None, title: str = "") -> list[Dialogue]:
        """The dialogues with predicted states. Their labels, if any, are never read. A title shows a progress bar."""
        tokens = tokenize(self.inputs, dialogues) if tokens is None else tokens
        tracked: list[list[tuple[State, dict[str, float]]]] = [[] for _ in dialogues]
        cut = 0
        with progress_bar(title, count_turns(dialogues)) as bar:
            for first in range(0, len(dialogues), _DIALOGUES_AT_ONCE):
                group = range(len(dialogues))[first : first + _DIALOGUES_AT_ONCE]
                # Dialogues end together rather than start together: that mixes short first turns in among long
                # late ones, which packs far better.
                for left in range(max(len(tokens[d]) for d in group), 0, -1):
                    wave = [d for d in group if len(tokens[d]) >= left]
                    contexts = [
                        Context(tokens[d], len(tracked[d]), tracked[d][-1][0] if tracked[d] else {}) for d in wave
                    ]
                    results, wave_cut = self.advance(contexts)
                    for d, result in zip(wave, results, strict=True):
                        tracked[d].append(result)
                    cut += wave_cut
                    bar.update(len(wave))
        if cut and title:
            warn_of_cuts(cut, self._window)
        return [
            Dialogue(
                dialogue.id,
                tuple(
                    Turn(turn.system, turn.user, state, confidence=confidence)
                    for turn, (state, confidence) in zip(dialogue.turns, results, strict=True)
                ),
            )
            for dialogue, results in zip(dialogues, tracked, strict=True)
        ]


def warn_of_cuts(count: int, window: int) -> None:
    """Says that inputs lost more than history."""
    log.warning(
        f"{count} turn(s) did not fit {window} tokens with their state, even without history, "
        "and lost the turn's first words or the state's last slots"
    )
