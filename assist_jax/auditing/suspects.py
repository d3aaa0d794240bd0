"""Runs trackers over dialogues, ranks the labels that they disagree with, and drafts states where there are none."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from assist_jax.auditing.audited import Audited
from assist_jax.auditing.decisions import text_digest
from assist_jax.auditing.evidence import Circumstances, Disagreement, circumstances_of, disagreements_in, predictions_of
from assist_jax.auditing.judges import FOLDS, CrossFit
from assist_jax.auditing.probabilities import Change, can_calibrate, changes_in, fit_weights, noise_scores, scores
from assist_jax.auditing.second_opinion import Objection, SecondOpinion, rescored
from assist_jax.console import log, progress_bar
from assist_jax.corpus.gaps import held_to_labels
from assist_jax.dialogue import Dialogue, count_turns, labelled_pairs
from assist_jax.errors import UserError, some
from assist_jax.models.model import Model
from assist_jax.runs.corrector_labels import shown
from assist_jax.runtime.devices import Devices
from assist_jax.storage import replacing
from assist_jax.trackers.interface import History, Predictor, tokenize

_DIALOGUES_AT_ONCE = 1000


class Suspect(NamedTuple):
    """A label that may be wrong from `turn` on. None is the empty slot; `score` is the probability that it is wrong."""

    id: str
    turn: int
    slot: str
    label: str | None
    suggestion: str | None
    score: float


class Findings(NamedTuple):
    """What is gathered from the trackers' predictions for the audited dialogues."""

    disagreements: list[Disagreement]
    circumstances: list[Circumstances]
    changes: list[Change]
    objections: list[Objection]

    def extend(self, more: "Findings") -> None:
        """Adds the findings in further dialogues."""
        self.disagreements.extend(more.disagreements)
        self.circumstances.extend(more.circumstances)
        self.changes.extend(more.changes)
        self.objections.extend(more.objections)


def find_suspects(
    models: Sequence[Model],
    dialogues: Sequence[Dialogue],
    clean: Sequence[Dialogue],
    devices: Devices,
    opinion: SecondOpinion | None = None,
) -> list[Suspect]:
    """Returns the suspect labels, with the likeliest error first.

    Args:
        models: The trackers, whose probabilities are averaged.
        dialogues: The labelled dialogues to audit.
        clean: Dialogues with right labels that no tracker has trained on. Without them, the scores only rank.
        devices: Where the trackers run.
        opinion: Another model's labels for the dialogues, as further evidence.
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
    found, false_alarms = _findings(predictors, dialogues, "audit", opinion), _findings(predictors, clean, "")
    weights = fit_weights(found.disagreements, count_turns(dialogues), false_alarms.disagreements, count_turns(clean))
    return _ranked(found, scores(found.disagreements, weights), opinion)


def cross_fitted_suspects(
    trackers: CrossFit, dialogues: Sequence[Dialogue], devices: Devices, opinion: SecondOpinion | None = None
) -> tuple[list[Suspect], bool]:
    """Returns the suspect labels of a corpus without a clean set, and whether their scores are more than a ranking.

    Args:
        trackers: The folds, whose trackers are trained if they have not been.
        dialogues: The labelled dialogues to audit, which are some or all of those in the folds.
        devices: Where the trackers run.
        opinion: Another model's labels for the dialogues, as further evidence.
    """
    found = Findings([], [], [], [])
    for fold in range(FOLDS):
        if own := [dialogue for dialogue in dialogues if dialogue.turns and trackers.fold_of(dialogue) == fold]:
            found.extend(_findings([trackers.judge_of(fold).predictor(devices, ranked=True)], own, "audit", opinion))
    if not (calibrated := can_calibrate(found.changes)) and dialogues:
        log.warning(
            f"the labels share {sum(change.is_shared for change in found.changes)} of the {len(found.changes)} values "
            "that the trackers set, which is too few to calibrate on, so the scores only rank the suspects; "
            "more dialogues, more --fold_epochs or another --encoder may help"
        )
    return _ranked(found, noise_scores(found.disagreements, found.circumstances, found.changes), opinion), calibrated


def worth_cleaning(suspects: Sequence[Suspect], most: int = 20) -> list[dict[str, Any]]:
    """Returns up to `most` dialogues, beginning with the one whose `suspects` are expected to hold the most errors."""
    expected: dict[str, float] = {}
    for suspect in suspects:
        expected[suspect.id] = expected.get(suspect.id, 0.0) + suspect.score
    counts, names = Counter(suspect.id for suspect in suspects), sorted(expected, key=lambda name: -expected[name])
    return [
        {"id": name, "expected_errors": round(expected[name], 2), "suspects": counts[name]} for name in names[:most]
    ]


def suspect_records(suspects: Sequence[Suspect], audited: Audited) -> list[dict[str, Any]]:
    """Returns the suspects as dicts, with the keys that keep each from being applied to another dialogue."""
    texts = {dialogue.id: text_digest(dialogue) for dialogue in audited.dialogues}
    return [suspect._asdict() | {"split": audited.split, "text_digest": texts[suspect.id]} for suspect in suspects]


def write_suspects(path: Path, records: Sequence[dict[str, Any]]) -> None:
    """Writes the `suspect_records` to `path` as JSON Lines, either whole or not at all."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _findings(
    predictors: Sequence[Predictor], dialogues: Sequence[Dialogue], title: str, opinion: SecondOpinion | None = None
) -> Findings:
    findings, slots = Findings([], [], [], []), predictors[0].slots
    with progress_bar(title, count_turns(dialogues)) as bar:
        for first in range(0, len(dialogues), _DIALOGUES_AT_ONCE):
            part = dialogues[first : first + _DIALOGUES_AT_ONCE]
            for dialogue, predictions in zip(part, predictions_of(predictors, part), strict=True):
                own = disagreements_in(dialogue, predictions, slots)
                findings.disagreements.extend(own)
                findings.circumstances.extend(circumstances_of(found, dialogue, predictions) for found in own)
                findings.changes.extend(changes_in(dialogue, predictions))
                findings.objections.extend(opinion.objections(dialogue, predictions, slots) if opinion else ())
            bar.update(count_turns(part))
    return findings


def _ranked(findings: Findings, chances: list[float], opinion: SecondOpinion | None) -> list[Suspect]:
    """Returns the suspects in order, given the chance that each of the trackers' disagreements is an error."""
    if opinion:
        chances, further = rescored(chances, list(map(opinion.side, findings.disagreements)), findings.objections)
        chances += further
        log.info(f"--pseudo_labels raises {len(further)} suspect(s) beside the trackers' {len(findings.disagreements)}")
    cells = [found[:5] for found in findings.disagreements] + [found[:5] for found in findings.objections]
    scored = sorted(zip(chances, cells, strict=True), key=lambda pair: -pair[0])
    return [Suspect(*cell, round(score, 4)) for score, cell in scored]


class Draft(NamedTuple):
    """A dialogue with a tracker's states in its gaps."""

    dialogue: Dialogue
    doubt: float
    """The number of mistakes that the tracker expects to have made in it. A checker's corrections teach that much."""


def drafts_of(predictor: Predictor, dialogues: Sequence[Dialogue]) -> list[Draft]:
    """Returns a draft of each dialogue from a `ranked` predictor, with the most doubtful first."""
    tokens, drafts = shown(predictor, dialogues, tokenize(predictor.inputs, dialogues)), []
    for dialogue, readings in zip(dialogues, predictor.read(list(map(History, tokens))), strict=True):
        doubt = sum(1 - ranking[0][1] for reading in readings for ranking in reading.rankings.values())
        tracked = dialogue.relabelled(reading.state for reading in readings)
        drafts.append(Draft(held_to_labels(tracked, dialogue), round(doubt, 2)))
    return sorted(drafts, key=lambda draft: -draft.doubt)
