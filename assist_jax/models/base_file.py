"""The file that holds a base tracker: only what its training changed, and nothing of the corpus that it learned.

The encoder's word table comes from the hub. On first use the two are put together as an ordinary model folder without
slots, in the user's cache.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from filelock import FileLock

from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import Schema
from assist_jax.encoders.cache import Cache
from assist_jax.encoders.loading import load_encoder
from assist_jax.errors import UserError
from assist_jax.models.model import Architecture, Learned, Model, read_settings
from assist_jax.storage import FORMAT_VERSIONS, cache_folder, check_version, file_digest, reading, replacing

_WORDS = "encoder/words/embedding"
_ADVICE = "install assist-jax again, or write the file again"


def pack(folder: Path, path: Path) -> None:
    """Writes the read-once tracker of a model folder as a base tracker's file."""
    model, settings = Model.load(folder), read_settings(folder)
    arrays = {_name(own): np.asarray(x, np.float16) for own, x in jax.tree.leaves_with_path(model.params)}
    del arrays[_WORDS]
    arrays["whitening"] = np.asarray(model.cache.whitening, np.float32)
    arrays["learned"] = np.array(sorted(int(own, 16) for own in model.learned.own), np.uint64)
    record = {key: settings[key] for key in ("encoder", "encoder_revision")}
    record |= {"config": settings["architecture"]["config"], "encoder_content": settings["origin"]["encoder_content"]}
    with replacing(path) as draft:
        record |= {"format_version": FORMAT_VERSIONS["base"]}
        draft.write_bytes(safetensors.numpy.save(arrays, {"base": json.dumps(record, sort_keys=True)}))


def described(path: Path) -> dict[str, Any]:
    """Returns a base tracker's `encoder` and `config`, without needing that encoder."""
    with reading(path, _ADVICE), safetensors.safe_open(path, "numpy") as file:
        record: dict[str, Any] = json.loads(file.metadata()["base"])
        check_version(path, "base", record["format_version"])
    return record


def unpacked(path: Path) -> Path:
    """Returns the model folder of a base tracker's file, which is made if it is not in the cache."""
    record, folder = described(path), cache_folder() / "base" / file_digest(path)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "settings.json").exists():
            origin = {"encoder": record["encoder"], "encoder_revision": record["encoder_revision"]}
            origin["origin"] = {"encoder_content": record["encoder_content"]}
            _model(path, record).save(folder, {"id": folder.name, **origin, "training": {}})
    return folder


def _model(path: Path, record: dict[str, Any]) -> Model:
    encoder = load_encoder(record["encoder"])
    if encoder.fingerprint != record["encoder_content"] and record["encoder_revision"]:
        encoder = load_encoder(record["encoder"], revision=record["encoder_revision"])
    if encoder.fingerprint != record["encoder_content"]:
        raise UserError(f"{record['encoder']} is not the encoder that {path.name} was trained from; pass --init_model=")
    arrays = safetensors.numpy.load_file(path) | {_WORDS: encoder.params["words"]["embedding"]}
    architecture = Architecture("read_once", encoder.shape, ModelConfig(**record["config"]))
    params = jax.tree.map_with_path(lambda own, _: arrays[_name(own)].astype(np.float32), architecture.weight_shapes())
    nothing = np.zeros((0, encoder.shape.hidden_size), np.float32)
    cache = Cache("", nothing, nothing, np.zeros((0, 1), np.int32), arrays["whitening"]).with_encoder(encoder.params)
    learned = Learned(frozenset(f"{own:016x}" for own in arrays["learned"].tolist()))
    return replace(Model(architecture, params, encoder.tokenizer, Schema({}), cache), learned=learned)


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
