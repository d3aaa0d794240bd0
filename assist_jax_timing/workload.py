"""What every side of the benchmark is given: a model, a set of turns, and the training settings."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from assist_jax.batching import Arrays, Context, Examples, Layout, build_batch
from assist_jax.config import READ_ONCE, RunConfig, TrainingConfig
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import Dialogue, State, Turn
from assist_jax.encoders.cache import Cache
from assist_jax.encoders.loading import load_encoder
from assist_jax.models.model import Model
from assist_jax.models.registry import check_tracker
from assist_jax.runs.choices import accelerator_batch
from assist_jax.settings import Settings
from assist_jax.trackers.interface import Tokens, tokenize
from assist_jax.training.batches import Batches, TrainingSet, training_set

_FEW = (3, 3, 4, 6, 7, 7, 8, 8, 8, 9, 9, 9, 10, 10, 11, 13, 19, 21, 26)
_MANY = (65, 68, 94, 104, 108, 113, 131, 148, 160, 244, 248)
_WORDS = 4000


def plain_words(vocabulary: Sequence[str] = ()) -> list[str]:
    """Returns words that are one token each in `vocabulary`, or made-up words if there is none."""
    made_up = ("".join(letters) for letters in itertools.product("bdfgklmnprstvz", "aeiou", repeat=2))
    words = [word for word in vocabulary if word.isalpha() and word.islower() and word.isascii()] or made_up
    return list(itertools.islice(words, _WORDS))


def generate(dialogues: int, words: Sequence[str], candidates_times: int = 1) -> tuple[list[Dialogue], Schema]:
    """Returns labelled dialogues and their schema. The labels cannot be learned; only their sizes mean anything."""
    rng = random.Random(0)

    def text(mean: float) -> str:
        return " ".join(rng.choices(words, k=max(1, round(rng.gammavariate(5, mean / 5)))))

    values = {
        f"{words[number // 6]}-{words[10 + number]}": tuple(
            dict.fromkeys(text(1.6) for _ in range(count * candidates_times))
        )
        for number, count in enumerate(_FEW + _MANY)
    }
    schema, made = Schema(dict(sorted(values.items()))), []
    for number in range(dialogues):
        state: State = {}
        turns = []
        for index in range(min(22, max(1, round(rng.gammavariate(7.5, 0.93))))):
            slots = rng.sample(schema.slots, rng.choice((0, 1, 1, 2, 3) if index < 6 else (0, 0, 1, 2)))
            state = state | {slot: rng.choice(values[slot]) for slot in slots}
            turns.append(Turn(text(20.5) if index else "", text(15), state))
        made.append(Dialogue(f"generated-{number}", tuple(turns)))
    return made, schema


LEARNING_RATE = 2.5e-5
_DIALOGUES = 2000
_ALPHA = 0.4


class Work(NamedTuple):
    """The tokens that a timed run processed, without and with padding."""

    real_tokens: float
    computed_tokens: float


class Side(Protocol):
    """One implementation of the tracker. `train` and `rollout` return only once the device has finished."""

    def loss(self, turns: int) -> float:
        """Returns the mean loss of the first `turns` turns, in float32 and without dropout, before any training."""

    def train(self, steps: int) -> Work:
        """Takes `steps` training steps, chosen to cost what the steps of a whole epoch cost on average."""

    def rollout(self, dialogues: int) -> Work:
        """Tracks the first `dialogues` dialogues."""

    def products(self, size: int) -> float:
        """Returns the seconds that one product of two `size` by `size` matrices takes."""

    def device_bytes(self) -> int | None:
        """Returns the most memory that was in use on the accelerator, or None on a CPU."""

    def notes(self) -> dict[str, Any]:
        """Returns the choices that this side made, such as its platform and precision."""


@dataclass(frozen=True)
class Workload:
    """A tracker with an untrained head, and tokenised dialogues in a random order."""

    model: Model
    config: TrainingConfig
    dialogues: list[Dialogue]
    tokens: Tokens
    data: TrainingSet

    @property
    def examples(self) -> Examples:
        """The input and the targets of each turn, or of each piece of a long one."""
        return self.data.examples

    @property
    def turn_lengths(self) -> np.ndarray:
        """The number of tokens in each turn, over all its pieces."""
        lengths, is_last = self.examples.lengths, self.examples.per_turn.get("is_last")
        return lengths if is_last is None else np.diff(np.cumsum(lengths)[is_last], prepend=0)

    def context(self, dialogue: int, turn: int) -> Context:
        """Returns the turn with these indices, with its labelled previous state.

        Rollouts wait for each predicted state and decode it, but go on from the label: an untrained head would fill
        every slot, and make the inputs far longer than a trained one's.
        """
        previous: State = self.dialogues[dialogue].turns[turn - 1].state or {} if turn else {}
        return Context(self.tokens[dialogue], turn, previous)

    def small_batch(self, turns: int) -> Arrays:
        """Returns the batch on which the sides' losses are compared: the first turns, or else a few whole dialogues."""
        if self.examples.dialogue_turns is not None:
            return Batches(self.model.architecture, self.examples, 4 * turns, 0, 1)[0]
        layout = Layout(1, int(self.examples.lengths[:turns].sum()), turns)
        return build_batch(self.examples, np.arange(turns)[None], layout)

    def forward_flops(self) -> float:
        """Returns the encoder's mean operations for a real token. Attention counts only within the token's turn."""
        shape, lengths = self.model.architecture.shape, self.examples.lengths.astype(float)
        dense = 2 * shape.hidden_size * (4 * shape.hidden_size + 2 * shape.intermediate_size)
        return float(shape.num_hidden_layers * (dense + 4 * shape.hidden_size * (lengths**2).sum() / lengths.sum()))


def timed_config(settings: Settings, devices: int = 1) -> RunConfig:
    """Returns the settings to time. A recipe that leaves its batch to be chosen gets that of so many accelerators."""
    is_chosen = settings.recipe_name and "batch_size" not in settings.given and settings.run.primary_model in READ_ONCE
    return settings.run.changed(batch_size=accelerator_batch(devices)) if is_chosen else settings.run


def build_workload(config: RunConfig, dialogues: int = _DIALOGUES, candidates_times: int = 1) -> Workload:
    """Builds the workload, which is the same in every process.

    Args:
        config: The encoder, the primary tracker and its flags, and `data`, whose training split is sampled. Without
            `data`, dialogues with MultiWOZ's lengths are generated.
        dialogues: The most dialogues to use.
        candidates_times: Multiplies the number of candidates in generated dialogues.
    """
    check_tracker(config.primary_model, f"--primary_model={config.primary_model}")
    if config.data:
        prepared = Prepared(Path(config.data).expanduser())
        train, schema = prepared.split("train"), prepared.schema
        sample = random.Random(0).sample(train, min(dialogues, len(train)))
        encoder = load_encoder(config.encoder, lambda: (f"{t.system} {t.user}" for d in sample for t in d.turns))
    else:
        encoder = load_encoder(config.encoder, plain_words)
        words = plain_words([token for _, token in sorted(encoder.tokenizer.vocabulary.items())])
        sample, schema = generate(dialogues, words, candidates_times)
    cache = random_cache(encoder.shape.hidden_size, schema)
    model = Model.fresh(config.primary_model, config.model, encoder, schema, cache, 0)
    return workload_of(model, config.training, sample)


def workload_of(model: Model, config: TrainingConfig, dialogues: list[Dialogue]) -> Workload:
    """Returns a model's workload on some dialogues, with the counts and the invented names that a stage would have."""
    spec, tokens = model.architecture.spec, tokenize(model.inputs, dialogues)
    if spec.copying:
        model = replace(model, schema=spec.copying.fit_schema(model.inputs, dialogues, tokens))
    data = training_set(model.inputs, dialogues, tokens, None, _ALPHA)
    share = spec.swap_share(model.architecture.config) if config.swap_share is None else config.swap_share
    if spec.copying and share:
        data = replace(data, examples=spec.copying.invent(model, data.examples, share, config.slot_dropout))
    return Workload(model, config, dialogues, tokens, data)


def random_cache(width: int, schema: Schema) -> Cache:
    """Returns random vectors. They cost as much as real ones, and encoding those would outlast the benchmark."""
    rng, counts = np.random.default_rng(0), np.array([1 + len(values) for values in schema.values.values()])
    rows = np.full((len(counts), schema.width), -1, np.int32)
    rows[np.arange(schema.width) < counts[:, None]] = np.arange(counts.sum())
    slots, values = (rng.standard_normal((n, width), np.float32) for n in (len(counts), counts.sum()))
    return Cache("random", slots, values, rows)
