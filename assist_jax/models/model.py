"""A tracker with everything it needs to run, and the self-contained folder that stores it."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from assist_jax.batching import Arrays
from assist_jax.config import READ_ONCE, ModelConfig
from assist_jax.console import log
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import Dialogue
from assist_jax.encoders.bert import Bert, BertShape
from assist_jax.encoders.cache import Cache
from assist_jax.encoders.families import family_of
from assist_jax.encoders.loading import Encoder, Params
from assist_jax.errors import UserError
from assist_jax.models.confidence import Calibration
from assist_jax.models.registry import TRACKERS, spec_of
from assist_jax.nn.kernels import PLAIN, Case, Execution
from assist_jax.runtime.devices import Devices
from assist_jax.storage import digest, file_digest, read_json, reading, replacing, write_json
from assist_jax.storage.arrays import load_arrays, save_arrays
from assist_jax.storage.files import require_model_folder
from assist_jax.storage.ownership import MODEL_CARD, check_model_folder, copy_files
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.trackers.interface import Inputs, Predictor, TrackerSpec

_FILE = "learned.json"


class Learned(NamedTuple):
    """The digests of the dialogues that a model learned in its `own` run, and in those that it was started from."""

    own: frozenset[str] = frozenset()
    inherited: frozenset[str] = frozenset()

    def with_own(self, dialogues: Iterable[Dialogue]) -> "Learned":
        """Returns the record of a model that has also learned these dialogues."""
        return self._replace(own=self.own.union(map(text_digest, dialogues)))

    def passed_on(self) -> "Learned":
        """Returns the record with which another run starts from this model."""
        return Learned(inherited=self.own | self.inherited)

    def save(self, folder: Path) -> None:
        """Writes the record into a model folder."""
        write_json(folder / _FILE, "learned", {name: " ".join(sorted(own)) for name, own in self._asdict().items()})

    @classmethod
    def load(cls, folder: Path) -> "Learned":
        """Reads a model folder's record. A model of version 1 has none."""
        if not (folder / _FILE).exists():
            return cls()
        record = read_json(folder / _FILE, "learned", "copy the whole model folder again", cls._fields)
        return cls(*(frozenset(record[name].split()) for name in cls._fields))


def text_digest(dialogue: Dialogue) -> str:
    """Returns what identifies a dialogue by its words, whatever its id, labels, capitals and spaces."""
    return digest("".join("".join(turn.system + turn.user for turn in dialogue.turns).casefold().split()))


_ADVICE = "copy the whole model folder again, or train it again with --overwrite"


@dataclass(frozen=True)
class Architecture:
    """Everything that decides a tracker's compiled programs, so that equal architectures can share them."""

    kind: str
    shape: BertShape
    config: ModelConfig

    @property
    def spec(self) -> TrackerSpec:
        """The tracker's parts."""
        return spec_of(self.kind, self.config)

    @property
    def open_vocabulary(self) -> bool:
        """Whether the tracker can give a value that is no candidate."""
        return self.spec.open_vocabulary or self.config.open_values

    def split(self, dtype: Any = jnp.float32, execution: Execution = PLAIN) -> tuple[Any, Params]:
        """Returns the network's graph for `nnx.merge` and the shapes of its weights, without allocating them.

        Args:
            dtype: The number type in which the encoder computes.
            execution: The encoder's attention kernel, and whether its layers are computed again for the gradient.
        """
        graph, state = _split(self, self.spec.network, dtype, execution)
        return graph, nnx.to_pure_dict(state)

    def weight_shapes(self) -> Params:
        """Returns the shape and the type of each weight."""
        shapes: Params = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), self.split()[1])
        return shapes

    def attention(self, tokens: int, dtype: Any, dropout: float | None = None) -> Case:
        """Describes the attention that the encoder needs, so that a kernel can be chosen for it.

        Args:
            tokens: The length of a row.
            dtype: The number type in which the encoder computes.
            dropout: The rate of attention dropout in training, which may be 0. None means that no gradient is needed.
        """
        heads, own = self.shape.num_attention_heads, family_of(self.shape).network.own_attention
        return Case(tokens, heads, self.shape.hidden_size // heads, dtype, dropout or 0.0, dropout is not None, own)

    def quick_precision(self, devices: Devices) -> str:
        """Returns the precision in which `predict` tracks. A GPU is far quicker in float16, which changes few states.

        That needs activations which stay small, as they do where each residual sum is normalised.
        """
        is_bounded = self.spec.copying and self.shape.family in Bert.families
        return "float16" if devices.platform == "gpu" and is_bounded else "float32"

    def fresh_head(self, seed: int) -> Params:
        """Draws new weights for everything but the encoder."""

        def draw(key: jax.Array) -> Params:
            params = nnx.to_pure_dict(nnx.state(self._network(jnp.float32, nnx.Rngs(key))))
            return {name: weights for name, weights in params.items() if name != "encoder"}

        head: Params = jax.device_get(jax.jit(draw)(jax.random.key(seed)))
        return head

    def _network(self, dtype: Any, rngs: nnx.Rngs) -> Any:
        return self.spec.network(self.shape, self.config, dtype, rngs)


@lru_cache(maxsize=16)
def _split(architecture: Architecture, build: Any, dtype: Any, execution: Execution) -> Any:
    network = nnx.eval_shape(lambda: build(architecture.shape, architecture.config, dtype, nnx.Rngs(0)))
    network.encoder.execution = execution
    return nnx.split(network)


@dataclass(frozen=True)
class Model:
    """A tracker's weights, with all that turns text into their inputs and their outputs into states."""

    architecture: Architecture
    params: Params
    tokenizer: Tokenizer
    schema: Schema
    cache: Cache
    calibration: Calibration = dataclasses.field(default_factory=Calibration)
    learned: Learned = dataclasses.field(default_factory=Learned)

    @classmethod
    def fresh(
        cls,
        kind: str,
        config: ModelConfig,
        encoder: Encoder,
        schema: Schema,
        cache: Cache,
        seed: int,
        start: Params | None = None,
    ) -> "Model":
        """Returns a model with an untrained head on a pretrained encoder.

        Args:
            kind: The name of the tracker, such as `aux_dst`.
            config: Its settings. Those that this kind does not read are reset to their defaults.
            encoder: The pretrained encoder, whose window caps the length of an input.
            schema: The slots and their candidates.
            cache: Their frozen vectors.
            seed: The seed of the new weights.
            start: Trained weights. If they have every part of the head, no new one is drawn.
        """
        quirks = TRACKERS[kind].quirks
        encoder = encoder.with_new_tokens(quirks.new_tokens, seed) if quirks.new_tokens else encoder
        window = min(getattr(config, quirks.length_flag), encoder.shape.max_position_embeddings)
        architecture = Architecture(
            kind, encoder.shape, dataclasses.replace(ModelConfig(**config.read_by(kind)), max_length=window)
        )
        if not start or jax.tree.map(np.shape, start) != jax.tree.map(np.shape, architecture.weight_shapes()):
            start = architecture.fresh_head(seed)
        params = start | {"encoder": encoder.params}
        if "pooler" in params and encoder.pooler:
            params["pooler"] = encoder.pooler
        cache = cache.with_encoder(encoder.params) if architecture.spec.is_extensible else cache
        return cls(architecture, params, encoder.tokenizer, schema, cache)

    @cached_property
    def inputs(self) -> Inputs:
        """The tracker's host side."""
        return self.architecture.spec.inputs(self.tokenizer, self.schema, self.architecture.config)

    @property
    def constants(self) -> Arrays:
        """The arrays that the network reads and training leaves alone."""
        return self.architecture.spec.cache_arrays(self.cache) | self.inputs.constants()

    def predictor(
        self, devices: Devices, precision: str = "float32", attention: str = "auto", ranked: bool = False
    ) -> Predictor:
        """Puts the model on `devices`, ready to track. `Predictor` describes the other arguments."""
        return self.architecture.spec.predictor(self, devices, precision, attention, ranked)

    def save(self, folder: Path, record: dict[str, Any], card: str = "") -> None:
        """Writes the model folder, all or nothing. Files that the user added to an earlier model there are kept.

        Args:
            folder: Where to write it.
            record: How the model was trained, for its settings.json.
            card: The text of its model card, if it has one.
        """
        added = check_model_folder(folder)
        with replacing(folder) as draft:
            files = save_arrays(draft / "checkpoint", self.params)
            config = self.architecture.config.read_by(self.architecture.kind)
            architecture = {
                "kind": self.architecture.kind,
                "shape": self.architecture.shape.described(),
                "config": config,
            }
            settings = {"architecture": architecture, **record, "checkpoint_files": files}
            settings["calibration"] = dataclasses.asdict(self.calibration)
            if card and MODEL_CARD in added:
                log.warning(f"{folder / MODEL_CARD} is your own, so it is kept, and does not describe the new model")
            elif card:
                (draft / MODEL_CARD).write_text(card, encoding="utf-8")
                settings["card"] = file_digest(draft / MODEL_CARD)
            write_json(draft / "settings.json", "model", settings)
            self.schema.save(draft / "schema.json")
            self.cache.save(draft / "cache.safetensors")
            self.learned.save(draft)
            (draft / "tokenizer.json").write_text(self.tokenizer.to_json(), encoding="utf-8")
            copy_files(added, folder, draft)

    @classmethod
    def load(cls, folder: Path) -> "Model":
        """Reads a model folder, whatever devices wrote it."""
        settings = read_settings(folder)
        with reading(folder / "settings.json", _ADVICE):
            stored = settings["architecture"]
            config = ModelConfig(**stored["config"] | {"earlier": is_earlier(settings)})
            architecture = Architecture(stored["kind"], BertShape(**stored["shape"]), config)
            calibration = Calibration(**settings.get("calibration", {}))
        if architecture.kind not in TRACKERS:
            raise UserError(
                f"{folder} holds a {architecture.kind} tracker, which this release lacks; "
                "upgrade assist-jax, or register the tracker first, as with --plugins"
            )
        with reading(folder / "tokenizer.json", _ADVICE):
            tokenizer = Tokenizer.from_json((folder / "tokenizer.json").read_text(encoding="utf-8"))
        schema = Schema.load(folder / "schema.json", _ADVICE)
        cache = Cache.load(folder / "cache.safetensors", _ADVICE)
        if [len(values) + 1 for values in schema.values.values()] != (cache.rows >= 0).sum(axis=1).tolist():
            raise UserError(f"{folder / 'schema.json'} does not match the model's cache; {_ADVICE}")
        params = load_arrays(folder / "checkpoint", settings["checkpoint_files"], architecture.weight_shapes(), _ADVICE)
        if max_steps := settings["origin"].get("max_steps"):
            log.warning(f"{folder} is a trial of --max_steps={max_steps}, and not the recipe's full model")
        return cls(architecture, params, tokenizer, schema, cache, calibration, Learned.load(folder))


def is_earlier(settings: dict[str, Any]) -> bool:
    """Tells whether a settings.json is that of an earlier kind of read-once tracker, as all of version 1 are."""
    stored = settings["architecture"]
    return stored["kind"] in READ_ONCE and (settings["format_version"] == 1 or "earlier" in stored["config"])


def read_settings(folder: Path) -> dict[str, Any]:
    """Returns the content of a model folder's settings.json, or refuses a folder that is not a model's."""
    require_model_folder(folder)
    return read_json(
        folder / "settings.json",
        "model",
        _ADVICE,
        ("architecture", "checkpoint_files", "id", "encoder", "origin", "training"),
    )
