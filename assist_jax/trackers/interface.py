"""What a tracker must provide. Packing, training, checkpoints, auditing and serving know nothing else about it.

The unit is the dialogue. A tracker has three parts, which a `TrackerSpec` ties together:

- its `Inputs` turn whole labelled dialogues into arrays, on the host;
- its `Network` gives the losses for a batch of those arrays, on the devices;
- its `Predictor` (in predictor.py) tracks a batch of dialogues, and advances live ones.

docs/extending.md has a whole example.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import jax
import numpy as np
from flax import nnx

from assist_jax.batching.dialogue_packing import RowPacker
from assist_jax.batching.examples import Arrays, Examples
from assist_jax.batching.packing import Layout
from assist_jax.batching.tokenizer import Tokenizer
from assist_jax.config import ModelConfig
from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.schema import Schema
from assist_jax.encoders.bert import BertShape
from assist_jax.encoders.cache import Cache
from assist_jax.nn.dropout import Dropout

if TYPE_CHECKING:
    from assist_jax.trackers.predictor import Predictor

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
            batch: Packed examples, as `batching.packing.build_batch` describes them.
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


class TrackerSpec(NamedTuple):
    """A kind of tracker: how to build each of its three parts, and where it departs from the usual."""

    inputs: Callable[[Tokenizer, Schema, ModelConfig], Inputs]
    network: Callable[[BertShape, ModelConfig, Any, nnx.Rngs], Network]
    """Its third argument is the number type in which the encoder computes."""
    predictor: type["Predictor"]
    length_flag: str = "max_length"
    """The setting that limits the length of its input."""
    new_tokens: int = 0
    """How many token ids it uses past the tokenizer's last. Their rows of the word table start afresh."""
    decays_head: bool = True
    """Whether weight decay applies outside the encoder."""
    open_vocabulary: bool = False
    """Whether it can always write a value that is no candidate."""
    vary: Callable[[Arrays, ModelConfig, int, np.random.Generator], Arrays] | None = None
    """A function that changes each training batch on the host, given the settings, the epoch and a generator."""
    swap_share: Callable[[ModelConfig], float] = lambda _: 0.0
    """The value of `--swap_share` that it trains with if that flag is unset."""
    packer: Callable[[Examples, int, int | None, int], Packer] = RowPacker
    """It is given the examples, `--batch_size`, `--row_tokens` and `--seed`."""
    cache_arrays: Callable[[Cache], Arrays] = Cache.arrays
    """Lays out the slot/value cache for its network."""
    shares_step: bool = False
    """Whether its packer sizes a step for `Examples.whole_run`, so that a run compiles one step for all its stages."""
    show_labels: Callable[[Any, Tokens, Sequence[Dialogue]], Tokens] | None = None
    """For a corrector: given its inputs, it adds the dialogues' unchecked labels to their tokens."""
    is_extensible: bool = False
    """Whether it takes catalogues and new slots after training. Its model folder then keeps the frozen encoder."""
    fit_schema: Callable[[Any, Sequence[Dialogue], Tokens], Schema] | None = None
    """Given its inputs and the dialogues that a run learns from, it returns the schema with what they tell of it."""
    invent: Callable[[Any, Examples, float, float], Examples] | None = None
    """Given the model, `--swap_share` and `--slot_dropout`, it has names replaced in each batch by any other words.

    The word table is then frozen, so that trained and untrained words stay alike, and a label may be any value.
    """


def tokenize(inputs: Inputs, dialogues: Sequence[Dialogue]) -> Tokens:
    """Tokenises all turns of some dialogues in one call, which is to `tokenize_dialogues` if the inputs have that."""
    if whole := getattr(inputs, "tokenize_dialogues", None):
        return list(whole(dialogues))
    flat = iter(inputs.tokenize([turn for dialogue in dialogues for turn in dialogue.turns]))
    return [list(islice(flat, len(dialogue.turns))) for dialogue in dialogues]
