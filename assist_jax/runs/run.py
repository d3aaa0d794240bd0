"""One run's folder, data and encoder, each loaded once and only when a stage asks."""

from functools import cached_property
from pathlib import Path

from assist_jax.batching.wording import pair_words
from assist_jax.config import RunConfig
from assist_jax.corpus.dialogue import NONE, Dialogue
from assist_jax.corpus.folds import run_schema, split_clean
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.schema import Schema
from assist_jax.devices import Devices
from assist_jax.errors import UserError
from assist_jax.inference.rollout import Tokens, tokenize
from assist_jax.models.encoders import Encoder, load_encoder
from assist_jax.models.interface import Inputs
from assist_jax.models.trackers import TRACKERS


class Run:
    """What the stages share."""

    def __init__(self, config: RunConfig, devices: Devices | None = None) -> None:
        for flag in ("data", "run_dir"):
            if not getattr(config, flag):
                raise UserError(f"--{flag} is missing; pass --{flag}=DIR, or a recipe such as --recipe=demo")
        for flag in ("aux_model", "primary_model"):
            if getattr(config, flag) not in TRACKERS:
                raise UserError(f"--{flag}={getattr(config, flag)} is not known; use one of {', '.join(TRACKERS)}")
        self.config = config
        self.data = Prepared(Path(config.data).expanduser())
        self.devices = devices or Devices()
        self.folder = Path(config.run_dir).expanduser()
        self.cache_path = self.folder / "cache.safetensors"
        self.pseudo_path = self.folder / "pseudo_labels.jsonl"
        self._tokens: dict[tuple[str, str], Tokens] = {}

    @cached_property
    def schema(self) -> Schema:
        """The slots, and the candidates that this run's models may choose from."""
        return run_schema(self.data, self.config.heldout_share, self.config.candidates)

    @cached_property
    def encoder(self) -> Encoder:
        """The BERT that the models start from."""
        return load_encoder(self.config.encoder, self._training_texts)

    def dialogues(self, split: str) -> list[Dialogue]:
        """A prepared split, or one of dev's two parts: `clean` (trained on) and `heldout`."""
        if split not in ("clean", "heldout"):
            return self.data.split(split)
        clean, heldout = split_clean(self.data.split("dev"), self.config.heldout_share)
        return clean if split == "clean" else heldout

    def tokens(self, inputs: Inputs, split: str) -> Tokens:
        """A split's tokens, shared by every stage and epoch of the process."""
        if (inputs.key, split) not in self._tokens:
            self._tokens[inputs.key, split] = tokenize(inputs, self.dialogues(split))
        return self._tokens[inputs.key, split]

    def _training_texts(self) -> list[str]:
        turns = [turn for split in ("train", "clean") for dialogue in self.dialogues(split) for turn in dialogue.turns]
        texts = [text for turn in turns for text in (turn.system, turn.user)]
        return [*texts, NONE, *(pair_words(slot, value) for slot, value in self.schema.index)]
