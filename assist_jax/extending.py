"""The public names from which a tracker of your own is built. docs/extending.md explains them."""

from assist_jax.batching import Arrays, Context, Examples, Layout, Role, build_batch, candidate_numbers
from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import Schema
from assist_jax.encoders.bert import Bert, BertShape
from assist_jax.encoders.families import build_encoder
from assist_jax.nn.dropout import NO_DROPOUT, Dropout
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.trackers.interface import History, Inputs, Network, Predictor, Reading, Tokens, TrackerSpec
from assist_jax.trackers.paper.turn_by_turn import TurnInputs, TurnNetwork, TurnPredictor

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
