"""A stage's validation, which chooses its epoch, and then calibrates the chosen model and gives it its card."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from assist_jax.config import SOFT_JTA
from assist_jax.corpus.dialogue import Dialogue, count_turns
from assist_jax.encoders.loading import Params
from assist_jax.metrics.scores import score
from assist_jax.reports.model_card import model_card
from assist_jax.runs.calibration import calibrate
from assist_jax.runs.plan import Stage
from assist_jax.runs.run import Run
from assist_jax.runs.step_limit import scored_part
from assist_jax.runs.unchecked import shown_clean
from assist_jax.trackers.model import Model
from assist_jax.trackers.predictor import Reading
from assist_jax.trackers.value_confidence import Calibration


class Validation:
    """Scores a stage's weights on its validation dialogues. It keeps the best rollout, so that none is done twice."""

    def __init__(self, run: Run, stage: Stage, model: Model) -> None:
        self._run, self._stage, training = run, stage, stage.settings.training
        split = "labelled" if stage.validation == "train" else stage.validation
        self._gold = scored_part(run.dialogues(split), stage.settings.max_steps)
        self._tokens = run.tokens(model.inputs, split)[: len(self._gold)]
        if stage.validation != "train":
            self._tokens = shown_clean(run, model, self._gold, self._tokens)
        self._is_soft = training.select_metric == SOFT_JTA
        self._predictor = model.predictor(run.devices, training.precision, training.attention, self._is_soft)
        self._best: tuple[float, Params | None, list[Dialogue]] = (-math.inf, None, [])

    def __call__(self, params: Params) -> float:
        """Returns the score that chooses the epoch."""
        if self._is_soft:
            self._predictor.set_params(params)
            return soft_jta(self._gold, self._predictor.read_guided(self._tokens, [d.states for d in self._gold]))
        predicted = self._rollout(params)
        found = self._scores(predicted)[self._stage.settings.training.select_metric] or 0.0
        if found > self._best[0]:
            self._best = (found, params, predicted)
        return float(found)

    def conclude(self, model: Model, record: dict[str, Any]) -> tuple[Model, str]:
        """Returns the chosen model with its calibration, and the text of its card.

        Only clean dialogues that the model did not learn from can calibrate it.

        Args:
            model: The model at its best epoch.
            record: How it was trained, as its settings.json will hold it.
        """
        stage, run = self._stage, self._run
        predicted = self._best[2] if model.params is self._best[1] else self._rollout(model.params)
        learned_from = _learned_from(stage)
        unseen = stage.validation == "heldout" or (stage.validation == "dev" and "clean" not in learned_from)
        calibration = (
            calibrate(self._gold, predicted, model.schema.slots) if unseen and run.data.has("dev") else Calibration()
        )
        splits = {split: run.dialogues(split) for split in learned_from} | {stage.validation: self._gold}
        card = model_card(
            record,
            tracker=model.architecture.kind,
            window=model.architecture.config.max_length,
            open_vocabulary=model.architecture.open_vocabulary,
            schema=model.schema,
            sizes={split: (len(dialogues), count_turns(dialogues)) for split, dialogues in splits.items()},
            scores=self._scores(predicted),
            unreachable_share=model.schema.unreachable_share(self._gold),
            calibration_error=calibration.error,
        )
        return replace(model, calibration=calibration), card

    def _rollout(self, params: Params) -> list[Dialogue]:
        self._predictor.set_params(params)
        return self._predictor.rollout(self._gold, self._tokens)

    def _scores(self, predicted: list[Dialogue]) -> dict[str, Any]:
        return score(self._gold, predicted, self._run.schema.slots, self._stage.settings.fga_lambda).summary()


def soft_jta(gold: Sequence[Dialogue], readings: Sequence[Sequence[Reading]]) -> float:
    """Returns the mean probability of a turn's true state in percent, from readings that were told the state before.

    Unlike a count of right turns it moves with every turn, and one early mistake does not decide a whole dialogue.
    """
    chances = []
    for dialogue, own in zip(gold, readings, strict=True):
        for turn, state, reading in zip(dialogue.turns, dialogue.states, own, strict=True):
            chance = 1.0
            for slot in sorted({*state, *reading.rankings}):
                right = {value.casefold() for value in (state.get(slot, ""), *(turn.alternatives or {}).get(slot, ()))}
                chance *= sum(
                    share for value, share in reading.rankings.get(slot, ()) if (value or "").casefold() in right
                )
            chances.append(chance)
    return round(100 * sum(chances) / max(1, len(chances)), 4)


def _learned_from(stage: Stage) -> list[str]:
    """Returns the splits whose labels have a part in a stage's weights, by way of the stage that it starts from too."""
    own = [*stage.splits, *["clean"] * stage.learns_from_clean]
    return list(dict.fromkeys([*(_learned_from(stage.start) if stage.start else ()), *own]))
