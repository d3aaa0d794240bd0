"""The studies by name."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from assist_jax.corpus import multiwoz
from assist_jax.options import StudyConfig
from assist_jax.preparing import noise_note
from assist_jax.runs.evaluation import closing_split
from assist_jax.runs.run import Run
from assist_jax.runs.tables import trial_note
from assist_jax.storage.ownership import check_study_folder
from assist_jax.studies import comparisons, labels, theorem
from assist_jax.studies.findings import Findings
from assist_jax.studies.trials import Study

BY_NAME: dict[str, Callable[[Study], Findings]] = {
    "main": comparisons.main,
    "alpha": comparisons.alpha,
    "clean_size": comparisons.clean_size,
    "aux_model": comparisons.aux_model,
    "domains": comparisons.domains,
    "slots": labels.slots,
    "data_mix": comparisons.data_mix,
    "examples": labels.examples,
    "theorem": theorem.theorem,
}


def run_study(run: Run, config: StudyConfig) -> tuple[Findings, dict[str, Any]]:
    """Runs what is not yet done of a study, and writes RUN_DIR/studies/NAME.

    Returns:
        The findings, and the content of their table.json.
    """
    name, study, split = str(config.study), Study(run, config), closing_split(run)
    check_study_folder(run.folder / "studies" / name)
    is_multiwoz = multiwoz.is_its_corpus((dialogue.id for dialogue in run.data.split("dev")), run.schema.slots)
    findings = BY_NAME[name](study).for_corpus(is_multiwoz)
    findings.notes.insert(
        0,
        f"Ours: {run.config.encoder}, {len(study.run.dialogues('clean'))} clean dialogues trained on, "
        f"seed(s) {', '.join(map(str, study.seeds))}. Trackers are scored on {split}"
        + ("" if split == "test" else ", which chose their epochs, so the scores flatter")
        + ". Intervals are 95%, over dialogues, and paired for a difference.",
    )
    findings.notes += noise_note(run.data.schema.label_noise) + trial_note(run.config.max_steps)
    if run.config.max_steps:  # A table may be copied without the notes.
        for row in (row for rows in findings.tables.values() for row in rows):
            row["max_steps"] = run.config.max_steps
    record = {"split": split, "seeds": study.seeds, "settings": run.config.flat() | asdict(config)}
    return findings, findings.write(run.folder / "studies" / name, name, record)
