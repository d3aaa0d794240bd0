"""The trackers whose predictions an audit weighs."""

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.folds import split_clean
from assist_jax.errors import UserError
from assist_jax.runs.provenance import trained_settings
from assist_jax.runs.run import Run
from assist_jax.trackers.model import Model


def audit_models(run: Run) -> tuple[list[Model], list[Dialogue]]:
    """Returns the run's primary and auxiliary models, as far as it has them, and their held-out clean dialogues.

    The auxiliary models of earlier rounds count too. They have another start than the last two, and so err elsewhere.
    """
    primary, aux = run.stages["primary"], run.stages["aux"]
    stages = [stage for stage in (primary, aux, *primary.earlier_teachers) if run.model_folder(stage).exists()]
    if not stages:
        raise UserError(f"{run.folder} holds no trained model; run assist-jax pipeline with the same flags first")
    share = min(trained_settings(run, stage)["origin"]["heldout_share"] for stage in stages)
    return [Model.load(run.model_folder(stage)) for stage in stages], split_clean(run.data.split("dev"), share)[1]
