"""`pipeline`: ASSIST's plan, from a prepared folder to scores."""

from typing import Any

from assist_jax.runs import results
from assist_jax.runs.evaluation import closing_split, evaluate, unseen_part
from assist_jax.runs.executor import execute
from assist_jax.runs.run import Run
from assist_jax.runtime.console import log


def run_assist(run: Run) -> dict[str, Any]:
    """Runs every stage that is not done, scores the models, and returns what results.json then holds."""
    plan, split, earlier = run.plan, closing_split(run), results.read(run)
    if not run.data.has("dev"):
        log.warning(
            "the corpus has no clean set, so no auxiliary model corrects its labels, and noisy dialogues are held out; "
            "audit finds the ones to check first"
        )
    unseen_part(run, run.dialogues(split) if split != "dev" else [], split)  # It may refuse, and should do so now.
    execute(run, plan)
    if split != "test":
        log.warning(
            f"the corpus has no test split; these scores are on {split}, which chose the epochs, so they flatter"
        )
    in_order = sorted(plan, key=lambda stage: stage.name)
    outcomes = {stage.name: evaluate(run, stage, split, earlier.get(stage.name)) for stage in in_order}
    return results.record(run, outcomes, whole_run=True)
