"""What a stage learns from: which dialogues, which labels, and how the labels are weighed."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from assist_jax.batching import Examples
from assist_jax.config import META_SCHEMES, TrainingConfig
from assist_jax.console import log
from assist_jax.corpus.gaps import has_gaps, held_to_labels
from assist_jax.dialogue import Dialogue, count_turns
from assist_jax.errors import UserError
from assist_jax.models.model import Model
from assist_jax.models.registry import TRACKERS
from assist_jax.runs.choices import LARGE_TURNS
from assist_jax.runs.corrector_labels import is_generated, shown_clean
from assist_jax.runs.initial_model import with_pseudo_candidates
from assist_jax.runs.provenance import outside_file, trained_settings
from assist_jax.runs.pseudo_labels import PseudoLabels
from assist_jax.runs.run import Run
from assist_jax.runs.safeguards import is_weak_teacher
from assist_jax.runs.stage import Stage
from assist_jax.scoring.label_errors import Estimate, estimate_alpha
from assist_jax.scoring.outside_labels import read_outside_labels
from assist_jax.trackers.interface import Tokens, tokenize
from assist_jax.trackers.paper.swaps import choose_swaps, swapped
from assist_jax.training.batches import TrainingSet, training_set
from assist_jax.training.meta import PUBLISHED_RATES, Meta
from assist_jax.training.trainer import check_meta
from assist_jax.variants.varying import Varier

_NO_FOLD = (
    "--alpha=auto needs clean dialogues that the auxiliary model did not train on; "
    "train it with a --heldout_share above 0"
)


@dataclass(frozen=True)
class TrainingData:
    """A training set. If alpha is no number, it has the scheme that learns it or the estimate that gave it."""

    data: TrainingSet
    meta: Meta | None = None
    estimate: Estimate | None = None
    weak_teacher: str | None = None
    """What became of a teacher that is worse than the noisy labels: `left out`, or `mixed in`."""
    model: Model | None = None
    """The model that the examples are for, if the pseudo labels have given it other candidates than it came with."""

    def account(self, learned: Sequence[Sequence[float]] | None, slots: Sequence[str]) -> dict[str, Any]:
        """Returns the alphas that were used, for the results.

        Args:
            learned: The mean weights that a meta scheme gave, with shape [labels, slots], if there was one.
            slots: The slots' names.
        """
        verdict = {"weak_teacher": self.weak_teacher} if self.weak_teacher else {}
        if learned is not None:
            noisy, pseudo = (dict(zip(slots, weights, strict=True)) for weights in learned)
            return {"alphas": pseudo, "noisy_weights": noisy} | verdict
        if self.estimate is None:
            return verdict
        alphas, *errors = (dict(zip(slots, values.round(4).tolist(), strict=True)) for values in self.estimate)
        return {"alphas": alphas, "alpha_estimate": dict(zip(Estimate._fields[1:], errors, strict=True))} | verdict


def check_training_data(run: Run, stage: Stage) -> None:
    """Refuses now what `training_data` would refuse only after the earlier stages have been trained."""
    if stage.learns_from_clean:
        run.dialogues("clean")
    if stage.outside_labels:
        outside_file(stage)
    if stage.splits == ("train",) and not (stage.mixes_labels or run.dialogues("labelled")):
        raise UserError(
            f"the {stage.family} stage would learn the noisy set, which has no labels; "
            "leave out the recipe, --baseline, --finetuned, --aux_init=baseline and --alpha=0"
        )
    if stage.mixes_labels and stage.alpha == "auto" and any(map(has_gaps, run.dialogues("train"))):
        raise UserError("--alpha=auto needs a label at every turn of the noisy set; give a number")
    if stage.mixes_labels and stage.alpha in META_SCHEMES:
        check_meta(stage.settings.training, str(stage.alpha))
    if stage.outside_labels and stage.alpha == "auto":
        raise UserError("--alpha=auto needs an auxiliary model, which --pseudo_labels replaces; give a number")
    if stage.teacher and stage.alpha == "auto" and not run.config.heldout_share:
        raise UserError(_NO_FOLD)


def training_data(run: Run, stage: Stage, model: Model) -> TrainingData:
    """Returns what a stage learns from, as examples for `model`."""
    copying, pseudo, verdict = model.architecture.spec.copying, list[Dialogue](), None
    if stage.outside_labels:
        pseudo = read_outside_labels(outside_file(stage), run.dialogues("train"), run.schema, takes_any=bool(copying))
    if stage.teacher:
        pseudo = PseudoLabels(run, stage.teacher).load(bool(copying))
        verdict = _verdict(run, stage, stage.teacher, pseudo)
    pseudo = [] if verdict == "left out" else pseudo
    renewed = with_pseudo_candidates(run, model, pseudo) if pseudo and stage.renews_candidates else None
    model = renewed or model
    material = replace(_labelled(run, stage, model, pseudo), weak_teacher=verdict, model=renewed)
    shares = (_swap_share(model, stage.settings.training), stage.settings.training.slot_dropout)
    if not (copying and any(shares)):
        return material
    return replace(
        material, data=replace(material.data, examples=copying.invent(model, material.data.examples, *shares))
    )


def _verdict(run: Run, stage: Stage, teacher: Stage, pseudo: list[Dialogue]) -> str | None:
    """Returns what becomes of a teacher that is worse than the noisy labels. Edited labels are trusted."""
    record = PseudoLabels(run, teacher).record()
    if not (record and not record["edited"] and run.model_folder(teacher).exists() and run.config.heldout_share):
        return None
    if run.config.max_steps or not is_weak_teacher(run, teacher, *heldout_predictions(run, teacher), pseudo):
        return None
    verdict = "left out" if stage.settings.safeguards else "mixed in"
    log.warning(f"{stage.family}: the teacher's labels are worse than the noisy ones, and are {verdict}")
    return verdict


def _labelled(run: Run, stage: Stage, model: Model, pseudo: list[Dialogue]) -> TrainingData:
    settings, inputs = stage.settings, model.inputs
    splits = [split if pseudo or split != "train" else "labelled" for split in stage.splits]
    dialogues = [dialogue for split in splits for dialogue in run.dialogues(split)]
    tokens = [turns for split in splits for turns in run.tokens(inputs, split)]
    if TRACKERS[stage.tracker].show_labels:
        return _corrector_data(run, stage, model, dialogues, tokens)
    for number, own in enumerate(pseudo):
        if has_gaps(dialogues[number]):
            dialogues[number] = held_to_labels(own, dialogues[number])
    both = pseudo + dialogues[len(pseudo) :]  # A clean label is both kinds of label at once.
    _swap_values(model, settings.training, dialogues, both, tokens)
    copies = _copies(run, stage, model, dialogues)
    dialogues, both, tokens = _varied(run, stage, model, dialogues, both, tokens, copies)
    as_set = partial(training_set, inputs, dialogues, tokens, whole_run=_whole_run(run, model), copies=copies)
    if not (pseudo and stage.alpha):
        return TrainingData(as_set())

    rng = random.Random(settings.training.seed)
    shown = [pair[rng.random() < settings.pseudo_state_share] for pair in zip(dialogues, both, strict=True)]
    mix = partial(as_set, both, shown=shown)
    if stage.alpha in META_SCHEMES:
        scheme, rate = str(stage.alpha), settings.meta_learning_rate
        clean = training_set(inputs, run.dialogues("clean"), run.tokens(inputs, "clean")).examples
        meta = Meta(scheme, clean, settings.meta_batch_size, PUBLISHED_RATES[scheme] if rate is None else rate)
        return TrainingData(mix(), meta)
    if stage.teacher and stage.alpha == "auto":
        estimate = estimated_alpha(run, stage.teacher, pseudo)
        log.info(f"alpha=auto: from {estimate.alpha.min():.2f} to {estimate.alpha.max():.2f} over the slots")
        return TrainingData(mix(estimate.alpha), estimate=estimate)
    return TrainingData(mix(float(stage.alpha)))


def heldout_predictions(run: Run, teacher: Stage) -> tuple[list[Dialogue], list[Dialogue]]:
    """Returns the clean dialogues that a stage's model did not train on, and its predictions for them."""
    heldout = run.heldout(trained_settings(run, teacher)["origin"]["heldout_share"])
    if not heldout:
        raise UserError(_NO_FOLD)
    model = run.model(teacher)
    tokens = shown_clean(run, model, heldout, tokenize(model.inputs, heldout))
    return heldout, model.predictor(run.devices).rollout(heldout, tokens)


def estimated_alpha(run: Run, teacher: Stage, pseudo: Sequence[Dialogue]) -> Estimate:
    """Returns Theorem 1's alpha for each slot, from the held-out fold and the training set's two kinds of label."""
    return estimate_alpha(*heldout_predictions(run, teacher), run.dialogues("train"), pseudo, run.schema.slots)


def _corrector_data(run: Run, stage: Stage, model: Model, clean: list[Dialogue], tokens: Tokens) -> TrainingData:
    """Returns the clean dialogues with their unchecked labels shown, and again without, so that it still can track."""
    copies = _copies(run, stage, model, clean)
    draws = [shown_clean(run, model, clean, tokens, draw) for draw in range(copies * (1 + is_generated(run)))]
    paired = [
        (d, turns) for own in draws for d, turns, plain in zip(clean, own, tokens, strict=True) if turns is not plain
    ]
    if not paired:
        log.warning("there are no unchecked labels to learn from, so the corrector is a plain tracker")
    dialogues, _, tokens = _varied(run, stage, model, clean, clean, tokens, copies)
    dialogues, tokens = dialogues + [own for own, _ in paired], tokens + [own for _, own in paired]
    return TrainingData(training_set(model.inputs, dialogues, tokens, whole_run=_whole_run(run, model), copies=copies))


def _whole_run(run: Run, model: Model) -> Examples | None:
    """Returns the turns that any stage may learn from, for a tracker whose stages share one compiled step."""
    return run.all_examples(model.inputs) if model.architecture.spec.shares_step else None


def _is_varied(stage: Stage, model: Model) -> bool:
    return bool(stage.settings.training.variant_share and model.architecture.spec.copying)


def _copies(run: Run, stage: Stage, model: Model, dialogues: Sequence[Dialogue]) -> int:
    """Returns how many times a stage's dialogues are varied. It would learn a small corpus's few variants by heart."""
    most = LARGE_TURNS // count_turns(dialogues) if _is_varied(stage, model) and run.is_small else 1
    return max(1, min(stage.epochs, most))


def _varied(
    run: Run, stage: Stage, model: Model, dialogues: list[Dialogue], pseudo: list[Dialogue], tokens: Tokens, copies: int
) -> tuple[list[Dialogue], list[Dialogue], Tokens]:
    """Returns `copies` of the three lists, with `--variant_share` of them varied. Each stage gets other variants."""
    config = stage.settings.training
    if not _is_varied(stage, model):
        return dialogues, pseudo, tokens
    vary = Varier(pseudo, model.schema, f"{config.seed} {stage.role} {stage.flags.get('rounds')}", asks=run.is_small)
    dialogues, pseudo, tokens = dialogues * copies, pseudo * copies, tokens * copies
    chosen = [number for number in range(len(dialogues)) if vary.chooses(config.variant_share)]
    for number in chosen:
        dialogues[number], pseudo[number] = vary([dialogues[number], pseudo[number]])
    for number, turns in zip(chosen, tokenize(model.inputs, [dialogues[n] for n in chosen]), strict=True):
        tokens[number] = turns
    return dialogues, pseudo, tokens


def _swap_share(model: Model, config: TrainingConfig) -> float:
    architecture = model.architecture
    return architecture.spec.swap_share(architecture.config) if config.swap_share is None else config.swap_share


def _swap_values(
    model: Model, config: TrainingConfig, dialogues: list[Dialogue], pseudo: list[Dialogue], tokens: Tokens
) -> None:
    """Applies `--swap_share` to the three lists in place. Only a tracker that can copy is given invented values."""
    architecture, schema, share = model.architecture, model.schema, _swap_share(model, config)
    if architecture.spec.copying:
        return
    if architecture.config.earlier and architecture.config.open_values:
        from assist_jax.earlier.copying_training import invent_names

        invent_names(model, share, config.seed, dialogues, pseudo, tokens)
        return
    invent = architecture.open_vocabulary
    chosen = choose_swaps(dialogues, schema, share, invent, config.seed) if share else ()
    changes = {number: swaps for number, swaps in enumerate(chosen) if swaps}
    for number, swaps in changes.items():
        dialogues[number], pseudo[number] = (swapped(d[number], swaps, schema, invent) for d in (dialogues, pseudo))
    for number, turns in zip(changes, tokenize(model.inputs, [dialogues[n] for n in changes]), strict=True):
        tokens[number] = turns
