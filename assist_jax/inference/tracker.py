"""A trained tracker for use from Python."""

import json
import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import jax

from assist_jax.batching.examples import Context
from assist_jax.corpus import jsonl
from assist_jax.corpus.dialogue import Dialogue, State, Turn
from assist_jax.corpus.records import Malformed, each, part
from assist_jax.errors import UserError, some
from assist_jax.inference.readings import Ranking, Reading, read
from assist_jax.inference.rollout import Predictor, tokenize, warn_of_cuts, with_states
from assist_jax.runtime.devices import Devices
from assist_jax.storage import FORMAT_VERSIONS, check_version
from assist_jax.storage.buckets import local_model
from assist_jax.trackers.model import Model


class Tracker:
    """Tracks dialogues on one device, in float32. It compiles when it is loaded and never again; threads may share it.

    >>> dialogue = Tracker.load("runs/demo/primary").start()
    >>> dialogue.update(system="", user="i need a hotel in the north")
    {'hotel-area': 'north'}
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._predictor = Predictor(model, Devices(jax.local_devices()[:1]), ranked=True)
        self._predictor.warm_up()

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Tracker":
        """Opens a model folder. It needs no corpus, no encoder and no network."""
        with local_model(os.fspath(folder)) as local:
            return cls(Model.load(local))

    @property
    def slots(self) -> dict[str, tuple[str, ...]]:
        """Each slot, and its candidates."""
        return dict(self._model.schema.values)

    @property
    def open_vocabulary(self) -> bool:
        """Whether it can also give values that are no candidates."""
        return self._model.architecture.open_vocabulary

    def start(self) -> "LiveDialogue":
        """A new dialogue with an empty state."""
        return LiveDialogue(self._predictor, self._model.architecture.config.max_length)

    def restore(self, saved: str | bytes) -> "LiveDialogue":
        """The dialogue that `LiveDialogue.to_json` saved, in this process or another."""
        try:
            record = json.loads(saved)
            turns = each("turn", part(record, "turns", list), jsonl.read_turn)
            rankings = {
                slot: [(v, float(p)) for v, p in pairs] for slot, pairs in part(record, "rankings", dict, {}).items()
            }
            confidence = {slot: float(p) for slot, p in part(record, "confidence", dict, {}).items()}
        except (ValueError, TypeError, RecursionError, Malformed) as error:
            raise UserError(f"this is not a saved dialogue ({error}); give what to_json returned") from None
        check_version("the saved dialogue", "dialogue", record.get("format_version"))
        self.check(turns)
        dialogue = self.start()
        dialogue._turns, dialogue._tokens = turns, self._predictor.inputs.tokenize(turns)
        dialogue._reading = Reading(dict(turns[-1].state or {}) if turns else {}, confidence, rankings)
        return dialogue

    def update(self, dialogues: Sequence["LiveDialogue"], turns: Sequence[tuple[str, str]]) -> list[State]:
        """`LiveDialogue.update` for many dialogues in one batch. Each turn is a pair of (system, user) texts."""
        if len(dialogues) != len(turns) or len(set(map(id, dialogues))) != len(dialogues):
            raise UserError("give each dialogue once, and one (system, user) pair for each")
        if any(dialogue._predictor is not self._predictor for dialogue in dialogues):
            raise UserError("a dialogue was started by another tracker; move it with restore(dialogue.to_json())")
        return _update(dialogues, turns) if dialogues else []

    def track(self, dialogues: Sequence[Dialogue]) -> list[Dialogue]:
        """Whole dialogues with predicted states, all advanced together."""
        tracked = self._predictor.track(tokenize(self._predictor.inputs, dialogues))
        return [with_states(dialogue, turns) for dialogue, turns in zip(dialogues, tracked, strict=True)]

    def last_readings(self, dialogues: Sequence[Sequence[Turn]]) -> list[Reading]:
        """Each dialogue's last turn. An earlier turn that has a state is taken as it is; the others are tracked."""
        if not all(dialogues):
            raise UserError("a dialogue has no turns; give it at least one")
        at = [
            max((n + 1 for n, turn in enumerate(turns[:-1]) if turn.state is not None), default=0)
            for turns in dialogues
        ]
        readings = [
            Reading(turns[n - 1].state or {} if n else {}, {}, {}) for turns, n in zip(dialogues, at, strict=True)
        ]
        tokens = tokenize(self._predictor.inputs, [Dialogue("", tuple(turns)) for turns in dialogues])
        while wave := [d for d, turns in enumerate(dialogues) if at[d] < len(turns)]:
            contexts = [Context(tokens[d], at[d], readings[d].state) for d in wave]
            for d, reading in zip(wave, read(self._predictor, contexts)[0], strict=True):
                readings[d], at[d] = reading, at[d] + 1
        return readings

    def check(self, turns: Sequence[Turn]) -> None:
        """Refuses states that name a slot which this tracker lacks."""
        for number, turn in enumerate(turns):
            if unknown := sorted((turn.state or {}).keys() - self._model.schema.values.keys()):
                raise UserError(f"turn {number}: this tracker has no slot {some(s[:80] for s in unknown)}")


class LiveDialogue:
    """One dialogue, tracked a turn at a time."""

    def __init__(self, predictor: Predictor, window: int) -> None:
        self._predictor, self._window = predictor, window
        self._turns: list[Turn] = []
        self._tokens: list[Any] = []
        self._reading = Reading({}, {}, {})
        self._lock = threading.Lock()

    @property
    def state(self) -> State:
        """The filled slots so far."""
        return dict(self._reading.state)

    @property
    def confidence(self) -> dict[str, float]:
        """The probability of each value in `state`."""
        return dict(self._reading.confidence)

    @property
    def runners_up(self) -> dict[str, Ranking]:
        """For each slot in doubt, up to three other values with their probabilities. None is the empty slot."""
        return self._reading.runners_up

    def update(self, system: str = "", user: str = "") -> State:
        """Reads what the system said and what the user replied, and returns the state so far."""
        return _update([self], [(system, user)])[0]

    def to_json(self) -> str:
        """All that `Tracker.restore` needs: a dialogue in the file format, with the last turn's probabilities."""
        with self._lock:
            turns, reading = [jsonl.turn_record(turn) for turn in self._turns], self._reading
        head = {"format": "dialogue", "format_version": FORMAT_VERSIONS["dialogue"], "id": "live"}
        return json.dumps(head | {"turns": turns, "confidence": reading.confidence, "rankings": reading.rankings})


def _update(dialogues: Sequence[LiveDialogue], said: Sequence[tuple[str, str]]) -> list[State]:
    turns, predictor = [_turn(pair) for pair in said], dialogues[0]._predictor
    with ExitStack() as held:
        for dialogue in sorted(dialogues, key=id):  # In one order, so that two batches cannot wait for each other.
            held.enter_context(dialogue._lock)
        tokens = [[*d._tokens, new] for d, new in zip(dialogues, predictor.inputs.tokenize(turns), strict=True)]
        contexts = [Context(own, len(own) - 1, d.state) for d, own in zip(dialogues, tokens, strict=True)]
        readings, cut = read(predictor, contexts)
        for dialogue, turn, own, reading in zip(dialogues, turns, tokens, readings, strict=True):
            dialogue._turns.append(replace(turn, state=reading.state))
            dialogue._tokens, dialogue._reading = own, reading
    if cut:
        warn_of_cuts(cut, dialogues[0]._window)
    return [dict(reading.state) for reading in readings]


def _turn(pair: tuple[str, str]) -> Turn:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise UserError("a turn must be a pair of (system, user) texts")
    for name, text in zip(("system", "user"), pair, strict=True):
        if not isinstance(text, str):
            raise UserError(f"{name} must be a string, not {type(text).__name__}; pass '' for silence")
    # Half a surrogate pair, as from an emoji cut in two, is not text that a tokenizer takes.
    system, user = (text.encode(errors="ignore").decode() for text in pair)
    return Turn(system, user)
