"""Tracks dialogues with a folder that `assist-jax export` wrote. It needs only onnxruntime and tokenizers."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from assist_jax.text.multiwoz_text import normalise_text
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.trackers.paper.mention_finder import MentionFinder

Memory = dict[str, np.ndarray]
"""All that a dialogue carries from one turn to the next. Its size does not grow."""


class Reading(NamedTuple):
    """What the tracker predicts for one turn."""

    state: dict[str, str]
    """The filled slots."""
    confidence: dict[str, float]
    """The probability of each value in `state`, given the state before it."""
    rankings: dict[str, list[tuple[str | None, float]]]
    """Every slot's likeliest values with their probabilities, the best first. None is the empty slot."""
    is_cut: bool
    """Whether the turn was too long for the encoder, and lost its first words."""
    memory: Memory
    """What to pass with the dialogue's next turn."""


class OnnxTracker:
    """An exported tracker. It keeps nothing between calls, so one serves any number of dialogues.

    Args:
        folder: The exported folder.
        **options: Further arguments of `onnxruntime.InferenceSession`, such as `providers` or `sess_options`.
    """

    def __init__(self, folder: str | os.PathLike[str], **options: Any) -> None:
        folder = Path(folder)
        self._settings = settings = json.loads((folder / "export.json").read_bytes())
        if settings["format_version"] != 1:
            raise ValueError(f"{folder} has format version {settings['format_version']}; use the code that is in it")
        self.slots: dict[str, list[str]] = settings["slots"]
        self._tokenizer = Tokenizer.from_json((folder / "tokenizer.json").read_text(encoding="utf-8"))
        self._mentions = MentionFinder(self._tokenizer, settings["mentions"])
        self._session = onnxruntime.InferenceSession(str(folder / "model.onnx"), **options)
        with np.load(folder / "empty_memory.npz") as arrays:
            self._empty: Memory = dict(arrays)

    def step(self, system: str, user: str, memory: Memory | None = None) -> Reading:
        """Tracks one turn: what the system said, which may be empty, and the user's reply. A first has no `memory`."""
        tokens, is_cut = self._tokens(system, user)
        wanted = ["candidates", "probabilities", *(f"next_{name}" for name in self._empty)]
        numbers, shares, *carried = self._session.run(wanted, tokens | (memory or self._empty))
        rankings = {
            slot: [(values[n - 1] if n else None, p) for n, p in zip(*ranked, strict=True) if n <= len(values)]
            for (slot, values), *ranked in zip(self.slots.items(), numbers.tolist(), shares.tolist(), strict=True)
        }
        state = {slot: value for slot, ((value, _), *_) in rankings.items() if value is not None}
        confidence = {slot: rankings[slot][0][1] for slot in state}
        return Reading(state, confidence, rankings, is_cut, dict(zip(self._empty, carried, strict=True)))

    def _tokens(self, *texts: str) -> tuple[dict[str, np.ndarray], bool]:
        """Returns the graph's inputs for `[CLS] system [SEP] user [SEP]`, and whether they had to be cut."""
        encoded = self._tokenizer.encode([normalise_text(t) if self._settings["multiwoz_text"] else t for t in texts])
        system, user = (list(zip(ids, self._mentions.find(ids), strict=True)) for ids in encoded)
        lost = max(0, len(system) + len(user) + 3 - self._settings["max_length"])
        cls, sep = [(self._tokenizer.cls_id, 0)], [(self._tokenizer.sep_id, 0)]
        parts = cls, system[lost:], sep, user[max(0, lost - len(system)) :], sep
        rows = [(*pair, role) for part, role in zip(parts, self._settings["roles"], strict=True) for pair in part]
        return dict(zip(("token", "mention", "role"), np.array(rows, np.int32).T, strict=True)), lost > 0
