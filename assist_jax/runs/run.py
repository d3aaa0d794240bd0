"""One run's folder, data and encoders. Each is loaded once, and only when a stage asks for it."""

import copy
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from assist_jax.batching import Examples
from assist_jax.config import NO_TRACKER, STAGE_NAMES, RunConfig
from assist_jax.corpus.gaps import labelled_part, labelled_parts
from assist_jax.corpus.noise import Noise
from assist_jax.corpus.prepared import Prepared, clean_subset, run_schema, split_clean
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import NONE, Dialogue, count_turns
from assist_jax.encoders.loading import Encoder, load_encoder
from assist_jax.errors import UserError
from assist_jax.models.model import Model
from assist_jax.models.registry import TRACKERS, check_tracker
from assist_jax.overrides import overrides
from assist_jax.runs.choices import LARGE_TURNS, Choice
from assist_jax.runs.plan import assist_plan, assist_stages, finetuned_baseline, without_clean_set
from assist_jax.runs.stage import Plan, Stage
from assist_jax.runtime.devices import Devices
from assist_jax.runtime.hosts import is_leader, lead
from assist_jax.storage import file_digest
from assist_jax.storage.buckets import Bucket
from assist_jax.text.wording import pair_words
from assist_jax.trackers.interface import Inputs, Tokens, tokenize

Item = TypeVar("Item")

_DIALOGUES_A_STEP = 10
"""They hold more turns than a step of any recipe."""


def trained_part(dialogues: list[Item], max_steps: int | None) -> list[Item]:
    """Returns the noisy dialogues that a run trains on and labels, which are all of them unless it is a trial."""
    return dialogues[: max_steps * _DIALOGUES_A_STEP] if max_steps else dialogues


def scored_part(dialogues: list[Item], max_steps: int | None) -> list[Item]:
    """Returns the dialogues that a model is validated or evaluated on, which are all of them unless it is a trial."""
    return dialogues[:max_steps]


def check_teacher(folder: object, origin: Mapping[str, Any], max_steps: int | None) -> None:
    """Refuses a teacher that was trained under another `--max_steps` than the run's, since its labels would not fit."""
    if (own := origin.get("max_steps")) != max_steps:
        made = f"is a trial of --max_steps={own}" if own else "was trained without --max_steps"
        raise UserError(f"{folder} {made}; ask for the same, or name another --run_dir")


_MODELS_AT_HAND = 3


class Run:
    """What the stages of a run share.

    Args:
        config: The run's settings.
        devices: The devices to compute on. By default, all that JAX finds.
        bucket: The remote folder that the run is kept in, if it is not on a disk.
        data: The prepared folder, if it is open already.
        choices: What the run chose for itself, which is stored with its first stage.

    Attributes:
        stages: The stages that `--stage` can name.
        data: The prepared folder.
        folder: The run folder, or the local copy of the bucket's.
        noise: The last estimate of the training labels' noise, after the model that gave it.
    """

    def __init__(
        self,
        config: RunConfig,
        devices: Devices | None = None,
        bucket: Bucket | None = None,
        data: Prepared | None = None,
        choices: dict[str, Choice] | None = None,
    ) -> None:
        for flag in ("data", "run_dir"):
            if not getattr(config, flag):
                raise UserError(f"--{flag} is missing; pass --{flag}=DIR, or a recipe such as --recipe=demo")
        checked_stages(config)
        self.data, self.choices = data or Prepared(Path(config.data).expanduser()), choices or {}
        if not self.data.has("dev"):
            config = without_clean_set(config, len(labelled_parts(self.data.split("train"))))
        self.config, self.stages = config, checked_stages(config)
        self.devices = devices or Devices()
        self.bucket = bucket
        self.folder = bucket.local if bucket else Path(config.run_dir).expanduser()
        self.cache_path = self.folder / "cache.safetensors"
        self._tokens: dict[tuple[Any, ...], Tokens] = {}
        self._guesses: dict[str, Dialogue] = {}
        self._fitted: dict[str, Schema] = {}
        self._encoders: dict[tuple[str, str], Encoder] = {}
        self._models: dict[Path, tuple[str, Model]] = {}
        self.noise: tuple[Model | None, Noise] = (None, Noise(0.0))
        self._whole_run: dict[tuple[str, int | None], Examples] = {}

    def variant(self, **flags: Any) -> Self:
        """Returns the run under other flags, sharing what is loaded. The flags must leave the data and schema alone."""
        other = copy.copy(self)
        other.config, other.schema = self.config.changed(**flags), self.schema
        other.stages = checked_stages(other.config)
        return other

    def write(self, action: Callable[[], Any]) -> None:
        """Changes the run folder. All hosts must call this alike: one runs `action`, and all then see its result."""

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
        """Returns the path or URL under which the user finds something that is in the run folder."""
        return f"{self.bucket.url}/{path.relative_to(self.folder).as_posix()}" if self.bucket else str(path)

    def stored_name(self, stage: Stage) -> str:
        """Returns the name under which a stage's model, log and predictions are stored."""
        return stage.name

    def model_folder(self, stage: Stage) -> Path:
        """Returns where a stage's model is, or will be."""
        return self.folder / self.stored_name(stage)

    def model(self, stage: Stage) -> Model:
        """Returns a stage's stored model. One that this process has lately stored or read is not read again."""
        folder = self.model_folder(stage)
        version, model = self._models.get(folder, ("", None))
        is_current = model and folder.exists() and version == file_digest(folder / "settings.json")
        return self._keep(folder, model if model and is_current else Model.load(folder))

    def store_model(self, stage: Stage, model: Model, record: dict[str, Any], card: str) -> None:
        """Writes a stage's model, as `Model.save` does, and keeps it at hand."""
        self.write(lambda: model.save(self.model_folder(stage), record, card))
        self._keep(self.model_folder(stage), model)

    def labels_path(self, teacher: Stage) -> Path:
        """Returns where the pseudo labels of a stage's model are, or will be."""
        ending = f"_{teacher.earlier_round}" if teacher.earlier_round else ""
        return self.folder / f"pseudo_labels{ending}.jsonl"

    def stage(self, name: str) -> Stage:
        """Returns the stage that a value of `--stage` names."""
        if (name, self.config.aux_model) == ("aux", NO_TRACKER):
            raise UserError(f"--aux_model={NO_TRACKER} leaves the run without that stage; name a tracker")
        return finetuned_baseline(self.config) if name == "finetuned" else self.stages[name]

    @property
    def plan(self) -> Plan:
        """The stages of `pipeline`."""
        return assist_plan(self.config, self.data.has("dev"))

    @cached_property
    def schema(self) -> Schema:
        """The slots, and the candidates that this run's models may choose from."""
        return run_schema(self.data, self.config.heldout_share, self.config.candidates)

    @cached_property
    def is_small(self) -> bool:
        """Whether the corpus has so few turns that generated ones must teach what a large one shows by itself."""
        return count_turns(self.data.split("train")) < LARGE_TURNS

    def fitted_schema(self, inputs: Inputs, fit: Callable[[Any, list[Dialogue], Tokens], Schema]) -> Schema:
        """Returns what a tracker's `fit` makes of the schema, given the dialogues that the candidates come from."""
        if inputs.key not in self._fitted:
            clean = [] if self.schema.candidates == "train" else self._all_clean()
            tokens = self.tokens(inputs, "labelled") + tokenize(inputs, clean)
            self._fitted[inputs.key] = fit(inputs, self.dialogues("labelled") + clean, tokens)
        return self._fitted[inputs.key]

    def encoder_of(self, settings: RunConfig) -> Encoder:
        """Returns the pretrained encoder that a stage's settings name."""
        key = (settings.encoder, settings.encoder_revision)
        if key not in self._encoders:
            self._encoders[key] = load_encoder(settings.encoder, self._training_texts, settings.encoder_revision)
        return self._encoders[key]

    def dialogues(self, split: str) -> list[Dialogue]:
        """Returns a prepared split, or a part of one.

        Dev has two parts: `clean`, which is trained on, and `heldout`. `labelled` is train as far as it has labels,
        with a guess in each gap between them.
        """
        if split == "labelled":
            return [part for part in self._labelled_parts() if part.turns]
        if split == "heldout":
            return self.heldout(self.config.heldout_share)
        if split == "clean":
            return clean_subset(split_clean(self.data.split("dev"), self.config.heldout_share)[0], *self._clean_limits)
        if split != "train":
            return self.data.split(split)
        held = set() if self.data.has("dev") else {dialogue.id for dialogue in self.dialogues("heldout")}
        return trained_part([d for d in self.data.split(split) if d.id not in held], self.config.max_steps)

    @property
    def fold_source(self) -> str:
        """The prepared split that the held-out fold is cut from. It is the noisy one only if there is no dev."""
        return "dev" if self.data.has("dev") else "train"

    def heldout(self, share: float) -> list[Dialogue]:
        """Returns the dialogues that a model with this `--heldout_share` has not learned from."""
        return split_clean(labelled_parts(self.data.split(self.fold_source)), share)[1]

    def tokens(self, inputs: Inputs, split: str) -> Tokens:
        """Returns a split's tokens, which every stage and epoch of the process shares."""
        if split == "labelled":
            pairs = zip(self._labelled_parts(), self.tokens(inputs, "train"), strict=True)
            return [turns[: len(part.turns)] for part, turns in pairs if part.turns]
        key = (inputs.key, split, split == "clean" and self._clean_limits)
        if key not in self._tokens:
            self._tokens[key] = tokenize(inputs, self.dialogues(split))
        return self._tokens[key]

    def all_examples(self, inputs: Inputs) -> Examples:
        """Returns the turns that any stage may learn from."""
        if (key := (inputs.key, self.config.max_steps)) not in self._whole_run:
            splits = ("train", "dev") if self.data.has("dev") else ("train",)
            dialogues = [dialogue for split in splits for dialogue in self.dialogues(split)]
            tokens = [turns for split in splits for turns in self.tokens(inputs, split)]
            self._whole_run[key] = inputs.training_examples(tokens, [dialogues], dialogues)
        return self._whole_run[key]

    def _labelled_parts(self) -> list[Dialogue]:
        for dialogue in (train := self.dialogues("train")):
            if dialogue.id not in self._guesses:
                self._guesses[dialogue.id] = labelled_part(dialogue)
        return [self._guesses[dialogue.id] for dialogue in train]

    def _keep(self, folder: Path, model: Model) -> Model:
        self._models.pop(folder, None)
        self._models[folder] = (file_digest(folder / "settings.json"), model)
        for oldest in list(self._models)[:-_MODELS_AT_HAND]:
            del self._models[oldest]
        return model

    @property
    def _clean_limits(self) -> tuple[int | None, str]:
        return self.config.clean_dialogues, self.config.clean_without

    def _all_clean(self) -> list[Dialogue]:
        return split_clean(self.data.split("dev"), self.config.heldout_share)[0] if self.data.has("dev") else []

    def _training_texts(self) -> list[str]:
        turns = [turn for dialogue in self.data.split("train") + self._all_clean() for turn in dialogue.turns]
        texts = [text for turn in turns for text in (turn.system, turn.user)]
        return [*texts, NONE, *(pair_words(slot, value) for slot, value in self.schema.index)]


def checked_stages(config: RunConfig) -> dict[str, Stage]:
    """Returns the stages that `--stage` can name, after checking that every tracker and stage in the flags exists."""
    for flag in ("aux_model", "primary_model"):
        if (flag, getattr(config, flag)) != ("aux_model", NO_TRACKER):
            check_tracker(getattr(config, flag), f"--{flag}={getattr(config, flag)}")
    for scope, *_ in overrides(config):
        if scope not in (*STAGE_NAMES, *TRACKERS) and not re.fullmatch(r"(aux|primary)_[1-9]\d*", scope):
            raise UserError(f"--stage_flags names {scope!r}; use one of {', '.join((*STAGE_NAMES, *TRACKERS))}")
    if TRACKERS[config.primary_model].show_labels:
        raise UserError(f"--primary_model={config.primary_model} only makes labels; pass it as --aux_model")
    return assist_stages(config)
