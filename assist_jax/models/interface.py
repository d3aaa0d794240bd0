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
from assist_jax.models.bert import BertShape
from assist_jax.models.dropout import Dropout


class Inputs(Protocol):
    """A tracker's host side: from text and states to arrays, and back. States are text, so values may be open."""

    key: str
    """Two objects with one key tokenise alike, and can share the result."""

    def constants(self) -> Arrays:
        """Tables that the network needs beside the cache."""

    def tokenize(self, turns: Sequence[Turn]) -> list[Any]:
        """Each turn's tokens, in whatever form `examples` wants them."""

    def examples(self, contexts: Sequence[Context]) -> Examples:
        """The input of each turn."""

    def targets(self, previous: Sequence[State], states: Sequence[State]) -> np.ndarray:
        """What the network should output to get from each previous state to each state: [turns, ...]."""

    def decode(self, outputs: Arrays, previous: Sequence[State]) -> list[tuple[State, dict[str, float]]]:
        """The next states, and the probability of each of their values."""


class Network(Protocol):
    """A tracker's device side: an NNX module that keeps its BERT under `encoder`."""

    def slot_losses(self, batch: Arrays, constants: Arrays, dropout: Dropout) -> jax.Array:
        """The loss against each kind of label in `batch["targets"]`, from one pass: [rows, turns, labels, slots]."""

    def predict(self, batch: Arrays, constants: Arrays) -> Arrays:
        """What `Inputs.decode` reads, each of shape [rows, turns, ...]."""


class TrackerKind(NamedTuple):
    """A tracker's two halves."""

    inputs: Callable[[Tokenizer, Schema, ModelConfig], Inputs]
    network: Callable[[BertShape, ModelConfig, Any, nnx.Rngs], Network]
