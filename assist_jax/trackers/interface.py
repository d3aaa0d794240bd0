"""What a tracker must provide. Packing, training, checkpoints, auditing and serving know nothing else about it.

The unit is the dialogue. A tracker has three parts, which a `TrackerSpec` ties together:

- its `Inputs` turn whole labelled dialogues into arrays, on the host;
- its `Network` gives the losses for a batch of those arrays, on the devices;
- its `Predictor` tracks a batch of dialogues, and advances live ones.

docs/extending.md has a whole example.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from flax import nnx

from assist_jax.batching import Arrays, Examples, Layout, RowPacker
from assist_jax.config import ModelConfig
from assist_jax.console import log, progress_bar
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import Dialogue, State, Turn, count_turns
from assist_jax.encoders.bert import BertShape
from assist_jax.encoders.cache import Cache
from assist_jax.encoders.loading import Params
from assist_jax.nn.dropout import Dropout
from assist_jax.nn.kernels import Case, Execution
from assist_jax.runtime.devices import Devices
from assist_jax.runtime.hosts import gather
from assist_jax.text.tokenizer import Tokenizer

Tokens = list[list[Any]]
"""For each dialogue, the tokens of each turn, in the form that the tracker's `Inputs.tokenize` gives them."""


class Inputs(Protocol):
    """A tracker's host side, which turns text and labels into arrays."""

    key: str
    """Two objects with the same key tokenise alike, so that the stages of a run can share the result."""

    def constants(self) -> Arrays:
        """Returns the tables that the network needs beside the cache. Those of token ids have names ending `_token`."""

    def tokenize(self, turns: Sequence[Turn]) -> list[Any]:
        """Returns each turn's tokens, in any form. It is given turns of many dialogues, or one turn of a live one."""

    def training_examples(
        self, tokens: Tokens, labels: Sequence[Sequence[Dialogue]], shown: Sequence[Dialogue]
    ) -> Examples:
        """Returns one example for each turn of some dialogues, in order.

        Args:
            tokens: The dialogues' tokens.
            labels: The dialogues under each kind of label: the noisy ones first, and then the pseudo labels.
            shown: The dialogues whose states the network may be shown as the previous ones.

        Returns:
            Examples with `token` and `role` for each token. To have each dialogue's turns side by side in one row of
            a batch, set their `dialogue_turns`.
        """


class Network(Protocol):
    """A tracker's device side: an NNX module that keeps its encoder under `encoder`.

    If it has a `pooler`, that starts from the pretrained encoder's pooling layer.
    """

    def slot_losses(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> jax.Array:
        """Returns the loss against each kind of label, with shape [rows, turns, labels, slots].

        Args:
            batch: Packed examples, as `batching.build_batch` describes them.
            constants: The arrays of the slot/value cache, and those of `Inputs.constants`.
            dropout: The source of this step's dropout masks.
        """


class Packer(Protocol):
    """Lays a training set out in rows. Most tracker kinds can use `RowPacker`."""

    layout: Layout
    """The shape of a step, which must not depend on the devices."""

    def plan(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """Returns an array with an entry for each row of an epoch. Their number must not depend on `rng`."""

    def turns(self, plan: np.ndarray) -> int:
        """Returns how many turns some entries of a plan hold."""

    def build(self, plan: np.ndarray, layout: Layout) -> Arrays:
        """Builds the batch of some entries of a plan. Each array has `layout.rows` rows, some perhaps empty."""


class ArchitectureLike(Protocol):
    """What a tracker's own code may ask of a `models.model.Architecture`."""

    @property
    def config(self) -> ModelConfig:
        """The tracker's settings."""

    @property
    def spec(self) -> "TrackerSpec":
        """The tracker's parts."""

    def split(self, dtype: Any = ..., execution: Execution = ...) -> tuple[Any, Params]:
        """Returns the network's graph, and the shapes of its weights."""

    def attention(self, tokens: int, dtype: Any, dropout: float | None = None) -> Case:
        """Describes the attention that the encoder needs."""

    def __hash__(self) -> int: ...


class ModelLike(Protocol):
    """What a tracker's own code may ask of a `models.model.Model`."""

    @property
    def architecture(self) -> ArchitectureLike:
        """All that decides its compiled programs."""

    @property
    def params(self) -> Params:
        """Its weights."""

    @property
    def schema(self) -> Schema:
        """Its slots and their candidates."""

    @property
    def tokenizer(self) -> Tokenizer:
        """Its encoder's tokenizer."""

    @property
    def inputs(self) -> Inputs:
        """Its host side."""

    @property
    def constants(self) -> Arrays:
        """The arrays that its network reads and training leaves alone."""


class Copying(NamedTuple):
    """How a tracker is taught to copy any words. Its word table is frozen, and a pseudo label may be any value."""

    fit_schema: Callable[[Any, Sequence[Dialogue], Tokens], Schema]
    """Given its inputs and the dialogues that a run learns from, it returns the schema with what they tell of it."""
    invent: Callable[[ModelLike, Examples, float, float], Examples]
    """Given `--swap_share` and `--slot_dropout` too, it returns examples whose names change in each batch."""


class Quirks(NamedTuple):
    """Where one of the paper's trackers departs from the others."""

    length_flag: str = "max_length"
    """The setting that limits the length of its input."""
    new_tokens: int = 0
    """How many token ids it uses past the tokenizer's last. Their rows of the word table start afresh."""
    decays_head: bool = True
    """Whether weight decay applies outside the encoder."""


class TrackerSpec(NamedTuple):
    """A kind of tracker: how to build each of its three parts, and where it departs from the usual."""

    inputs: Callable[[Tokenizer, Schema, ModelConfig], Inputs]
    network: Callable[[BertShape, ModelConfig, Any, nnx.Rngs], Network]
    """Its third argument is the number type in which the encoder computes."""
    predictor: type["Predictor"]

    packer: Callable[[Examples, int, int | None, int], Packer] = RowPacker
    """It is given the examples, `--batch_size`, `--row_tokens` and `--seed`."""
    cache_arrays: Callable[[Cache], Arrays] = Cache.arrays
    """Lays out the slot/value cache for its network."""
    shares_step: bool = False
    """Whether its packer sizes a step for `Examples.whole_run`, so that a run compiles one step for all its stages."""
    vary: Callable[[Arrays, ModelConfig, int, np.random.Generator], Arrays] | None = None
    """A function that changes each training batch on the host, given the settings, the epoch and a generator."""

    open_vocabulary: bool = False
    """Whether it can always write a value that is no candidate."""
    is_extensible: bool = False
    """Whether it takes catalogues and new slots after training. Its model folder then keeps the frozen encoder."""
    swap_share: Callable[[ModelConfig], float] = lambda _: 0.0
    """The value of `--swap_share` that it trains with if that flag is unset."""
    copying: Copying | None = None
    show_labels: Callable[[Any, Tokens, Sequence[Dialogue]], Tokens] | None = None
    """For a corrector: given its inputs, it adds the dialogues' unchecked labels to their tokens."""
    quirks: Quirks = Quirks()


def tokenize(inputs: Inputs, dialogues: Sequence[Dialogue]) -> Tokens:
    """Tokenises all turns of some dialogues in one call, which is to `tokenize_dialogues` if the inputs have that."""
    if whole := getattr(inputs, "tokenize_dialogues", None):
        return list(whole(dialogues))
    flat = iter(inputs.tokenize([turn for dialogue in dialogues for turn in dialogue.turns]))
    return [list(islice(flat, len(dialogue.turns))) for dialogue in dialogues]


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
        model: ModelLike,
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
