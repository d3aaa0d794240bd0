"""Loads an encoder's weights and tokenizer from the Hugging Face hub or a folder, or makes an untrained one."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import nnx

from assist_jax.encoders.bert import BertShape, check_settings
from assist_jax.encoders.families import FAMILIES, build_encoder, family_of
from assist_jax.encoders.hub import VOCABULARIES, download
from assist_jax.errors import UserError, in_brief
from assist_jax.storage import digest, reading
from assist_jax.text.tokenizer import Tokenizer

Params = dict[Any, Any]
"""A module's weights, as nested dicts of arrays."""

_SCRATCH = re.compile(r"scratch:L-([1-9]\d?)_H-([1-9]\d{0,3})_A-([1-9]\d?)")
_FIRST_LAYERS = re.compile(r"(.+):L-([1-9]\d?)")
_ADVICE = "give --encoder a model with config.json, model.safetensors and a tokenizer"


@dataclass(frozen=True)
class Encoder:
    """An encoder before fine-tuning: its architecture, its weights on the host, and its tokenizer."""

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
            After a model or a folder, an ending such as `:L-3` keeps its first three layers only.
        texts: Returns the texts from which an untrained encoder takes its vocabulary. Others do not call it.
        revision: A commit, tag or branch of a hub model. Without one, the copy that was downloaded earlier is used, or
            else the newest.

    Raises:
        UserError: If the encoder cannot be found, is damaged, or is of no supported family.
    """
    if not name.startswith("scratch:") and (cut := _FIRST_LAYERS.fullmatch(name)):
        return _first_layers(load_encoder(cut[1], texts, revision), int(cut[2]), name)
    untrained, is_folder = name.startswith("scratch:"), bool(name) and Path(name).expanduser().is_dir()
    if revision and (untrained or is_folder):
        raise UserError(f"--encoder={name} is not on the hub, so it has no revisions; leave out --encoder_revision")
    if untrained:
        return _untrained(name, texts)
    folder = Path(name).expanduser() if is_folder else download(name, revision, partial(_read_config, name))
    config, shape = _read_config(name, folder)
    if not any(folder.glob("*.safetensors")):
        raise UserError(
            f"--encoder={name} has no model.safetensors, and weights in other forms, such as pytorch_model.bin, are "
            "not read; load the model and its tokenizer with transformers, store both with save_pretrained(FOLDER), "
            "and give that folder"
        )
    _require(name, folder, *VOCABULARIES, "*.model")
    tokenizer = _read_tokenizer(name, folder, config)
    tensors: dict[str, np.ndarray] = {}
    for file in sorted(folder.glob("*.safetensors")):
        with reading(file, _ADVICE):
            tensors |= safetensors.numpy.load_file(file)
    if max(tokenizer.vocabulary) >= shape.vocab_size:
        raise UserError(f"--encoder={name} has more tokens than embeddings; give the tokenizer that belongs to it")
    commit = "" if is_folder else folder.name  # The hub's cache names each snapshot after its commit.
    return Encoder(shape, params_from_torch(tensors, shape, name), tokenizer, _pooler(tensors, shape), commit)


def params_from_torch(tensors: dict[str, np.ndarray], shape: BertShape, name: str) -> Params:
    """Converts a state dict of transformers, with or without a task head, to float32 weights for our encoder.

    Args:
        tensors: The state dict, as NumPy arrays.
        shape: The architecture that the weights must fit.
        name: What an error message calls the encoder.
    """
    prefix = family_of(shape).prefix
    tensors = {
        re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key.removeprefix(prefix))): tensor
        for key, tensor in tensors.items()
    }

    def convert(path: tuple[Any, ...], wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        key = torch_name((part.key for part in path), shape.family)
        tensor = tensors.get(key)
        if tensor is not None and path[-1].key == "kernel":
            tensor = tensor.T
        if tensor is not None and path[0].key == "positions":
            tensor = tensor[shape.skipped_positions :]
        if tensor is None or tensor.shape != wanted.shape:
            raise UserError(f"--encoder={name}: the weight {key} is missing or does not fit config.json; get it again")
        return np.ascontiguousarray(tensor, np.float32)

    converted: Params = jax.tree.map_with_path(convert, split_bert(shape)[1])
    return converted


def torch_name(path: Iterable[Any], family: str = "bert") -> str:
    """Returns transformers' name for the weight that the keys in `path` lead to in our nested dicts."""
    return ".".join(FAMILIES[family].torch_names.get(key, str(key)) for key in path)


def split_bert(shape: BertShape, dtype: Any = jnp.float32) -> tuple[Any, Params]:
    """Returns an encoder's graph for `nnx.merge` and the shapes of its weights, without allocating them.

    Args:
        shape: The architecture.
        dtype: The type of the activations.
    """
    graph, state = nnx.split(nnx.eval_shape(lambda: build_encoder(shape, dtype, nnx.Rngs(0))))
    return graph, nnx.to_pure_dict(state)


def _first_layers(encoder: Encoder, count: int, name: str) -> Encoder:
    if count > (present := encoder.shape.num_hidden_layers):
        raise UserError(f"--encoder={name} asks for {count} layers, but the model has {present}")
    layers = {number: layer for number, layer in encoder.params["layers"].items() if number < count}
    shape = dataclasses.replace(encoder.shape, num_hidden_layers=count, layer_kinds=encoder.shape.layer_kinds[:count])
    return dataclasses.replace(encoder, shape=shape, params=encoder.params | {"layers": layers})


def _pooler(tensors: dict[str, np.ndarray], shape: BertShape) -> Params | None:
    for prefix in ("pooler.dense.", f"{family_of(shape).prefix}pooler.dense."):
        if f"{prefix}weight" in tensors and f"{prefix}bias" in tensors:
            weights = {"kernel": tensors[f"{prefix}weight"].T, "bias": tensors[f"{prefix}bias"]}
            return {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in weights.items()}
    return None


def _require(name: str, folder: Path, *patterns: str) -> None:
    """Refuses a folder in which no file matches any of the patterns."""
    if not any(any(folder.glob(pattern)) for pattern in patterns):
        raise UserError(f"--encoder={name} has no {patterns[0]}; {_ADVICE}")


def _read_config(name: str, folder: Path) -> tuple[Any, BertShape]:
    """Returns transformers' config and our shape, or refuses an architecture that is not supported."""
    _require(name, folder, "config.json")
    with reading(folder / "config.json", _ADVICE):
        stored = {"model_type": "bert"} | json.loads((folder / "config.json").read_bytes())  # Early BERTs name none.
        check_settings(stored, name, model_type=FAMILIES)
        import transformers  # Slow to import, and neither the demo nor a trained model needs it.

        config = transformers.AutoConfig.for_model(**stored)
        return config, FAMILIES[stored["model_type"]].shape_of(config.to_dict(), name)


def _read_tokenizer(name: str, folder: Path, config: Any) -> Tokenizer:
    import transformers

    settings, whole = (_read_object(folder / file) for file in ("tokenizer_config.json", "tokenizer.json"))
    kind = settings.get("tokenizer_class") or getattr(config, "tokenizer_class", None) or f"{config.model_type}'s"
    unsupported = f"--encoder={name} has a tokenizer that is not supported ({kind}"
    cure = "give a model whose tokenizer transformers can save as a tokenizer.json, with that file"
    load = partial(transformers.AutoTokenizer.from_pretrained, folder, config=config, trust_remote_code=False)
    try:
        source = load()
    except Exception as error:  # A missing library, the model's own code, or files that this class cannot read.
        raise UserError(f"{unsupported}, which fails with {in_brief(error)}); {cure}") from error
    if not hasattr(source, "backend_tokenizer"):
        raise UserError(f"{unsupported}, which the tokenizers library cannot run); {cure}")
    if not (words := source.get_vocab().keys() - set(source.all_special_tokens)):
        raise UserError(f"{unsupported}, which finds no vocabulary among the model's files); {cure}")
    # Unless tokenizer_config.json says otherwise, transformers lowers the case for every BERT.
    if "do_lower_case" not in settings and getattr(source, "do_lower_case", False) and _is_cased(whole, words):
        source = load(do_lower_case=False)
    markers = {key: getattr(source, f"{key}_id") for key in ("cls_token", "sep_token", "unk_token")}
    if missing := [key for key, number in markers.items() if number is None]:
        raise UserError(f"--encoder={name} has a tokenizer with no {missing[0]}; name one in its tokenizer_config.json")
    return Tokenizer.pretrained(source.backend_tokenizer, *markers.values())


def _read_object(path: Path) -> dict[str, Any]:
    with reading(path, _ADVICE):
        return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _is_cased(stored: dict[str, Any], words: Collection[str]) -> bool:
    """Tells whether a BERT keeps capitals: as its tokenizer.json says, or else if many of its words have them."""
    lowers = (stored.get("normalizer") or {}).get("lowercase")
    capitalised = sum(word.isalpha() and word != word.lower() for word in words)
    return capitalised > len(words) / 100 if lowers is None else not lowers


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
