"""The slot/value cache: the frozen encoder's vector for every slot name and candidate."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from flax import nnx

from assist_jax.batching import Arrays, Examples, Layout, build_batch, pack
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import NONE
from assist_jax.encoders.loading import Encoder, Params, split_bert
from assist_jax.storage import FORMAT_VERSIONS, check_version, digest, reading, replacing
from assist_jax.text.wording import described_slot, slot_title, value_words

_LAYOUT = Layout(rows=8, tokens=128, turns=32)
_SERVICE_WEIGHT = 0.5
"""The weight of its service's vector in that of a slot which has a description."""


@dataclass(frozen=True)
class Cache:
    """The frozen vectors of a schema's slots and candidates. `key` is the fingerprint of what they were made from."""

    key: str
    slots: np.ndarray
    """[slots, hidden]"""
    values: np.ndarray
    """[distinct values, hidden]"""
    rows: np.ndarray
    """[slots, candidates]: each candidate's row in `values`, and -1 past a slot's last."""
    whitening: np.ndarray | None = None
    """If the vectors are whitened, what that took: [1 + hidden, hidden], with their mean in row 0."""
    encoder: Arrays = field(default_factory=dict)
    """The frozen encoder's weights by their paths, if they are kept to encode further slots with."""

    def with_encoder(self, params: Params) -> "Cache":
        """Returns a cache that keeps the frozen encoder's weights."""
        return replace(self, encoder={_name(path): np.asarray(x) for path, x in jax.tree.leaves_with_path(params)})

    def encoder_params(self, like: Params) -> Params:
        """Returns the frozen encoder's weights, in the structure of another such encoder's."""
        params: Params = jax.tree.map_with_path(lambda path, _: self.encoder[_name(path)], like)
        return params

    def arrays(self) -> Arrays:
        """Returns the cache as a network reads it.

        `slot_vectors` has shape [slots, hidden], and `value_vectors` has shape [slots, candidates, hidden].
        `is_candidate`, of shape [slots, candidates], is false for the padding after a slot's last candidate.
        """
        return {"slot_vectors": self.slots, "value_vectors": self.values[self.rows], "is_candidate": self.rows >= 0}

    def save(self, path: Path) -> None:
        """Stores the cache as safetensors."""
        metadata = {"format_version": str(FORMAT_VERSIONS["cache"]), "key": self.key}
        with replacing(path) as draft:
            tensors = {"slots": self.slots, "values": self.values, "rows": self.rows}
            tensors |= {name: np.ascontiguousarray(weights) for name, weights in self.encoder.items()}
            tensors |= {} if self.whitening is None else {"whitening": self.whitening}
            draft.write_bytes(safetensors.numpy.save(tensors, metadata))

    @classmethod
    def load(cls, path: Path, advice: str) -> "Cache":
        """Reads what `save` stored. If the file is damaged, the error's message ends with `advice`."""
        with reading(path, advice), safetensors.safe_open(path, "numpy") as file:
            check_version(path, "cache", int(file.metadata()["format_version"]))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (The file is no dict.)
            slots, values, rows = (tensors.pop(name) for name in ("slots", "values", "rows"))
            return cls(file.metadata()["key"], slots, values, rows, tensors.pop("whitening", None), tensors)


def _name(path: tuple[Any, ...]) -> str:
    return "encoder/" + jax.tree_util.keystr(path, simple=True, separator="/")


def cache_key(encoder: Encoder, schema: Schema, value_vectors: str) -> str:
    """Returns a fingerprint that changes whenever the cache must be rebuilt."""
    return digest(encoder.fingerprint, schema.fingerprint, value_vectors)


def build_cache(encoder: Encoder, schema: Schema, value_vectors: str) -> Cache:
    """Encodes each slot name and each distinct value once.

    Args:
        encoder: The pretrained encoder.
        schema: The slots and their candidates.
        value_vectors: A value of `--value_vectors`.
    """
    return _built(encoder, schema, value_vectors, {}, None)


def extended_cache(cache: Cache, old: Schema, encoder: Encoder, schema: Schema, value_vectors: str) -> Cache:
    """Returns the cache of another `schema`, with vectors in the same space as those of `cache`, made for `old`."""
    whitening = cache.whitening
    if whitening is None and value_vectors == "whitened":  # An earlier release did not store it.
        whitening = build_cache(encoder, old, value_vectors).whitening
    known = {value_words(value): cache.values[cache.rows[cell]] for (_, value), cell in old.index.items()}
    return replace(_built(encoder, schema, value_vectors, known, whitening), encoder=cache.encoder)


def _built(encoder: Encoder, schema: Schema, value_vectors: str, known: Arrays, whitening: np.ndarray | None) -> Cache:
    """Encodes what is not among the `known` vectors. Without a `whitening`, it finds its own if it needs one."""
    numbers = {NONE: 0}
    rows = np.full((len(schema.slots), schema.width), -1, np.int32)
    rows[:, 0] = 0
    for (_, value), cell in schema.index.items():
        rows[cell] = numbers.setdefault(value, len(numbers))
    described = {s: described_slot(s, *about[:2]) for s, about in schema.about.items() if about.description}
    titles = [described[slot][0] if slot in described else slot_title(slot) for slot in schema.slots]
    words, services = list(map(value_words, numbers)), sorted({service for _, service in described.values()})
    texts = [text for text in (*titles, *words, *services) if text not in known]
    vectors = encode_texts(encoder, texts, mean=value_vectors == "whitened")
    if value_vectors == "whitened":
        whitening = whitening_of(vectors) if whitening is None else whitening
        vectors = whiten(vectors, whitening)
    known = known | dict(zip(texts, vectors, strict=True))
    slots, values = (np.stack([known[text] for text in own]) for own in (titles, words))
    for number, slot in enumerate(schema.slots):
        if slot in described:
            slots[number] = (slots[number] + _SERVICE_WEIGHT * known[described[slot][1]]) / np.hypot(1, _SERVICE_WEIGHT)
    return Cache(cache_key(encoder, schema, value_vectors), slots, values, rows, whitening)


def encode_texts(encoder: Encoder, texts: list[str], mean: bool) -> np.ndarray:
    """Encodes each text as `[CLS] text [SEP]`, and returns float32 vectors of shape [texts, hidden].

    A text's vector is the mean of its outputs if `mean` is true, and otherwise the output at `[CLS]`.
    """
    tokenizer, longest = encoder.tokenizer, min(_LAYOUT.tokens, encoder.shape.max_position_embeddings)
    ids = [[tokenizer.cls_id, *text[: longest - 2], tokenizer.sep_id] for text in tokenizer.encode(texts)]
    examples = Examples(np.array([len(text) for text in ids]), {"token": np.concatenate(ids)})
    graph, _ = split_bert(encoder.shape)

    @jax.jit
    def pooled(params: Params, batch: Arrays) -> jax.Array:
        hidden = nnx.merge(graph, params)(batch["token"], batch["position"], 0 * batch["token"], batch["segment_ids"])
        own = (batch["segment_ids"][:, None] == jnp.arange(_LAYOUT.turns)[:, None]) & (mean | (batch["position"] == 0))[
            :, None
        ]
        return (own / jnp.maximum(1, own.sum(-1, keepdims=True))) @ hidden

    params, plan = jax.device_put(encoder.params), pack(examples.lengths, _LAYOUT)
    with jax.default_matmul_precision("highest"):
        chunks = [
            pooled(params, build_batch(examples, plan[start:][: _LAYOUT.rows], _LAYOUT))
            for start in range(0, len(plan), _LAYOUT.rows)
        ]
    vectors = np.empty((len(texts), encoder.shape.hidden_size), np.float32)
    vectors[plan[plan >= 0]] = np.concatenate(chunks)[: len(plan)][plan >= 0]
    return vectors


def whitening_of(vectors: np.ndarray) -> np.ndarray:
    """Returns the mean of some vectors in row 0, and below it the matrix that gives them the same variance every way.

    A little of the mean variance is added to each direction, so that those without any (few values, a wide encoder)
    stay small.
    """
    centred = vectors.astype(np.float64) - vectors.mean(axis=0)
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    matrix = (directions / np.sqrt(variances.clip(0) + 0.01 * variances.mean() + 1e-12)) @ directions.T
    return np.vstack([vectors.mean(axis=0), matrix])


def whiten(vectors: np.ndarray, whitening: np.ndarray | None = None) -> np.ndarray:
    """Spreads vectors evenly over the sphere on which a LayerNorm's output starts, by their own `whitening` or another.

    A frozen BERT puts `17:15` and `17:45` almost on one point, which no distance can tell apart.
    """
    whitening = whitening_of(vectors) if whitening is None else whitening
    white = (vectors - whitening[0]) @ whitening[1:]
    scale = np.sqrt(white.shape[1]) / np.linalg.norm(white, axis=1, keepdims=True).clip(1e-12)
    return np.asarray(white * scale, np.float32)
