"""Runs trackers over labelled dialogues, and ranks the labels that they disagree with."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from assist_jax.auditing.calibration import fit_weights, scores
from assist_jax.auditing.disagreements import Disagreement, disagreements_in
from assist_jax.auditing.predictions import predictions_of
from assist_jax.corpus.dialogue import Dialogue, count_turns, labelled_pairs
from assist_jax.errors import UserError, some
from assist_jax.runtime.console import log, progress_bar
from assist_jax.runtime.devices import Devices
from assist_jax.storage import replacing
from assist_jax.trackers.model import Model
from assist_jax.trackers.predictor import Predictor

_DIALOGUES_AT_ONCE = 1000


class Suspect(NamedTuple):
    """A label that may be wrong from `turn` on. None is the empty slot; `score` is the probability that it is wrong."""

    id: str
    turn: int
    slot: str
    label: str | None
    suggestion: str | None
    score: float


def find_suspects(
    models: Sequence[Model], dialogues: Sequence[Dialogue], clean: Sequence[Dialogue], devices: Devices
) -> list[Suspect]:
    """Returns the suspect labels, with the likeliest error first.

    Args:
        models: The trackers, whose probabilities are averaged.
        dialogues: The labelled dialogues to audit.
        clean: Dialogues with right labels that no tracker has trained on. Without them, the scores only rank.
        devices: Where the trackers run.
    """
    predictors = [model.predictor(devices, ranked=True) for model in models]
    used, known = {slot for slot, _ in labelled_pairs(dialogues)}, set(predictors[0].slots)
    if used and not used & known:
        raise UserError(
            f"the tracker knows none of these labels' slots ({some(sorted(used))}); audit with one trained on them"
        )
    if unknown := sorted(used - known):
        log.warning(f"the tracker lacks {len(unknown)} slot(s), which are not audited: {some(unknown)}")
    if not clean:
        log.warning("there is no held-out fold to calibrate on, so the scores only rank the suspects")
    disagreements, false_alarms = _disagreements(predictors, dialogues, "audit"), _disagreements(predictors, clean, "")
    weights = fit_weights(disagreements, count_turns(dialogues), false_alarms, count_turns(clean))
    scored = sorted(zip(scores(disagreements, weights), disagreements, strict=True), key=lambda pair: -pair[0])
    return [Suspect(d.id, d.turn, d.slot, d.label, d.suggestion, round(score, 4)) for score, d in scored]


def worth_cleaning(suspects: Sequence[Suspect], most: int = 20) -> list[dict[str, Any]]:
    """Returns up to `most` dialogues, beginning with the one whose `suspects` are expected to hold the most errors."""
    expected: dict[str, float] = {}
    for suspect in suspects:
        expected[suspect.id] = expected.get(suspect.id, 0.0) + suspect.score
    counts, names = Counter(suspect.id for suspect in suspects), sorted(expected, key=lambda name: -expected[name])
    return [
        {"id": name, "expected_errors": round(expected[name], 2), "suspects": counts[name]} for name in names[:most]
    ]


def write_suspects(path: Path, suspects: Sequence[Suspect]) -> None:
    """Writes the `suspects` to `path` as JSON Lines, either whole or not at all."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(suspect._asdict(), ensure_ascii=False) + "\n" for suspect in suspects)


def _disagreements(predictors: Sequence[Predictor], dialogues: Sequence[Dialogue], title: str) -> list[Disagreement]:
    disagreements = []
    with progress_bar(title, count_turns(dialogues)) as bar:
        for first in range(0, len(dialogues), _DIALOGUES_AT_ONCE):
            part = dialogues[first : first + _DIALOGUES_AT_ONCE]
            for dialogue, predictions in zip(part, predictions_of(predictors, part), strict=True):
                disagreements += disagreements_in(dialogue, predictions, predictors[0].slots)
            bar.update(count_turns(part))
    return disagreements
