"""One run's folder, data and encoder, each loaded once and only when a stage asks."""

import copy
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from assist_jax.batching.wording import pair_words
from assist_jax.config import RunConfig
from assist_jax.corpus.dialogue import NONE, Dialogue
from assist_jax.corpus.folds import clean_subset, run_schema, split_clean
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.schema import Schema
from assist_jax.encoders.loading import Encoder, load_encoder
from assist_jax.errors import UserError
from assist_jax.inference.rollout import Tokens, tokenize
from assist_jax.runtime.devices import Devices
from assist_jax.runtime.hosts import is_leader, lead
from assist_jax.storage.buckets import Bucket
from assist_jax.trackers.interface import Inputs
from assist_jax.trackers.registry import TRACKERS


class Run:
    """What the stages share."""

    def __init__(self, config: RunConfig, devices: Devices | None = None, bucket: Bucket | None = None) -> None:
        for flag in ("data", "run_dir"):
            if not getattr(config, flag):
                raise UserError(f"--{flag} is missing; pass --{flag}=DIR, or a recipe such as --recipe=demo")
        _check_trackers(config)
        self.config = config
        self.data = Prepared(Path(config.data).expanduser())
        self.devices = devices or Devices()
        self.bucket = bucket
        self.folder = bucket.local if bucket else Path(config.run_dir).expanduser()
        self.cache_path = self.folder / "cache.safetensors"
        self._tokens: dict[tuple[Any, ...], Tokens] = {}
        self._encoders: dict[str, Encoder] = {}
        self._places: dict[str, str] = {}

    def write(self, action: Callable[[], Any]) -> None:
        """Changes the run folder. Among several hosts one runs `action`, and all see its result afterwards."""

        def both() -> None:
            action()
            self.upload()

        lead(both)
        if self.bucket and not is_leader():
            self.bucket.pull()

    def upload(self) -> None:
        """Brings the bucket up to date, if the run folder is in one."""
        if self.bucket:
            self.bucket.push()

    def shown(self, path: Path) -> str:
        """Where the user finds something that is in the run folder."""
        return f"{self.bucket.url}/{path.relative_to(self.folder).as_posix()}" if self.bucket else str(path)

    def variant(self, **flags: Any) -> Self:
        """The run under other flags, sharing what is loaded. They must leave the data and the schema alone."""
        other = copy.copy(self)
        other.config, other.schema = self.config.changed(**flags), self.schema
        _check_trackers(other.config)
        return other

    def teacher(self) -> Self:
        """The run under `--aux_flags`, which may name another encoder."""
        if not self.config.aux_flags:
            return self
        other = self.variant(**self.config.for_aux().flat())
        other._places = {"baseline": "aux_start"}
        return other

    def before_finish(self) -> Self:
        """The run whose primary model `--finish_epochs` start from."""
        start = self.variant(finish_epochs=0)
        start._places = {"primary": "primary_start"}
        return start

    def aux_start(self) -> Self:
        """The run whose baseline the auxiliary model starts from: its own kind of tracker, on the noisy set alone."""
        if self.config.aux_flags:
            return self.teacher().aux_start()
        if self.config.aux_model == self.config.primary_model and not self.config.train_on_clean:
            return self
        start = self.variant(primary_model=self.config.aux_model, train_on_clean=False)
        start._places = {"baseline": "aux_start"}
        return start

    def place(self, stage: str) -> str:
        """The name under which the stage's model, log and predictions are stored."""
        return self._places.get(stage, stage)

    def model_folder(self, stage: str) -> Path:
        """Where the stage's model is, or will be."""
        return self.folder / self.place(stage)

    @property
    def pseudo_path(self) -> Path:
        """Where the pseudo labels are, or will be."""
        return self.folder / "pseudo_labels.jsonl"

    @cached_property
    def schema(self) -> Schema:
        """The slots, and the candidates that this run's models may choose from."""
        return run_schema(self.data, self.config.heldout_share, self.config.candidates)

    @property
    def encoder(self) -> Encoder:
        """The BERT that the models start from."""
        if self.config.encoder not in self._encoders:
            self._encoders[self.config.encoder] = load_encoder(self.config.encoder, self._training_texts)
        return self._encoders[self.config.encoder]

    def dialogues(self, split: str) -> list[Dialogue]:
        """A prepared split, or one of dev's two parts: `clean` (trained on) and `heldout`."""
        if split not in ("clean", "heldout"):
            return self.data.split(split)
        clean, heldout = split_clean(self.data.split("dev"), self.config.heldout_share)
        return clean_subset(clean, *self._clean_limits) if split == "clean" else heldout

    def tokens(self, inputs: Inputs, split: str) -> Tokens:
        """A split's tokens, shared by every stage and epoch of the process."""
        key = (inputs.key, split, split == "clean" and self._clean_limits)
        if key not in self._tokens:
            self._tokens[key] = tokenize(inputs, self.dialogues(split))
        return self._tokens[key]

    @property
    def _clean_limits(self) -> tuple[int | None, str]:
        return self.config.clean_dialogues, self.config.clean_without

    def _training_texts(self) -> list[str]:
        clean, _ = split_clean(self.data.split("dev"), self.config.heldout_share)
        turns = [turn for dialogue in self.dialogues("train") + clean for turn in dialogue.turns]
        texts = [text for turn in turns for text in (turn.system, turn.user)]
        return [*texts, NONE, *(pair_words(slot, value) for slot, value in self.schema.index)]


def _check_trackers(config: RunConfig) -> None:
    for flag in ("aux_model", "primary_model"):
        if getattr(config, flag) not in TRACKERS:
            raise UserError(f"--{flag}={getattr(config, flag)} is not known; use one of {', '.join(TRACKERS)}")
