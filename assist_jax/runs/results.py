"""results.json: the scores, and what it takes to get them again."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from assist_jax import __version__
from assist_jax.console import log
from assist_jax.corpus.prepared import SPLITS
from assist_jax.errors import UserError
from assist_jax.models.model import read_settings
from assist_jax.runs.evaluation import Outcome, closing_split
from assist_jax.runs.pseudo_labels import PseudoLabels
from assist_jax.runs.run import Run
from assist_jax.storage import digest, read_json, write_json
from assist_jax.storage.ownership import check_file

GAINS = {"baseline": "assist_gain", "aux": "gain_over_aux", "finetuned": "gain_over_finetuned"}
"""The models that the primary one is compared with, and the key of each paired difference."""
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "transformers", "tokenizers")


def read(run: Run) -> dict[str, Any]:
    """Returns the stored results, or an empty dict. A results.json that is the user's own is refused."""
    path = run.folder / "results.json"
    check_file(path, kind="results")
    try:
        return read_json(path, "results", "it is written anew") if path.exists() else {}
    except UserError as error:
        log.warning(str(error))
        return {}


def record(run: Run, outcomes: Mapping[str, Outcome], whole_run: bool = False, forecast: Any = None) -> dict[str, Any]:
    """Stores the scores that are on the closing split, beside the stored ones that still hold, and returns them all.

    Args:
        run: The run.
        outcomes: The new scores, by the name of their stage.
        whole_run: Whether they come from `pipeline`, whose flags are all those that the run was made with.
        forecast: What more clean dialogues would gain, if `pipeline` has estimated that.
    """
    reports = {stage: o.report for stage, o in outcomes.items() if o.report["split"] == closing_split(run)}
    if not reports:
        return {}
    stored, split_data = read(run), next(iter(reports.values()))["split_data"]
    holding = {
        stage: stored[stage] for stage in ("primary", *GAINS) if _still_holds(run, stage, stored.get(stage), split_data)
    }
    results: dict[str, Any] = holding | reports
    for rival, key in GAINS.items():
        if {"primary", rival} <= outcomes.keys():
            results[key] = outcomes["primary"].bootstrap.gain_over(outcomes[rival].bootstrap)
        elif key in stored and {"primary", rival} <= holding.keys():
            results[key] = stored[key]
    if forecast or (not whole_run and "aux" in holding and (forecast := stored.get("forecast"))):
        results["forecast"] = forecast
    if labels := PseudoLabels(run, run.stages["aux"]).record():
        results["label"] = {key: labels[key] for key in ("agreement", "seconds", "real_token_share", "edited")}
    # A lone evaluation may be given few of the flags that the run was made with.
    unchanged = not whole_run and reports.keys() <= holding.keys()
    results["settings"] = stored["settings"] if unchanged else run.config.flat()
    results["versions"] = {
        "assist-jax": __version__,
        "python": platform.python_version(),
        **{name: version(name) for name in _LIBRARIES},
    }
    splits = {split: run.data.fingerprint(split) for split in SPLITS if run.data.has(split)}
    results["data"] = {"fingerprint": digest(splits, run.data.schema.fingerprint), "splits": splits}
    results["devices"] = run.devices.describe()
    run.write(lambda: write_json(run.folder / "results.json", "results", results))
    return results


def _still_holds(run: Run, stage: str, report: dict[str, Any] | None, split_data: str) -> bool:
    if report is None or report["split_data"] != split_data or not (run.folder / stage / "settings.json").exists():
        return False
    return bool(read_settings(run.folder / stage)["id"] == report["model_id"])
