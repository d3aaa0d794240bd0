"""What a stage learns from: which dialogues, which labels, and how the labels are weighed."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from assist_jax.config import META_SCHEMES, TrainingConfig
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.folds import split_clean
from assist_jax.corpus.swaps import choose_swaps, swapped
from assist_jax.errors import UserError
from assist_jax.inference.rollout import Predictor, Tokens, tokenize
from assist_jax.metrics.label_errors import Estimate, estimate_alpha
from assist_jax.runs import pseudo_labels
from assist_jax.runs.provenance import trained_settings
from assist_jax.runs.run import Run
from assist_jax.runtime.console import log
from assist_jax.trackers.model import Model
from assist_jax.trackers.turn_by_turn.open_inputs import OpenInputs
from assist_jax.training.labels import TrainingSet, training_set
from assist_jax.training.meta import PUBLISHED_RATES, Meta
from assist_jax.training.trainer import check_meta

_OPEN_SWAPS = 0.15
_NO_FOLD = (
    "--alpha=auto needs clean dialogues that the auxiliary model did not train on; "
    "train it with a --heldout_share above 0"
)


@dataclass(frozen=True)
class TrainingData:
    """A training set; and for an alpha that is no number, the scheme that learns it or the estimate that gave it."""

    data: TrainingSet
    meta: Meta | None = None
    estimate: Estimate | None = None

    def account(self, learned: Sequence[Sequence[float]] | None, slots: Sequence[str]) -> dict[str, Any]:
        """The alphas used, for the results. `learned` is a meta scheme's mean weights: [labels, slots]."""
        if learned is not None:
            noisy, pseudo = (dict(zip(slots, weights, strict=True)) for weights in learned)
            return {"alphas": pseudo, "noisy_weights": noisy}
        if self.estimate is None:
            return {}
        alphas, *errors = (dict(zip(slots, values.round(4).tolist(), strict=True)) for values in self.estimate)
        return {"alphas": alphas, "alpha_estimate": dict(zip(Estimate._fields[1:], errors, strict=True))}


def check_lessons(run: Run) -> None:
    """Refuses now what a later stage would refuse after the earlier ones have been trained."""
    run.dialogues("clean")
    config = run.config
    if config.alpha in META_SCHEMES:
        check_meta(config.training, str(config.alpha))
    if run.config.alpha == "auto" and not run.config.heldout_share:
        raise UserError(_NO_FOLD)


def plan_lesson(run: Run, stage: str, model: Model) -> TrainingData:
    """The lesson of `aux`, `baseline`, `primary`, or the primary model's `finish`."""
    config, inputs = run.config, model.inputs
    splits = ["clean"] if stage in ("aux", "finish") else ["train", "clean"] if config.train_on_clean else ["train"]
    dialogues = [dialogue for split in splits for dialogue in run.dialogues(split)]
    tokens = [turns for split in splits for turns in run.tokens(inputs, split)]
    pseudo = pseudo_labels.load(run) if stage == "primary" and config.alpha else []
    both = pseudo + dialogues[len(pseudo) :]  # A clean label is both kinds of label at once.
    _swap_values(model, config.training, dialogues, both, tokens)
    if not pseudo:
        return TrainingData(training_set(inputs, dialogues, tokens))

    rng = random.Random(config.training.seed)
    shown = [pair[rng.random() < config.pseudo_state_share] for pair in zip(dialogues, both, strict=True)]
    mix = partial(training_set, inputs, dialogues, tokens, both, shown=shown)
    if config.alpha in META_SCHEMES:
        clean = training_set(inputs, run.dialogues("clean"), run.tokens(inputs, "clean")).examples
        rate = PUBLISHED_RATES[str(config.alpha)] if config.meta_learning_rate is None else config.meta_learning_rate
        meta = Meta(str(config.alpha), clean, config.meta_batch_size, rate)
        return TrainingData(mix(), meta)
    if config.alpha == "auto":
        estimate = auto_alpha(run, pseudo)
        log.info(f"alpha=auto: from {estimate.alpha.min():.2f} to {estimate.alpha.max():.2f} over the slots")
        return TrainingData(mix(estimate.alpha), estimate=estimate)
    return TrainingData(mix(float(config.alpha)))


def _swap_values(
    model: Model, config: TrainingConfig, dialogues: list[Dialogue], pseudo: list[Dialogue], tokens: Tokens
) -> None:
    """Applies `--swap_share` to the three lists in place. Only a tracker that can copy is given invented values."""
    invent, schema = model.architecture.open_vocabulary, model.schema
    share = _OPEN_SWAPS * isinstance(model.inputs, OpenInputs) if config.swap_share is None else config.swap_share
    chosen = choose_swaps(dialogues, schema, share, invent, config.seed) if share else ()
    changes = {number: swaps for number, swaps in enumerate(chosen) if swaps}
    for number, swaps in changes.items():
        dialogues[number], pseudo[number] = (swapped(d[number], swaps, schema, invent) for d in (dialogues, pseudo))
    for number, turns in zip(changes, tokenize(model.inputs, [dialogues[n] for n in changes]), strict=True):
        tokens[number] = turns


def unseen_clean(run: Run) -> tuple[list[Dialogue], list[Dialogue]]:
    """The clean dialogues that the auxiliary model did not train on, and its predictions for them."""
    heldout = split_clean(run.data.split("dev"), trained_settings(run, "aux")["origin"]["heldout_share"])[1]
    if not heldout:
        raise UserError(_NO_FOLD)
    return heldout, Predictor(Model.load(run.model_folder("aux")), run.devices).rollout(heldout)


def auto_alpha(run: Run, pseudo: Sequence[Dialogue]) -> Estimate:
    """Theorem 1's alpha for each slot, from the held-out fold and the training set's two kinds of label."""
    return estimate_alpha(*unseen_clean(run), run.dialogues("train"), pseudo, run.schema.slots)
