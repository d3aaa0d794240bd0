"""The public names from which a tracker of your own is built. docs/extending.md explains them."""

from assist_jax.batching.examples import Arrays, Context, Examples, Role, candidate_numbers
from assist_jax.batching.packing import Layout, build_batch
from assist_jax.batching.tokenizer import Tokenizer
from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import Schema
from assist_jax.encoders.bert import Bert, BertShape
from assist_jax.encoders.families import build_encoder
from assist_jax.nn.dropout import NO_DROPOUT, Dropout
from assist_jax.trackers.interface import Inputs, Network, Tokens, TrackerSpec
from assist_jax.trackers.predictor import History, Predictor, Reading
from assist_jax.trackers.turn_by_turn.interface import TurnInputs, TurnNetwork
from assist_jax.trackers.turn_by_turn.predictor import TurnPredictor

__all__ = [
    "NO_DROPOUT",
    "Arrays",
    "Bert",
    "BertShape",
    "Context",
    "Dropout",
    "Examples",
    "History",
    "Inputs",
    "Layout",
    "ModelConfig",
    "Network",
    "Predictor",
    "Reading",
    "Role",
    "Schema",
    "Tokenizer",
    "Tokens",
    "TrackerSpec",
    "TurnInputs",
    "TurnNetwork",
    "TurnPredictor",
    "build_batch",
    "build_encoder",
    "candidate_numbers",
]
