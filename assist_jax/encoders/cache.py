"""The slot/value cache: the frozen encoder's vector for every slot name and candidate."""

from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy
from flax import nnx

from assist_jax.batching.examples import Arrays, Examples
from assist_jax.batching.packing import Layout, build_batch, pack
from assist_jax.batching.wording import slot_title, value_words
from assist_jax.corpus.dialogue import NONE
from assist_jax.corpus.schema import Schema
from assist_jax.encoders.loading import Encoder, Params, split_bert
from assist_jax.storage import FORMAT_VERSIONS, check_version, digest, reading, replacing

_LAYOUT = Layout(rows=8, tokens=128, turns=32)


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
            draft.write_bytes(safetensors.numpy.save(tensors, metadata))

    @classmethod
    def load(cls, path: Path, advice: str) -> "Cache":
        """Reads what `save` stored. If the file is damaged, the error's message ends with `advice`."""
        with reading(path, advice), safetensors.safe_open(path, "numpy") as file:
            check_version(path, "cache", int(file.metadata()["format_version"]))
            return cls(file.metadata()["key"], *(file.get_tensor(name) for name in ("slots", "values", "rows")))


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
    numbers = {NONE: 0}
    rows = np.full((len(schema.slots), schema.width), -1, np.int32)
    rows[:, 0] = 0
    for (_, value), cell in schema.index.items():
        rows[cell] = numbers.setdefault(value, len(numbers))
    texts = [*map(slot_title, schema.slots), *map(value_words, numbers)]
    vectors = encode_texts(encoder, texts, mean=value_vectors == "whitened")
    if value_vectors == "whitened":
        vectors = whiten(vectors)
    slots, values = np.split(vectors, [len(schema.slots)])
    return Cache(cache_key(encoder, schema, value_vectors), slots, values, rows)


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


def whiten(vectors: np.ndarray) -> np.ndarray:
    """Spreads vectors evenly over the sphere on which a LayerNorm's output starts.

    A frozen BERT puts `17:15` and `17:45` almost on one point, which no distance can tell apart. A little of the
    mean variance is added to each direction, so that those without any (few values, a wide encoder) stay small.
    """
    centred = vectors.astype(np.float64) - vectors.mean(axis=0)
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    white = centred @ (directions / np.sqrt(variances.clip(0) + 0.01 * variances.mean() + 1e-12)) @ directions.T
    scale = np.sqrt(white.shape[1]) / np.linalg.norm(white, axis=1, keepdims=True).clip(1e-12)
    return np.asarray(white * scale, np.float32)
