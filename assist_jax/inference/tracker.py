"""A trained tracker for use from Python."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from assist_jax.batching.examples import Context
from assist_jax.corpus.dialogue import Dialogue, State, Turn
from assist_jax.devices import Devices
from assist_jax.errors import UserError
from assist_jax.inference.rollout import Predictor, warn_of_cuts
from assist_jax.models.model import Model


class Tracker:
    """Tracks dialogues on one device, in float32.

    >>> dialogue = Tracker.load("runs/demo/primary").start()
    >>> dialogue.update(system="", user="i need a hotel in the north")
    {'hotel-area': 'north'}
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._predictor = Predictor(model, Devices(jax.local_devices()[:1]))

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Tracker":
        """Opens a model folder. It needs no corpus, no encoder and no network."""
        return cls(Model.load(Path(folder).expanduser()))

    @property
    def slots(self) -> dict[str, tuple[str, ...]]:
        """Each slot, and the values that the tracker can give it."""
        return dict(self._model.schema.values)

    def start(self) -> "LiveDialogue":
        """A new dialogue with an empty state."""
        return LiveDialogue(self._predictor, self._model.architecture.config.max_length)

    def track(self, dialogues: Sequence[Dialogue]) -> list[Dialogue]:
        """Whole dialogues with predicted states, all advanced together."""
        return self._predictor.rollout(dialogues)


class LiveDialogue:
    """One dialogue, tracked a turn at a time."""

    def __init__(self, predictor: Predictor, window: int) -> None:
        self._predictor, self._window = predictor, window
        self._tokens: list[Any] = []
        self._state: State = {}
        self._confidence: dict[str, float] = {}

    @property
    def state(self) -> State:
        """The filled slots so far."""
        return dict(self._state)

    @property
    def confidence(self) -> dict[str, float]:
        """The probability of each value in `state`."""
        return dict(self._confidence)

    def update(self, system: str = "", user: str = "") -> State:
        """Reads what the system said and what the user replied, and returns the state so far."""
        for name, text in (("system", system), ("user", user)):
            if not isinstance(text, str):
                raise UserError(f"{name} must be a string, not {type(text).__name__}; pass '' for silence")
        # Half a surrogate pair, as from an emoji cut in two, is not text that a tokenizer takes.
        system, user = (text.encode(errors="ignore").decode() for text in (system, user))
        tokens = self._tokens + self._predictor.inputs.tokenize([Turn(system, user)])
        [(self._state, self._confidence)], cut = self._predictor.advance(
            [Context(tokens, len(tokens) - 1, self._state)]
        )
        self._tokens = tokens
        if cut:
            warn_of_cuts(cut, self._window)
        return self.state
