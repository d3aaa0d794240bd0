"""`--added_flags`: a recipe may gain a flag, and the runs that were begun without it still go on."""

from assist_jax.errors import UserError
from assist_jax.runs.model_ids import DEFAULTS
from assist_jax.runs.plan import with_starts
from assist_jax.runs.provenance import stage_provenance
from assist_jax.runs.run import Run
from assist_jax.runtime.console import log
from assist_jax.storage import digest
from assist_jax.storage.ownership import stored_record


def as_begun(run: Run) -> Run:
    """Returns the run without those of its `--added_flags` that the work in its folder was done without."""
    for flag in filter(None, map(str.strip, run.config.added_flags.split(","))):
        if flag not in DEFAULTS:
            raise UserError(
                f"--added_flags names {flag!r}, which is no flag of a run; list names with commas between them"
            )
        if not run.config.overwrite and _was_begun_without(run, flag):
            log.warning(
                f"{run.config.run_dir} was begun without --{flag}, and goes on without it; "
                "to use the flag, name another --run_dir or add --overwrite"
            )
            run = run.variant(**{flag: DEFAULTS[flag]})
    return run


def _was_begun_without(run: Run, flag: str) -> bool:
    names = [stage.name for stage in with_starts(list(run.stages.values())) if flag in stage.flags]
    folders = [folder for name in names for folder in (run.folder / name, *run.folder.glob(f"studies/shared/{name}-*"))]
    stored = [record["origin"] for folder in folders if (record := stored_record(folder / "settings.json", "model"))]
    if stored:
        return not any(flag in provenance for provenance in stored)
    # A first stage that has only checkpoints so far is known by the id in their name.
    if not (names and (begun := {path.name.rpartition("-")[2] for path in run.folder.glob("**/checkpoints/*-*")})):
        return False
    earlier = run.variant(**{flag: DEFAULTS[flag]})
    firsts = [stage for stage in with_starts(list(earlier.stages.values())) if not (stage.start or stage.teacher)]
    return any(digest(stage_provenance(earlier, stage)) in begun for stage in firsts)
