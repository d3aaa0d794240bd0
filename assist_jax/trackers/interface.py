"""What a tracker must provide. Packing, training, checkpoints and the rollout know nothing else about it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from flax import nnx

from assist_jax.batching.examples import Arrays, Context, Examples
from assist_jax.batching.tokenizer import Tokenizer
from assist_jax.config import ModelConfig
from assist_jax.corpus.dialogue import State, Turn
from assist_jax.corpus.schema import Schema
from assist_jax.encoders.bert import BertShape
from assist_jax.nn.dropout import Dropout


class Inputs(Protocol):
    """A tracker's host side: from text and states to arrays, and back. States are text, so values may be open."""

    key: str
    """Two objects with one key tokenise alike, and can share the result."""

    def constants(self) -> Arrays:
        """Tables that the network needs beside the cache. One that holds token ids has a name ending in `_token`."""

    def tokenize(self, turns: Sequence[Turn]) -> list[Any]:
        """Each turn's tokens, in whatever form `examples` wants them."""

    def examples(self, contexts: Sequence[Context]) -> Examples:
        """The input of each turn."""

    def targets(self, previous: Sequence[State], states: Sequence[State]) -> np.ndarray:
        """What the network should output to get from each previous state to each state: [turns, ...]."""

    def decode(self, outputs: Arrays, previous: Sequence[State]) -> list[tuple[State, dict[str, float]]]:
        """The next states, and the probability of each of their values. `outputs["contexts"]` holds the contexts."""


class Network(Protocol):
    """A tracker's device side: an NNX module that keeps its BERT under `encoder`, and BERT's `pooler` if it has one."""

    def slot_losses(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> jax.Array:
        """The loss against each kind of label in `batch["targets"]`, from one pass: [rows, turns, labels, slots]."""

    def predict(self, batch: Arrays, constants: Arrays) -> Arrays:
        """What `Inputs.decode` reads, each of shape [rows, turns, ...]."""


class TrackerKind(NamedTuple):
    """A tracker's two halves, and where it departs from the usual."""

    inputs: Callable[[Tokenizer, Schema, ModelConfig], Inputs]
    network: Callable[[BertShape, ModelConfig, Any, nnx.Rngs], Network]
    length_flag: str = "max_length"
    """The setting that limits its input."""
    new_tokens: int = 0
    """How many ids it uses past the tokenizer's last. Their rows of the word table start afresh."""
    decays_head: bool = True
    """Whether weight decay applies outside the encoder."""
    open_vocabulary: bool = False
    """Whether it can write a value that is no candidate."""
    vary: Callable[[Arrays, ModelConfig, int, np.random.Generator], Arrays] | None = None
    """Changes a training batch on the host, given the epoch."""
