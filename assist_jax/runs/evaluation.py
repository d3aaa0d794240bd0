"""Scores a run's models."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from assist_jax.console import log
from assist_jax.corpus import demo, jsonl
from assist_jax.corpus.readers import read_file
from assist_jax.dialogue import Dialogue
from assist_jax.errors import UserError
from assist_jax.models.locations import start_folder
from assist_jax.models.model import Learned, read_settings, text_digest
from assist_jax.runs.provenance import trained_settings
from assist_jax.runs.run import Run, scored_part
from assist_jax.runs.stage import Stage, lineage, with_starts
from assist_jax.runs.validation import calibration_errors
from assist_jax.scoring.frames import Services, frame_scores
from assist_jax.scoring.label_errors import differences
from assist_jax.scoring.scores import Bootstrap, breakdowns, compare, measure
from assist_jax.storage import file_digest
from assist_jax.storage.ownership import check_file


class Outcome(NamedTuple):
    """A model's scores on a split: their bootstrap, for paired comparisons, and the report that users see."""

    bootstrap: Bootstrap
    report: dict[str, Any]


def closing_split(run: Run) -> str:
    """Returns the split that a run's results are about: test, or the next best if the corpus has none."""
    return "test" if run.data.has("test") else "heldout" if run.config.heldout_share else "dev"


def predictions_path(run: Run, stage: Stage, split: str) -> Path:
    """Returns where `evaluate` stores what the stage's model predicts."""
    return run.folder / "predictions" / f"{run.stored_name(stage)}_{split}.jsonl"


def evaluate(run: Run, stage: Stage, split: str, earlier: dict[str, Any] | None = None) -> Outcome:
    """Rolls a stage's model out in float32, stores its predictions, and scores them.

    Args:
        run: The run that holds the model.
        stage: The stage that trained it.
        split: The dialogues to score it on.
        earlier: An earlier report. If it shows that the stored predictions are current, there is no new rollout.
    """
    settings = trained_settings(run, stage)
    if split == "heldout":
        gold = run.heldout(settings["origin"]["heldout_share"])
        if not gold:
            raise UserError(
                f"{run.model_folder(stage)} was trained with --heldout_share=0; evaluate on another --split"
            )
    else:
        gold = run.data.split(split)
    unseen = unseen_part(run, gold, split) if split in ("test", "heldout") else gold
    seen, gold = len(gold) - len(unseen), scored_part(unseen, settings["origin"].get("max_steps"))
    model, path = run.model(stage), predictions_path(run, stage, split)
    made_from = {
        "model_id": settings["id"],
        "split": split,
        "split_data": run.data.fingerprint(split.replace("heldout", run.fold_source)),
    }
    if (
        earlier
        and made_from.items() <= earlier.items()
        and earlier.get("seen_dialogues", 0) == seen
        and path.exists()
        and file_digest(path) == earlier["predictions"]
    ):
        log.info(f"evaluate {stage.name}: already done, skipped")
        predicted, seconds = read_file(path, written_as=earlier["predictions"]), earlier["rollout_seconds"]
        errors = earlier.get("calibration_error")
    else:
        check_file(path)
        began = time.monotonic()
        whole = split != "heldout" and len(gold) == len(run.dialogues(split))
        tokens = run.tokens(model.inputs, split) if whole else None
        predicted = model.predictor(run.devices).rollout(gold, tokens, title=f"evaluate {stage.name}")
        seconds = round(time.monotonic() - began, 1)
        errors = calibration_errors(model.calibration, gold, predicted)
        run.write(lambda: jsonl.write(path, predicted))
    comparison = compare(gold, predicted, model.schema.slots)
    scores = measure(comparison, len(model.schema.slots), run.config.fga_lambda)
    bootstrap, is_untaught = Bootstrap(scores), settings["training"].get("weak_teacher") == "left out"
    report = {
        **scores.summary(),
        "intervals": bootstrap.intervals(),
        "calibration_error": errors,
        **made_from,
        "seen_dialogues": seen,
        "unlearned_slots": unlearned_slots(gold, predicted, model.schema.slots),
        "alpha": None if stage.alpha is None else 0.0 if is_untaught else settings["origin"].get("alpha", 0.0),
        "max_steps": settings["origin"].get("max_steps"),
        "alphas": settings["training"].get("alphas"),
        "fga_lambda": run.config.fga_lambda,
        "candidates": model.schema.candidates,
        "unreachable_share": round(model.schema.unreachable_share(gold), 4),
        "open_vocabulary": model.architecture.open_vocabulary,
        "generated": all(dialogue.id.startswith(demo.ID_PREFIX) for dialogue in gold),
        "label_noise": run.data.schema.label_noise,
        "predictions": file_digest(path),
        "rollout_seconds": seconds,
        "training": settings["training"],
        "seconds_in_all": _seconds_in_all(run, stage),
        "trained_with": {key: settings[key] for key in ("encoder", "encoder_revision") if key in settings}
        | settings["origin"],
        **breakdowns(comparison, scores, run.config.fga_lambda),
    }
    frames = frame_scores(comparison.gold, comparison.predicted, Services.of(run.data.schema))
    return Outcome(bootstrap, report | ({"frames": frames} if frames else {}))


def unseen_part(run: Run, dialogues: list[Dialogue], split: str) -> list[Dialogue]:
    """Returns the dialogues that no `--init_model` of the run has learned. All its models are scored on the same."""
    starts = {stage.settings.init_model for stage in with_starts(list(run.stages.values()))} - {""}
    records = [Learned.load(start_folder(start)).passed_on() for start in starts]
    records += [Learned.load(run.folder / name) for name in run.stages]
    seen = frozenset[str]().union(*(record.inherited for record in records))
    unseen = [dialogue for dialogue in dialogues if text_digest(dialogue) not in seen] if seen else dialogues
    if dialogues and not unseen:
        raise UserError(f"--init_model has learned every dialogue of {split}; give a --test that it has never seen")
    return unseen


def unlearned_slots(gold: list[Dialogue], predicted: list[Dialogue], slots: Sequence[str]) -> dict[str, float]:
    """Returns each slot whose values are right less than half of the time, with the percentage that are."""
    _, missed, mistaken = differences(gold, predicted, slots).sum(axis=1)
    filled = Counter(slot for dialogue in gold for state in dialogue.states for slot in state)
    shares = {
        slot: 1 - wrong / filled[slot] for slot, wrong in zip(slots, missed + mistaken, strict=True) if filled[slot]
    }
    return {slot: round(100 * float(share), 1) for slot, share in shares.items() if share < 0.5}


def _seconds_in_all(run: Run, stage: Stage) -> float:
    """Returns the training time of a stage and of those that it depends on, as far as their models are still there."""
    stages = lineage(stage)
    refined = {each.start.name for each in stages if each.start and each.refines}  # Their time is their successor's.
    folders = [run.model_folder(each) for each in stages if each.name not in refined]
    return round(sum(read_settings(f)["training"]["seconds"] for f in folders if (f / "settings.json").exists()), 1)
