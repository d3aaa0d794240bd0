"""A trained tracker on its devices. A kind of tracker supplies `read`, and every way of tracking is built on that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from assist_jax.corpus.dialogue import Dialogue, State, Turn, count_turns
from assist_jax.encoders.loading import Params
from assist_jax.runtime.console import log, progress_bar
from assist_jax.runtime.devices import Devices
from assist_jax.runtime.hosts import gather
from assist_jax.trackers.interface import Tokens, tokenize

if TYPE_CHECKING:
    from assist_jax.trackers.model import Model

UNLIKELY = 1e-3
"""A runner-up with less than this probability is not listed."""

Ranking = list[tuple[str | None, float]]
"""A slot's likeliest values with their probabilities, the best first. None is the empty slot."""
Tracked = tuple[State, dict[str, float]]
"""A state, and the probability of each of its values."""


@dataclass(frozen=True)
class Reading:
    """What a tracker predicts for one turn."""

    state: State
    confidence: dict[str, float]
    """The probability of each value in `state`."""
    rankings: dict[str, Ranking]
    """The likeliest values of each slot that is filled, or might be. Only a `ranked` predictor needs to give them."""
    memory: Any = field(default=None, compare=False, repr=False)
    """Whatever the tracker wants back with the next turn of a live dialogue."""
    value_confidence: dict[str, float] = field(default_factory=dict)
    """The probability that each value is right, whenever it was set. `Tracker` adds it to a predictor's reading."""

    @property
    def runners_up(self) -> dict[str, Ranking]:
        """The values that came after the best one, for the slots that have any."""
        return {slot: ranking[1:] for slot, ranking in self.rankings.items() if ranking[1:]}


class History(NamedTuple):
    """A dialogue so far. The turns after the last known state are the ones to track."""

    tokens: Sequence[Any]
    """The tokens of every turn."""
    states: Sequence[State | None] = ()
    """The states after its first turns. The last of them is always known, but an earlier one may be None."""
    memory: Any = None
    """The `memory` of the reading that gave the last state. It is None if the state came from elsewhere."""


class Predictor(ABC):
    """A model on its devices, ready to track.

    Among several hosts, each one tracks its share of the dialogues on its own devices, and they exchange the states.

    Args:
        model: The model.
        devices: The devices of all hosts.
        precision: A value of `--precision`.
        attention: A value of `--attention`.
        ranked: Whether readings must hold the `rankings` of the values.

    Attributes:
        devices: This host's devices.
        dtype: The number type in which the encoder should compute.
        params: The weights, on the devices.
        constants: The arrays that the network reads beside its weights, on the devices.
        real_tokens: The tokens of text that have been read so far, if the tracker counts them.
        computed_tokens: The same with the padding.
        cut_turns: The turns that were too long for the encoder, and lost some of their own text.
    """

    def __init__(
        self,
        model: "Model",
        devices: Devices,
        precision: str = "float32",
        attention: str = "auto",
        ranked: bool = False,
    ) -> None:
        self.architecture, self.schema, self.slots = model.architecture, model.schema, model.schema.slots
        self.inputs: Any = model.inputs
        self.devices, self._all_devices = devices.local(), devices
        self.dtype, self.attention, self.ranked = devices.dtype(precision), attention, ranked
        self.set_params(model.params)
        self.constants = self.devices.replicate(model.constants)
        self.real_tokens = self.computed_tokens = self.cut_turns = 0

    @abstractmethod
    def read(self, histories: Sequence[History], done: Callable[[int], Any] = int) -> list[list[Reading]]:
        """Tracks a batch of dialogues. A reading must not depend on a later turn, nor on the other dialogues.

        Args:
            histories: The dialogues, of which some may have no turn left to track.
            done: A function to call with the number of turns whenever some are finished.

        Returns:
            For each dialogue, a reading of every turn after its known states.
        """

    def advance_live(self, histories: Sequence[History]) -> list[Reading]:
        """Tracks the one new turn of each of some live dialogues.

        A tracker overrides this to use the `memory` of its last reading, instead of reading the earlier turns again.
        """
        return [readings[-1] for readings in self.read(histories)]

    def read_guided(self, tokens: Tokens, states: Sequence[Sequence[State]]) -> list[list[Reading]]:
        """Returns a reading of every turn of some dialogues, each given the labelled `states` before it.

        A tracker overrides this if it can do better than to read each turn's history again.
        """
        pairs = zip(tokens, states, strict=True)
        found = iter(self.read([History(turns[: t + 1], own[:t]) for turns, own in pairs for t in range(len(turns))]))
        return [[next(found)[0] for _ in turns] for turns in tokens]

    def warm_up(self) -> None:
        """Compiles what a live dialogue will need, so that its first turn does not have to wait."""
        self.advance_live([History(self.inputs.tokenize([Turn()]))])

    def set_params(self, params: Params) -> None:
        """Takes other weights for the same architecture."""
        self.params = self.devices.replicate(params)

    def track(self, tokens: Tokens, done: Callable[[int], Any] = int) -> list[list[Tracked]]:
        """Returns the states of whole dialogues that have been tokenised. `done` is as in `read`."""
        host, hosts = self._all_devices.host, self._all_devices.hosts
        readings = self.read([History(turns) for turns in tokens[host::hosts]], lambda turns: done(turns * hosts))
        own = [[(reading.state, reading.confidence) for reading in dialogue] for dialogue in readings]
        shares = gather(own) if hosts > 1 else [own]
        return [shares[number % hosts][number // hosts] for number in range(len(tokens))]

    def rollout(self, dialogues: Sequence[Dialogue], tokens: Tokens | None = None, title: str = "") -> list[Dialogue]:
        """Returns the dialogues with predicted states. Their labels, if they have any, are never read.

        Args:
            dialogues: The dialogues.
            tokens: Their tokens, if the caller has them already.
            title: The title of a progress bar. Without one, nothing is shown.
        """
        self.cut_turns = 0
        with progress_bar(title, count_turns(dialogues)) as bar:
            tracked = self.track(tokenize(self.inputs, dialogues) if tokens is None else tokens, bar.update)
        if title:
            self.warn_of_cuts()
        return [with_states(dialogue, turns) for dialogue, turns in zip(dialogues, tracked, strict=True)]

    def warn_of_cuts(self) -> None:
        """Says how many of this host's turns were cut, if any were."""
        if self.cut_turns:
            warn_of_cuts(self.cut_turns, self.architecture.config.max_length)


def with_states(dialogue: Dialogue, tracked: Sequence[Tracked]) -> Dialogue:
    """Returns the dialogue's texts with these states and probabilities in place of its labels."""
    pairs = zip(dialogue.turns, tracked, strict=True)
    turns = (Turn(t.system, t.user, state, confidence=sure, services=t.services) for t, (state, sure) in pairs)
    return Dialogue(dialogue.id, tuple(turns))


def warn_of_cuts(count: int, window: int) -> None:
    """Says that `count` turns lost more than their history to fit `window` tokens."""
    log.warning(
        f"{count} turn(s) did not fit {window} tokens with their state, even without history, "
        "and lost the turn's first words or the state's last slots"
    )
