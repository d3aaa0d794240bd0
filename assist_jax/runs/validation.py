"""A stage's validation, which chooses its epoch, and then calibrates the chosen model and gives it its card."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from assist_jax.config import SOFT_JTA
from assist_jax.corpus import multiwoz
from assist_jax.dialogue import NONE, Dialogue, State, count_turns
from assist_jax.encoders.loading import Params
from assist_jax.models.confidence import Calibration, bounded, logit
from assist_jax.models.model import Model
from assist_jax.runs.card import model_card
from assist_jax.runs.corrector_labels import shown_clean
from assist_jax.runs.run import Run, scored_part
from assist_jax.runs.stage import Stage
from assist_jax.scoring.scores import score
from assist_jax.scoring.values import Spelling
from assist_jax.trackers.interface import History, Reading

_FOLDS, _BINS = 5, 10
_PULL, _SLOT_PULL = 1.0, 20.0
"""The precisions of the prior, which is centred on the weights of a model that was never calibrated."""


class _Values(NamedTuple):
    """Each field has a row for each filled slot of each predicted turn."""

    dialogue: np.ndarray
    right: np.ndarray
    evidence: np.ndarray
    """What `bias`, `when_set`, `when_kept` and then each slot's bias are multiplied by."""


def calibrate(gold: Sequence[Dialogue], predicted: Sequence[Dialogue], slots: Sequence[str]) -> Calibration:
    """Returns the weights that suit a rollout of clean dialogues on which the model did not train."""
    values = _values(gold, predicted, slots)
    if not len(values.right):
        return Calibration()
    unseen = np.zeros(len(values.right))
    for fold in range(_FOLDS):
        own = values.dialogue % _FOLDS == fold
        unseen[own] = _sigmoid(values.evidence[own] @ _fit(values.evidence[~own], values.right[~own]))
    bias, when_set, when_kept, *biases = _fit(values.evidence, values.right).round(4).tolist()
    usual, error = round(float(values.right.mean()), 4), _error(unseen, values.right)
    return Calibration(bias, when_set, when_kept, dict(zip(slots, biases, strict=True)), usual, error)


def calibration_errors(
    calibration: Calibration, gold: Sequence[Dialogue], predicted: Sequence[Dialogue]
) -> dict[str, float | None]:
    """Returns the expected calibration error of a rollout's `value_confidence` and of its `confidence`, in percent."""
    right, turns = _right(gold, predicted), [turn for d in predicted for turn in calibration.annotate(d).turns]
    return {
        name: _error(
            np.array([getattr(turn, name).get(slot, 1.0) for turn in turns for slot in turn.state or {}]), right
        )
        for name in ("value_confidence", "confidence")
    }


def _error(probabilities: np.ndarray, right: np.ndarray) -> float | None:
    """Returns the mean gap between probability and accuracy over bins of equal width, weighted by their sizes."""
    if not len(right):
        return None
    gaps = np.bincount(np.minimum(_BINS - 1, (_BINS * probabilities).astype(int)), probabilities - right)
    return round(100 * float(np.abs(gaps).sum()) / len(right), 4)


def _right(gold: Sequence[Dialogue], predicted: Sequence[Dialogue]) -> np.ndarray:
    """Tells for each predicted value whether the scores count it as right."""
    spelling, right = Spelling(multiwoz=multiwoz.are_its_ids(dialogue.id for dialogue in gold)), []
    for labelled, tracked in zip(gold, predicted, strict=True):
        for turn, state in zip(labelled.turns, tracked.states, strict=True):
            for slot, value in state.items():
                accepted = (turn.alternatives or {}).get(slot, ((turn.state or {}).get(slot, NONE),))
                right.append(
                    value in accepted
                    or spelling.normalise(slot, value)[0] in [spelling.normalise(slot, other)[0] for other in accepted]
                )
    return np.array(right, float)


def _values(gold: Sequence[Dialogue], predicted: Sequence[Dialogue], slots: Sequence[str]) -> _Values:
    numbers, rows = {slot: number for number, slot in enumerate(slots)}, []
    for number, dialogue in enumerate(predicted):
        held: State = {}
        when_set, when_kept = dict[str, float](), dict[str, float]()
        for turn, state in zip(dialogue.turns, dialogue.states, strict=True):
            for slot, value in state.items():
                confidence = (turn.confidence or {}).get(slot, 1.0)
                if held.get(slot) == value:
                    when_kept[slot] += math.log(bounded(confidence))
                else:
                    when_set[slot], when_kept[slot] = logit(confidence), 0.0
                rows.append((number, numbers[slot], 1.0, when_set[slot], when_kept[slot]))
            held = state
    table = np.array(rows).reshape(-1, 5)
    evidence = np.hstack([table[:, 2:], np.eye(len(slots))[table[:, 1].astype(int)]])
    return _Values(table[:, 0], _right(gold, predicted), evidence)


def _fit(evidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Returns the likeliest weights under which more doubt never makes a value likelier."""
    from scipy.optimize import minimize  # It takes a second to import, and most commands never fit.

    slots = evidence.shape[1] - 3
    prior, pull = np.array([0.0, 1.0, 1.0] + [0.0] * slots), np.array([_PULL] * 3 + [_SLOT_PULL] * slots)

    def cost(weights: np.ndarray) -> tuple[float, np.ndarray]:
        odds, away = evidence @ weights, weights - prior
        value = np.logaddexp(0, odds).sum() - right @ odds + pull @ away**2 / 2
        return value, evidence.T @ (_sigmoid(odds) - right) + pull * away

    bounds = [(0 if centre else None, None) for centre in prior]
    return np.asarray(minimize(cost, prior, jac=True, method="L-BFGS-B", bounds=bounds).x)


def _sigmoid(odds: np.ndarray) -> np.ndarray:
    return np.asarray((1 + np.tanh(odds / 2)) / 2)


_COMPILED_WITH = 256
"""So many dialogues are tracked in the same shape as any more would be."""
_CHANCE = 20.0
"""On one dialogue, `soft_jta` differs by up to about this much between epochs that are equally good."""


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

    @property
    def margin(self) -> float:
        """The lead that chance can give one epoch over another. The paper's measures take any lead as real."""
        return _CHANCE / math.sqrt(len(self._gold)) if self._is_soft else 0.0

    def jga(self, params: Params) -> float:
        """Returns the JGA of a rollout with the chosen weights."""
        return float(self._scores(self._chosen_rollout(params))["jga"] or 0.0)

    def compile_ahead(self) -> None:
        """Tracks some of the dialogues with the starting weights, so that the first epoch's end finds that compiled."""
        self._predictor.read(list(map(History, self._tokens[:_COMPILED_WITH])))

    def conclude(self, model: Model, record: dict[str, Any]) -> tuple[Model, str]:
        """Returns the chosen model with its calibration, and the text of its card.

        Only clean dialogues that the model did not learn from can calibrate it.

        Args:
            model: The model at its best epoch.
            record: How it was trained, as its settings.json will hold it.
        """
        stage, run = self._stage, self._run
        predicted = self._chosen_rollout(model.params)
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

    def _chosen_rollout(self, params: Params) -> list[Dialogue]:
        """Returns the rollout of the weights that training ended with, which is made only if it is not kept already."""
        if params is not self._best[1]:
            self._best = (self._best[0], params, self._rollout(params))
        return self._best[2]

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
