"""Loads a BERT's weights and tokenizer from the Hugging Face hub or a folder, or makes an untrained one."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx

from assist_jax.batching.tokenizer import Tokenizer
from assist_jax.encoders.bert import ACTIVATIONS, Bert, BertShape
from assist_jax.errors import UserError
from assist_jax.storage import digest, reading

Params = dict[Any, Any]
"""A module's weights, as nested dicts of arrays."""

_SCRATCH = re.compile(r"scratch:L-([1-9]\d?)_H-([1-9]\d{0,3})_A-([1-9]\d?)")
_HUB_FILES = ["config.json", "model*.safetensors", "vocab.txt", "*token*.json", "sentencepiece*.model"]
_TORCH_NAMES = {
    "words": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "segments": "embeddings.token_type_embeddings",
    "norm": "embeddings.LayerNorm",
    "layers": "encoder.layer",
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
    "embedding": "weight",
    "kernel": "weight",
    "scale": "weight",
}


@dataclass(frozen=True)
class Encoder:
    """A BERT before fine-tuning: its architecture, its weights on the host, and its tokenizer."""

    shape: BertShape
    params: Params
    tokenizer: Tokenizer
    pooler: Params | None = None
    """The layer that makes BERT's pooled output, if the weights include it."""
    revision: str = ""
    """The commit of the hub repository that the files came from. It is empty for a folder or an untrained encoder."""

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the architecture, the weights and the tokenizer.

        It ignores the name and the revision. So a folder whose files changed counts as another encoder, and a hub
        commit that changed none of them does not.
        """
        weights = hashlib.sha256()
        for leaf in jax.tree.leaves(self.params):
            weights.update(np.ascontiguousarray(leaf).data)
        return digest(self.shape.described(), weights.hexdigest(), self.tokenizer.fingerprint)

    def with_new_tokens(self, count: int, seed: int) -> "Encoder":
        """Returns a copy whose word table has random rows for ids that the tokenizer does not use.

        Args:
            count: How many ids are needed after the tokenizer's last.
            seed: The seed of the new rows.
        """
        table, first = self.params["words"]["embedding"], self.tokenizer.first_free_id
        fresh = np.random.default_rng(seed).normal(0, table.std(), (count, table.shape[1])).astype(np.float32)
        table = np.concatenate([table[:first], fresh, table[first + count :]])
        shape = dataclasses.replace(self.shape, vocab_size=len(table))
        return dataclasses.replace(self, shape=shape, params=self.params | {"words": {"embedding": table}})


def load_encoder(name: str, texts: Callable[[], Iterable[str]] = tuple, revision: str = "") -> Encoder:
    """Loads the encoder that `--encoder=name` stands for.

    Args:
        name: A model on the Hugging Face hub, a folder, or a size such as `scratch:L-2_H-64_A-2` for untrained weights.
        texts: Returns the texts from which an untrained encoder takes its vocabulary. Others do not call it.
        revision: A commit, tag or branch of a hub model. Without one, the copy that was downloaded earlier is used, or
            else the newest.

    Raises:
        UserError: If the encoder cannot be found, is damaged, or is not a plain BERT.
    """
    untrained, is_folder = name.startswith("scratch:"), bool(name) and Path(name).expanduser().is_dir()
    if revision and (untrained or is_folder):
        raise UserError(f"--encoder={name} is not on the hub, so it has no revisions; leave out --encoder_revision")
    if untrained:
        return _untrained(name, texts)
    folder = Path(name).expanduser() if is_folder else _download(name, revision)
    advice = "give --encoder a BERT with config.json, model.safetensors and a vocabulary"
    for needed in (("config.json",), ("*.safetensors",), ("tokenizer.json", "vocab.txt", "*.model")):
        if not any(any(folder.glob(pattern)) for pattern in needed):
            raise UserError(f"--encoder={name} has no {needed[0]}; {advice}")
    import transformers  # Slow to import, and neither the demo nor a trained model needs it.

    with reading(folder, advice):
        stored, _ = transformers.BertConfig.get_config_dict(folder)
        shape = _shape(name, stored, transformers.BertConfig().to_dict())
        loader: Any = transformers.AutoTokenizer if "model_type" in stored else transformers.BertTokenizer
        source = loader.from_pretrained(folder)
        tokenizer = Tokenizer(source.backend_tokenizer, source.cls_token_id, source.sep_token_id, source.unk_token_id)
        tensors: dict[str, np.ndarray] = {}
        for file in sorted(folder.glob("*.safetensors")):
            tensors |= safetensors.numpy.load_file(file)
    if max(tokenizer.vocabulary) >= shape.vocab_size:
        raise UserError(f"--encoder={name} has more tokens than embeddings; give the tokenizer that belongs to it")
    commit = "" if is_folder else folder.name  # The hub's cache names each snapshot after its commit.
    return Encoder(shape, params_from_torch(tensors, shape, name), tokenizer, _pooler(tensors), commit)


def params_from_torch(tensors: dict[str, np.ndarray], shape: BertShape, name: str) -> Params:
    """Converts a state dict of transformers' BERT, with or without a task head, to float32 weights for `Bert`.

    Args:
        tensors: The state dict, as NumPy arrays.
        shape: The architecture that the weights must fit.
        name: What an error message calls the encoder.
    """
    tensors = {
        re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key.removeprefix("bert."))): tensor
        for key, tensor in tensors.items()
    }

    def convert(path: tuple[Any, ...], wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        key = torch_name(part.key for part in path)
        tensor = tensors.get(key)
        if tensor is not None and path[-1].key == "kernel":
            tensor = tensor.T
        if tensor is None or tensor.shape != wanted.shape:
            raise UserError(f"--encoder={name}: the weight {key} is missing or does not fit config.json; get it again")
        return np.ascontiguousarray(tensor, np.float32)

    converted: Params = jax.tree.map_with_path(convert, split_bert(shape)[1])
    return converted


def torch_name(path: Iterable[Any]) -> str:
    """Returns transformers' name for the weight that the keys in `path` lead to in our nested dicts."""
    return ".".join(_TORCH_NAMES.get(key, str(key)) for key in path)


def split_bert(shape: BertShape, dtype: Any = jnp.float32) -> tuple[Any, Params]:
    """Returns BERT's graph for `nnx.merge` and the shapes of its weights, without allocating them.

    Args:
        shape: The architecture.
        dtype: The type of the activations.
    """
    graph, state = nnx.split(nnx.eval_shape(lambda: Bert(shape, dtype, nnx.Rngs(0))))
    return graph, nnx.to_pure_dict(state)


def _pooler(tensors: dict[str, np.ndarray]) -> Params | None:
    for prefix in ("pooler.dense.", "bert.pooler.dense."):
        if f"{prefix}weight" in tensors and f"{prefix}bias" in tensors:
            weights = {"kernel": tensors[f"{prefix}weight"].T, "bias": tensors[f"{prefix}bias"]}
            return {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in weights.items()}
    return None


def _shape(name: str, stored: dict[str, Any], defaults: dict[str, Any]) -> BertShape:
    config = defaults | stored
    shape = BertShape(**{field.name: config[field.name] for field in dataclasses.fields(BertShape)})
    supported = {
        "model_type": config["model_type"] == "bert",
        "hidden_act": shape.hidden_act in ACTIVATIONS,
        "position_embedding_type": config.get("position_embedding_type") in (None, "absolute"),
        "is_decoder": not config.get("is_decoder"),
    }
    for key, fine in supported.items():
        if not fine:
            raise UserError(f"--encoder={name} has {key} {config[key]!r}; use a plain BERT, such as bert-base-uncased")
    return shape


def _download(name: str, revision: str) -> Path:
    """Returns the folder in the hub's cache that holds the model, and downloads it if it is not there."""
    from huggingface_hub import snapshot_download

    # A model that was downloaded before is used as it is: no network, and no change under a running study.
    for local in (True, False):
        try:
            folder = Path(
                snapshot_download(name, revision=revision or None, allow_patterns=_HUB_FILES, local_files_only=local)
            )
        except Exception as error:  # The hub's client raises its own errors and those of its HTTP library.
            if local:
                continue
            pinned = f" at --encoder_revision={revision}" if revision else ""
            raise UserError(
                f"--encoder={name} is not a folder and could not be downloaded{pinned} ({type(error).__name__}); "
                f"check the name{', the revision' if revision else ''} and the network, or give a folder"
            ) from error
        if not local or all(any(folder.glob(files)) for files in ("config.json", "*.safetensors", "[tv]o[kc]*")):
            break
    return folder


def _untrained(name: str, texts: Callable[[], Iterable[str]]) -> Encoder:
    match = _SCRATCH.fullmatch(name)
    if match is None or int(match[2]) % int(match[3]):
        raise UserError(
            f"--encoder={name} is not a size; write scratch:L-2_H-64_A-2 for layers, a width, and heads that divide it"
        )
    layers, width, heads = map(int, match.groups())
    tokenizer = Tokenizer.from_texts(texts())
    shape = BertShape(len(tokenizer.vocabulary), width, layers, heads, 4 * width)
    # Like a pretrained encoder, it is the same for every seed. BERT's 0.02 suits width 768, and is scaled from there.
    rng, spread = np.random.default_rng(0), np.float32(0.02 * (768 / width) ** 0.5)

    def draw(path: tuple[Any, ...], wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        if path[-1].key in ("bias", "scale"):
            return np.full(wanted.shape, path[-1].key == "scale", np.float32)
        return spread * rng.standard_normal(wanted.shape, np.float32)

    return Encoder(shape, jax.tree.map_with_path(draw, split_bert(shape)[1]), tokenizer)
