"""A trained tracker for use from Python."""

import json
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from assist_jax.console import pause
from assist_jax.corpus import jsonl
from assist_jax.corpus.catalogue import Catalogue, CatalogueLike
from assist_jax.corpus.files.records import Malformed, each, part
from assist_jax.dialogue import Dialogue, State, Turn
from assist_jax.errors import UserError, some
from assist_jax.models.confidence import Calibration, calibrated_runners_up
from assist_jax.models.loading import SchemaLike, checked_catalogues, load_model, tokens_of, unknown_services
from assist_jax.models.model import Model
from assist_jax.runtime.devices import Devices, keep_compilations
from assist_jax.storage import FORMAT_VERSIONS, check_version
from assist_jax.trackers.interface import History, Predictor, Ranking, Reading


def value_confidence_of(record: Any) -> dict[str, float]:
    """Reads the `value_confidence` of a turn or a saved dialogue, which may have none. A bad one is `Malformed`."""
    given = part(record, "value_confidence", dict, {})
    with suppress(TypeError, ValueError, OverflowError):
        known = {slot: float(probability) for slot, probability in given.items()}
        if all(0 <= probability <= 1 for probability in known.values()):
            return known
    raise Malformed('"value_confidence" must give each slot a number from 0 to 1')


def known_states(turns: Sequence[Turn]) -> list[State | None]:
    """Returns the turns' states up to the last one that is given."""
    known = max((number for number, turn in enumerate(turns, start=1) if turn.state is not None), default=0)
    return [turn.state for turn in turns[:known]]


_TURNS_BETWEEN_PAUSES = 16


class Tracker:
    """Tracks dialogues on one device, in float32. It compiles when it is loaded and never again; threads may share it.

    >>> dialogue = Tracker.load("runs/demo/primary").start()
    >>> dialogue.update(system="", user="i need a hotel in the north")
    {'hotel-area': 'north'}
    """

    def __init__(self, model: Model, catalogue: CatalogueLike | None = None) -> None:
        self._model, self._catalogues = model, checked_catalogues(model, catalogue)
        self._predictor = model.predictor(Devices(jax.local_devices()[:1]), ranked=True)
        self._predictor.warm_up()

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], catalogue: CatalogueLike | None = None, schema: SchemaLike | None = None
    ) -> "Tracker":
        """Opens a model. A trained one needs no corpus and no pretrained encoder.

        Args:
            folder: A model folder on a disk or in a bucket, `OWNER/MODEL` on the Hugging Face hub, or `base:english`,
                which is the base tracker and needs a `schema`.
            catalogue: Values that join the candidates in every dialogue: a dict of lists, a JSON file or a `Catalogue`.
            schema: Further slots, which need not have been trained: a dict, or a JSON file.
        """
        if jax.config.values["jax_compilation_cache_dir"] is None:
            keep_compilations()
        return cls(load_model(folder, schema), catalogue)

    @property
    def slots(self) -> dict[str, tuple[str, ...]]:
        """The candidate values of each slot."""
        return dict(self._model.schema.values)

    @property
    def open_vocabulary(self) -> bool:
        """Whether it can also give values that are no candidates."""
        return self._model.architecture.open_vocabulary

    @property
    def takes_catalogue(self) -> bool:
        """Whether it takes catalogues and new slots, as the read-once tracker does."""
        return self._model.architecture.spec.is_extensible

    @property
    def calibration_error(self) -> float | None:
        """That of `value_confidence` on the held-out fold, in percent. None means that the model is not calibrated."""
        return self._model.calibration.error

    def start(self, catalogue: CatalogueLike | None = None, services: Sequence[str] | None = None) -> "LiveDialogue":
        """Returns a new live dialogue, whose state is empty.

        Args:
            catalogue: Values that join the candidates in this dialogue. To index a large one only once, give the same
                `Catalogue` to every dialogue.
            services: The services or domains that the dialogue is about. A read-once tracker fills only their slots.
        """
        model = self._model
        dialogue = LiveDialogue(self._predictor, model.architecture.config.max_length, model.calibration)
        dialogue._services = None if services is None else (services,) if isinstance(services, str) else tuple(services)
        dialogue._tokenize = partial(tokens_of, model, catalogues=self._with(catalogue))
        self.check([Turn(services=dialogue._services)])
        return dialogue

    def restore(self, saved: str | bytes, catalogue: CatalogueLike | None = None) -> "LiveDialogue":
        """Returns the live dialogue that `LiveDialogue.to_json` saved. A `catalogue` is not saved, so give it again."""
        try:
            record = json.loads(saved)
            turns = each("turn", part(record, "turns", list), jsonl.read_turn)
            rankings = {
                slot: [(v, float(p)) for v, p in pairs] for slot, pairs in part(record, "rankings", dict, {}).items()
            }
            confidence = {slot: float(p) for slot, p in part(record, "confidence", dict, {}).items()}
            known = value_confidence_of(record)
        except (ValueError, TypeError, RecursionError, Malformed) as error:
            raise UserError(f"this is not a saved dialogue ({error}); give what to_json returned") from None
        check_version("the saved dialogue", "dialogue", record.get("format_version"))
        self.check(turns)
        dialogue = self.start(catalogue, jsonl.services_of(record))
        dialogue._turns, dialogue._tokens = turns, dialogue._tokenize(turns)
        state = dict(turns[-1].state or {}) if turns else {}
        known = {slot: known.get(slot, self._model.calibration.usual) for slot in state}
        dialogue._reading = Reading(state, confidence, rankings, value_confidence=known)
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

    def track(self, dialogues: Sequence[Dialogue], catalogue: CatalogueLike | None = None) -> list[Dialogue]:
        """Returns whole dialogues with predicted states. Their labels, if they have any, are not read."""
        catalogues = self._with(catalogue)
        tokens = [tokens_of(self._model, d.turns, catalogues) for d in dialogues] if catalogues else None
        return list(map(self._model.calibration.annotate, self._predictor.rollout(dialogues, tokens)))

    def last_readings(
        self, dialogues: Sequence[Sequence[Turn]], catalogues: Sequence[CatalogueLike | None] = ()
    ) -> list[Reading]:
        """Returns the prediction for the last turn of each dialogue, which is given as a list of turns.

        An earlier turn that has a state is taken as it is, with its `value_confidence`, and the turns after it are
        tracked. `catalogues`, if it is given, has a catalogue or None for each dialogue.
        """
        if not all(dialogues):
            raise UserError("a dialogue has no turns; give it at least one")
        pairs = zip(dialogues, catalogues or [None] * len(dialogues), strict=True)
        histories = [History(self._tokenize(turns, self._with(own)), known_states(turns[:-1])) for turns, own in pairs]
        # A lone dialogue goes by live turns where a tracker has them, since their short steps let other work pass.
        is_live = len(histories) == 1 and type(self._predictor).advance_live is not Predictor.advance_live
        tracked = [self._read_live(histories[0])] if is_live else self._predictor.read(histories, lambda _: pause())
        last = []
        for turns, readings in zip(dialogues, tracked, strict=True):
            before = turns[-len(readings) - 1] if len(readings) < len(turns) else Turn()
            for reading in readings:
                known = self._model.calibration.after(before, reading.state, reading.confidence)
                before = Turn(state=reading.state, value_confidence=known)
            last.append(replace(readings[-1], value_confidence=known))
        return last

    def check(self, turns: Sequence[Turn], catalogue: CatalogueLike | None = None) -> None:
        """Refuses turns or a catalogue that name a slot or a service which this tracker lacks."""
        self._with(catalogue)
        if unknown := unknown_services(self._model, turns):
            raise UserError(f"this tracker has no slot of the service {some(name[:80] for name in unknown)}")
        for number, turn in enumerate(turns):
            named = {*(turn.state or ()), *(turn.value_confidence or ())}
            if unknown := sorted(named - self._model.schema.values.keys()):
                raise UserError(f"turn {number}: this tracker has no slot {some(s[:80] for s in unknown)}")

    def _with(self, catalogue: CatalogueLike | None) -> tuple[Catalogue, ...]:
        return (*checked_catalogues(self._model, catalogue), *self._catalogues)

    def _read_live(self, history: History) -> list[Reading]:
        readings, states = list[Reading](), list(history.states)
        while len(states) < len(history.tokens):
            memory = readings[-1].memory if readings else None
            readings += self._predictor.advance_live([History(history.tokens[: len(states) + 1], states, memory)])
            states = [*states, readings[-1].state]
        return readings

    def _tokenize(self, turns: Sequence[Turn], catalogues: Sequence[Catalogue]) -> list[Any]:
        tokens: list[Any] = []
        for start in range(0, len(turns), _TURNS_BETWEEN_PAUSES):
            pause()
            tokens += tokens_of(self._model, turns[start : start + _TURNS_BETWEEN_PAUSES], catalogues)
        return tokens


class LiveDialogue:
    """One dialogue, tracked a turn at a time. `Tracker.start` and `Tracker.restore` make one.

    Attributes:
        window: The most tokens that the encoder reads at once. A read-once tracker reads a longer turn in pieces, and
            any other cuts it, with a warning.
    """

    def __init__(self, predictor: Predictor, window: int, calibration: Calibration | None = None) -> None:
        self._calibration = calibration or Calibration()
        self._predictor, self.window = predictor, window
        self._turns: list[Turn] = []
        self._tokens: list[Any] = []
        self._reading = Reading({}, {}, {})
        self._lock = threading.Lock()
        self._services: tuple[str, ...] | None = None
        self._tokenize: Callable[[Sequence[Turn]], list[Any]] = predictor.inputs.tokenize

    @property
    def state(self) -> State:
        """The filled slots so far."""
        return dict(self._reading.state)

    @property
    def confidence(self) -> dict[str, float]:
        """The probability of each value in `state` at the last turn, if the state before that turn was right."""
        return dict(self._reading.confidence)

    @property
    def value_confidence(self) -> dict[str, float]:
        """The probability that each value in `state` is right, which stays low for one that was set in doubt."""
        return dict(self._reading.value_confidence)

    @property
    def runners_up(self) -> dict[str, Ranking]:
        """For each slot in doubt, up to three other values, on the scale of `confidence`. None is the empty slot."""
        return self._reading.runners_up

    @property
    def calibrated_runners_up(self) -> dict[str, Ranking]:
        """The `runners_up` of the filled slots, on the scale of `value_confidence`."""
        reading = self._reading
        return calibrated_runners_up(reading.runners_up, reading.confidence, reading.value_confidence)

    def update(self, system: str = "", user: str = "") -> State:
        """Reads what the system said and what the user replied, and returns the state so far."""
        return _update([self], [(system, user)])[0]

    def to_json(self) -> str:
        """Saves the dialogue as a string for `Tracker.restore`. It holds the turns and their states."""
        with self._lock:
            turns, reading = [jsonl.turn_record(turn) for turn in self._turns], self._reading
        head = {"format": "dialogue", "format_version": FORMAT_VERSIONS["dialogue"], "id": "live"}
        head |= {} if self._services is None else {"services": self._services}
        last = {name: getattr(reading, name) for name in ("confidence", "value_confidence", "rankings")}
        return json.dumps(head | {"turns": turns} | last)


def _update(dialogues: Sequence[LiveDialogue], said: Sequence[tuple[str, str]]) -> list[State]:
    turns = [replace(_turn(pair), services=d._services) for d, pair in zip(dialogues, said, strict=True)]
    predictor = dialogues[0]._predictor
    with ExitStack() as held:
        for dialogue in sorted(dialogues, key=id):  # In one order, so that two batches cannot wait for each other.
            held.enter_context(dialogue._lock)
        tokens = [[*d._tokens, *d._tokenize([turn])] for d, turn in zip(dialogues, turns, strict=True)]
        readings = predictor.advance_live(
            [
                History(own, [turn.state or {} for turn in dialogue._turns], dialogue._reading.memory)
                for dialogue, own in zip(dialogues, tokens, strict=True)
            ]
        )
        for dialogue, turn, own, reading in zip(dialogues, turns, tokens, readings, strict=True):
            dialogue._turns.append(replace(turn, state=reading.state))
            before = Turn(state=dialogue._reading.state, value_confidence=dialogue._reading.value_confidence)
            known = dialogue._calibration.after(before, reading.state, reading.confidence)
            dialogue._tokens, dialogue._reading = own, replace(reading, value_confidence=known)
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
