"""ASSIST (Ye, Feng and Yilmaz, 2022), from a prepared folder to scores."""

from typing import Any

from assist_jax.runs import results
from assist_jax.runs.evaluation import closing_split, evaluate
from assist_jax.runs.executor import label, train
from assist_jax.runs.run import Run
from assist_jax.runs.training_data import check_lessons
from assist_jax.runtime.console import log


def run_assist(run: Run) -> dict[str, Any]:
    """Runs every stage that is not done, and returns what results.json then holds."""
    check_lessons(run)
    with_baseline = run.config.baseline or (run.config.aux_init == "baseline" and run.aux_start() is run)
    if with_baseline:
        train(run, "baseline")  # The noisy labels alone.
    train(run, "aux")  # The small clean set.
    label(run)  # The auxiliary model relabels the noisy set.
    train(run, "primary")  # A fresh tracker: alpha * loss(pseudo) + (1 - alpha) * loss(noisy).

    split, earlier = closing_split(run), results.read(run)
    if split != "test":
        log.warning(
            f"the corpus has no test split; these scores are on {split}, which chose the epochs, so they flatter"
        )
    stages = [stage for stage in results.STAGES if stage != "baseline" or with_baseline]
    return results.record(
        run, {stage: evaluate(run, stage, split, earlier.get(stage)) for stage in stages}, whole_run=True
    )
