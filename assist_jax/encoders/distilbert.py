"""DistilBERT, which is `Bert` without token types, under other names."""

from typing import Any

from assist_jax.encoders import bert

TORCH_NAMES = bert.TORCH_NAMES | {
    "layers": "transformer.layer",
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "attention_out": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "expand": "ffn.lin1",
    "contract": "ffn.lin2",
    "output_norm": "output_layer_norm",
}


def shape_of(config: dict[str, Any], name: str) -> bert.BertShape:
    """Reads the architecture from the complete config of the encoder called `name`."""
    bert.check_settings(config, name, activation=bert.ACTIVATIONS)
    return bert.BertShape(
        vocab_size=config["vocab_size"],
        hidden_size=config["dim"],
        num_hidden_layers=config["n_layers"],
        num_attention_heads=config["n_heads"],
        intermediate_size=config["hidden_dim"],
        max_position_embeddings=config["max_position_embeddings"],
        type_vocab_size=0,
        hidden_act=config["activation"],
        family="distilbert",
    )
