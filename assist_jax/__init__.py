"""Train dialogue state trackers on noisy labels with ASSIST, in JAX. docs/api.md lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

from assist_jax.errors import UserError

if TYPE_CHECKING:
    from assist_jax.api.auditing import CorrectedCorpus, apply_review, draft_labels, find_label_errors
    from assist_jax.api.corpora import Corpus, load_corpus
    from assist_jax.api.exporting import export_model
    from assist_jax.api.predicting import predict_states
    from assist_jax.api.pushing import push_model
    from assist_jax.api.scoring import score_predictions
    from assist_jax.api.serving import create_app, serve_model
    from assist_jax.api.studies import StudyResult, run_study
    from assist_jax.api.timing import measure_speed
    from assist_jax.api.training import (
        TrainedRun,
        embed_schema,
        evaluate_model,
        fit,
        plan_stages,
        train_model,
        write_pseudo_labels,
    )
    from assist_jax.corpus.catalogue import Catalogue
    from assist_jax.corpus.dialogue import Dialogue, Turn
    from assist_jax.corpus.readers import register_corpus_format
    from assist_jax.inference.tracker import LiveDialogue, Tracker
    from assist_jax.scoring.in_memory import score_states
    from assist_jax.trackers.registry import register_tracker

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
    "api.auditing": ("CorrectedCorpus", "apply_review", "draft_labels", "find_label_errors"),
    "api.corpora": ("Corpus", "load_corpus"),
    "api.exporting": ("export_model",),
    "api.predicting": ("predict_states",),
    "api.pushing": ("push_model",),
    "api.scoring": ("score_predictions",),
    "api.serving": ("create_app", "serve_model"),
    "api.studies": ("StudyResult", "run_study"),
    "api.timing": ("measure_speed",),
    "api.training": (
        "TrainedRun",
        "embed_schema",
        "evaluate_model",
        "fit",
        "plan_stages",
        "train_model",
        "write_pseudo_labels",
    ),
    "corpus.catalogue": ("Catalogue",),
    "corpus.dialogue": ("Dialogue", "Turn"),
    "corpus.readers": ("register_corpus_format",),
    "inference.tracker": ("LiveDialogue", "Tracker"),
    "scoring.in_memory": ("score_states",),
    "trackers.registry": ("register_tracker",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
