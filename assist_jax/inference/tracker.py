"""A trained tracker for use from Python."""

import json
import os
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import jax

from assist_jax.corpus import jsonl
from assist_jax.corpus.dialogue import Dialogue, State, Turn
from assist_jax.corpus.records import Malformed, each, part
from assist_jax.errors import UserError, some
from assist_jax.inference.loading import load_model
from assist_jax.runtime.devices import Devices
from assist_jax.storage import FORMAT_VERSIONS, check_version
from assist_jax.trackers.interface import tokenize
from assist_jax.trackers.model import Model
from assist_jax.trackers.predictor import History, Predictor, Ranking, Reading


class Tracker:
    """Tracks dialogues on one device, in float32. It compiles when it is loaded and never again; threads may share it.

    >>> dialogue = Tracker.load("runs/demo/primary").start()
    >>> dialogue.update(system="", user="i need a hotel in the north")
    {'hotel-area': 'north'}
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._predictor = model.predictor(Devices(jax.local_devices()[:1]), ranked=True)
        self._predictor.warm_up()

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Tracker":
        """Opens a model folder on a disk or in a bucket. It needs no corpus and no pretrained encoder."""
        return cls(load_model(folder))

    @property
    def slots(self) -> dict[str, tuple[str, ...]]:
        """The candidate values of each slot."""
        return dict(self._model.schema.values)

    @property
    def open_vocabulary(self) -> bool:
        """Whether it can also give values that are no candidates."""
        return self._model.architecture.open_vocabulary

    def start(self) -> "LiveDialogue":
        """Returns a new live dialogue, whose state is empty."""
        return LiveDialogue(self._predictor, self._model.architecture.config.max_length)

    def restore(self, saved: str | bytes) -> "LiveDialogue":
        """Returns the live dialogue that `LiveDialogue.to_json` saved, in this process or in another."""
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
        """Advances many live dialogues by one turn each, in one batch, and returns their states.

        Args:
            dialogues: Dialogues that this tracker started or restored.
            turns: For each of them, what the system said and what the user replied.
        """
        if len(dialogues) != len(turns) or len(set(map(id, dialogues))) != len(dialogues):
            raise UserError("give each dialogue once, and one (system, user) pair for each")
        if any(dialogue._predictor is not self._predictor for dialogue in dialogues):
            raise UserError("a dialogue was started by another tracker; move it with restore(dialogue.to_json())")
        return _update(dialogues, turns) if dialogues else []

    def track(self, dialogues: Sequence[Dialogue]) -> list[Dialogue]:
        """Returns whole dialogues with predicted states. Their labels, if they have any, are not read."""
        return self._predictor.rollout(dialogues)

    def last_readings(self, dialogues: Sequence[Sequence[Turn]]) -> list[Reading]:
        """Returns the prediction for the last turn of each dialogue, which is given as a list of turns.

        An earlier turn that has a state is taken as it is, and the turns after it are tracked.
        """
        if not all(dialogues):
            raise UserError("a dialogue has no turns; give it at least one")
        tokens = tokenize(self._predictor.inputs, [Dialogue("", tuple(turns)) for turns in dialogues])
        histories = [History(own, _known_states(turns[:-1])) for own, turns in zip(tokens, dialogues, strict=True)]
        return [readings[-1] for readings in self._predictor.read(histories)]

    def check(self, turns: Sequence[Turn]) -> None:
        """Refuses states that name a slot which this tracker lacks."""
        for number, turn in enumerate(turns):
            if unknown := sorted((turn.state or {}).keys() - self._model.schema.values.keys()):
                raise UserError(f"turn {number}: this tracker has no slot {some(s[:80] for s in unknown)}")


class LiveDialogue:
    """One dialogue, tracked a turn at a time. `Tracker.start` and `Tracker.restore` make one.

    Attributes:
        window: The most tokens that the tracker reads at a turn. A longer turn is cut, with a warning.
    """

    def __init__(self, predictor: Predictor, window: int) -> None:
        self._predictor, self.window = predictor, window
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
        """Saves the dialogue as a string for `Tracker.restore`. It holds the turns and their states."""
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
        readings = predictor.advance_live(
            [
                History(own, [turn.state or {} for turn in dialogue._turns], dialogue._reading.memory)
                for dialogue, own in zip(dialogues, tokens, strict=True)
            ]
        )
        for dialogue, turn, own, reading in zip(dialogues, turns, tokens, readings, strict=True):
            dialogue._turns.append(replace(turn, state=reading.state))
            dialogue._tokens, dialogue._reading = own, reading
    return [dict(reading.state) for reading in readings]


def _known_states(turns: Sequence[Turn]) -> list[State | None]:
    """Returns the turns' states up to the last one that is given."""
    known = max((number for number, turn in enumerate(turns, start=1) if turn.state is not None), default=0)
    return [turn.state for turn in turns[:known]]


def _turn(pair: tuple[str, str]) -> Turn:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise UserError("a turn must be a pair of (system, user) texts")
    for name, text in zip(("system", "user"), pair, strict=True):
        if not isinstance(text, str):
            raise UserError(f"{name} must be a string, not {type(text).__name__}; pass '' for silence")
    # Half a surrogate pair, as from an emoji cut in two, is not text that a tokenizer takes.
    system, user = (text.encode(errors="ignore").decode() for text in pair)
    return Turn(system, user)
