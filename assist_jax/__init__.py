"""Train dialogue state trackers on noisy labels with ASSIST, in JAX. docs/api.md lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

from assist_jax.errors import UserError

if TYPE_CHECKING:
    from assist_jax.auditing.api import CorrectedCorpus, apply_review, draft_labels, find_label_errors
    from assist_jax.corpus.catalogue import Catalogue
    from assist_jax.corpus.readers import register_corpus_format
    from assist_jax.dialogue import Dialogue, Turn
    from assist_jax.exporting.api import export_model
    from assist_jax.models.pushing import push_model
    from assist_jax.models.registry import register_tracker
    from assist_jax.preparing import Corpus, load_corpus
    from assist_jax.runs.api import (
        TrainedRun,
        embed_schema,
        evaluate_model,
        fit,
        plan_stages,
        train_model,
        write_pseudo_labels,
    )
    from assist_jax.scoring.api import score_predictions
    from assist_jax.scoring.in_memory import score_states
    from assist_jax.serving.api import create_app, predict_states, serve_model
    from assist_jax.serving.tracker import LiveDialogue, Tracker
    from assist_jax.studies.api import StudyResult, run_study
    from assist_jax_timing.api import measure_speed

__version__ = "0.1.0"
__all__ = [
    "Catalogue",
    "Corpus",
    "CorrectedCorpus",
    "Dialogue",
    "LiveDialogue",
    "StudyResult",
    "Tracker",
    "TrainedRun",
    "Turn",
    "UserError",
    "__version__",
    "apply_review",
    "create_app",
    "draft_labels",
    "embed_schema",
    "evaluate_model",
    "export_model",
    "find_label_errors",
    "fit",
    "load_corpus",
    "measure_speed",
    "plan_stages",
    "predict_states",
    "push_model",
    "register_corpus_format",
    "register_tracker",
    "run_study",
    "score_predictions",
    "score_states",
    "serve_model",
    "train_model",
    "write_pseudo_labels",
]

# Each name is imported on first use, so that a program which only reads files does not wait for JAX.
_HOMES = {
    "assist_jax.auditing.api": ("CorrectedCorpus", "apply_review", "draft_labels", "find_label_errors"),
    "assist_jax.corpus.catalogue": ("Catalogue",),
    "assist_jax.corpus.readers": ("register_corpus_format",),
    "assist_jax.dialogue": ("Dialogue", "Turn"),
    "assist_jax.exporting.api": ("export_model",),
    "assist_jax.models.pushing": ("push_model",),
    "assist_jax.models.registry": ("register_tracker",),
    "assist_jax.preparing": ("Corpus", "load_corpus"),
    "assist_jax.runs.api": (
        *("TrainedRun", "embed_schema", "evaluate_model", "fit"),
        *("plan_stages", "train_model", "write_pseudo_labels"),
    ),
    "assist_jax.scoring.api": ("score_predictions",),
    "assist_jax.scoring.in_memory": ("score_states",),
    "assist_jax.serving.api": ("create_app", "predict_states", "serve_model"),
    "assist_jax.serving.tracker": ("LiveDialogue", "Tracker"),
    "assist_jax.studies.api": ("StudyResult", "run_study"),
    "assist_jax_timing.api": ("measure_speed",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(home), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
