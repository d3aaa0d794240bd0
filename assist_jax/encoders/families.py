"""The families of encoder by name. A new one is one file, and a line here."""

from collections.abc import Callable
from typing import Any, NamedTuple

from flax import nnx

from assist_jax.encoders import bert, distilbert, modernbert, mpnet, roberta
from assist_jax.encoders.bert import Bert, BertShape
from assist_jax.errors import UserError


class Family(NamedTuple):
    """How to build a family's network, and how to read its checkpoints."""

    network: type[Bert]
    shape_of: Callable[[dict[str, Any], str], BertShape]
    """It is given the config with transformers' defaults filled in, and the encoder's name for error messages."""
    torch_names: dict[str, str]
    """transformers' name for each key of our weights that it calls otherwise."""
    prefix: str
    """What those names begin with in a checkpoint that has a task head."""


_ROBERTA = Family(Bert, roberta.shape_of, bert.TORCH_NAMES, "roberta.")
FAMILIES = {
    "bert": Family(Bert, bert.shape_of, bert.TORCH_NAMES, "bert."),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "distilbert": Family(Bert, distilbert.shape_of, distilbert.TORCH_NAMES, "distilbert."),
    "mpnet": Family(mpnet.MpNet, mpnet.shape_of, mpnet.TORCH_NAMES, "mpnet."),
    "modernbert": Family(modernbert.ModernBert, modernbert.shape_of, modernbert.TORCH_NAMES, "model."),
}
"""The keys are the values of `model_type` in config.json."""


def family_of(shape: BertShape) -> Family:
    """Returns the family of an architecture, or refuses one that a later release stored."""
    if shape.family not in FAMILIES:
        raise UserError(f"the model has a {shape.family} encoder, which this release lacks; upgrade assist-jax")
    return FAMILIES[shape.family]


def build_encoder(shape: BertShape, dtype: Any, rngs: nnx.Rngs) -> Bert:
    """Builds the encoder of any family. It takes the arguments of `Bert`, and the result is called as `Bert` is."""
    return family_of(shape).network(shape, dtype, rngs)
