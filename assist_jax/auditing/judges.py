"""The trackers whose predictions an audit weighs: a run's, or two that are trained on halves of the corpus."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from assist_jax.config import RunConfig
from assist_jax.console import log
from assist_jax.corpus import jsonl
from assist_jax.corpus.gaps import labelled_parts
from assist_jax.corpus.prepared import save_prepared, split_clean
from assist_jax.corpus.schema import Values, build_schema
from assist_jax.dialogue import Dialogue, count_turns
from assist_jax.errors import UserError
from assist_jax.models.model import Model
from assist_jax.runs.executor import train_stage
from assist_jax.runs.provenance import trained_settings
from assist_jax.runs.run import Run, checked_stages
from assist_jax.runs.run_folder import open_run
from assist_jax.storage import digest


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


# Trains the trackers of an audit that has no clean set, so that none of them judges a label that it has learned.
#
# The dialogues are divided into two folds, and each is judged by a tracker that has learned the other. Such a tracker
# is the baseline of an ordinary run, and so it is resumed and reused as any other is.

FOLDS = 2
_FEWEST_STEPS, _MOST_EPOCHS = 800, 40
_VALIDATED = 100
"""The number of a fold's dialogues by which its tracker's epoch is chosen."""


class CrossFit:
    """The folds of some dialogues, and the tracker that judges each.

    Args:
        dialogues: All dialogues to learn from, with their noisy labels.
        values: Further candidates, beside the values of those labels.
        config: The settings, of which the baseline's are used.
        epochs: The epochs of each tracker. None stands for the baseline's, or more if the corpus is small.
        parent: The folder under which the trackers are kept.

    Attributes:
        folder: Where the trackers are. It is named by the labels and the settings, so it is never out of date.
    """

    def __init__(
        self, dialogues: Sequence[Dialogue], values: Values, config: RunConfig, epochs: int | None, parent: Path
    ) -> None:
        # The splits of a corpus may each number their dialogues from 1.
        self._dialogues = [replace(d, id=str(number)) for number, d in enumerate(labelled_parts(dialogues))]
        texts = sorted(set(map(_text_of, self._dialogues)))
        if len(texts) < FOLDS:
            raise UserError(
                f"{len(texts)} distinct dialogue(s) are too few to train a tracker on; "
                "give more, or name a trained one with --model=DIR"
            )
        self._folds = {text: number % FOLDS for number, text in enumerate(texts)}
        pairs = [(slot, value) for slot in values for value in values[slot]]
        self.schema = build_schema(self._dialogues, pairs, "train_dev", {})
        config = config.changed(heldout_share=0.0, train_on_clean=False, candidates=None, pseudo_labels="")
        if epochs is None:
            steps = count_turns(self._dialogues) * (FOLDS - 1) / FOLDS / config.training.batch_size
            enough = min(_MOST_EPOCHS, math.ceil(_FEWEST_STEPS / steps))
            epochs = max(checked_stages(config)["baseline"].epochs, enough)
        config = config.changed(baseline_epochs=epochs)
        stage, labels = checked_stages(config)["baseline"], list(jsonl.lines(self._dialogues))
        encoder = (stage.settings.encoder, stage.settings.encoder_revision, stage.settings.init_model)
        self._config, self.folder = config, parent / digest(labels, self.schema.fingerprint, stage.flags, encoder)

    def fold_of(self, dialogue: Dialogue) -> int:
        """Returns the fold of one of the dialogues. It follows from the text, so copies of a dialogue share it."""
        return self._folds[_text_of(dialogue)]

    def judge_of(self, fold: int) -> Model:
        """Returns the tracker that has learned every fold but this one, after training it if that is still to do."""
        folder, splits = self.folder / f"fold-{fold + 1}", dict[str, list[Dialogue]](train=[], dev=[])
        for dialogue in sorted(self._dialogues, key=_text_of):
            splits["dev" if self.fold_of(dialogue) == fold else "train"].append(dialogue)
        save_prepared(folder / "data", splits | {"dev": splits["dev"][:_VALIDATED]}, self.schema)
        log.info(f"audit: tracker {fold + 1} of {FOLDS} learns {len(splits['train'])} dialogues, in {folder}")
        with open_run(self._config.changed(data=str(folder / "data"), run_dir=str(folder))) as run:
            train_stage(run, run.stages["baseline"])
            return Model.load(run.model_folder(run.stages["baseline"]))


def _text_of(dialogue: Dialogue) -> str:
    return digest([(turn.system.casefold(), turn.user.casefold()) for turn in dialogue.turns])
