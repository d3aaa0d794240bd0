"""Checks `--alpha=auto`, and the two assumptions of Theorem 1, on dialogues whose truth is known."""

from collections.abc import Callable
from typing import Any

import numpy as np

from assist_jax.corpus import demo
from assist_jax.corpus.intake import read_split
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.errors import UserError
from assist_jax.runs.pseudo_labels import PseudoLabels
from assist_jax.runs.training_data import estimated_alpha, heldout_predictions
from assist_jax.scoring.label_errors import differences
from assist_jax.scoring.scores import RESAMPLES, rounded
from assist_jax.studies.findings import Chart, Findings, Row, slot_series
from assist_jax.studies.trials import Study, Trial

Labelled = list[Dialogue]


def theorem(study: Study) -> Findings:
    """Sets the estimated alphas beside the true ones, measures the error of each mix, and tests each assumption."""
    summary, assumptions, by_slot = list[Row](), list[Row](), list[Row]()
    for seed, teacher in zip(study.seeds, study.trials(), strict=True):
        truth, noisy, pseudo = _known(teacher, study.config.noisy_labels)
        aux = teacher.stages["aux"]
        estimate, slots = estimated_alpha(teacher, aux, PseudoLabels(teacher, aux).load()), teacher.schema.slots
        noisy_wrong, pseudo_wrong = (_wrong(truth, labels, slots) for labels in (noisy, pseudo))
        both = noisy_wrong & pseudo_wrong
        # Half the squared error of one-hot labels, and half the product of the two errors, in percent.
        n, p = 100 * noisy_wrong.mean(0), 100 * pseudo_wrong.mean(0)
        shared = 100 * (both * np.where(_wrong(noisy, pseudo, slots), 0.5, 1)).mean(0)
        alphas = {
            "auto": estimate.alpha,
            "Theorem 1, true errors": n / (n + p).clip(1e-12),
            "best, without its assumptions": ((n - shared) / (n + p - 2 * shared).clip(1e-12)).clip(0, 1),
        }
        parted = (n + p - 2 * shared) + 1e-12
        for name, a in ({"noisy only": 0 * n, "pseudo only": 0 * n + 1} | alphas).items():
            promised = (1 - a) ** 2 * n + a**2 * p
            cells = [np.average(a, weights=parted), np.mean(promised + 2 * a * (1 - a) * shared), promised.mean()]
            columns = ("mean alpha", "error of the mix", "if the assumptions held")
            summary.append({"seed": seed, "alpha": name} | dict(zip(columns, map(rounded, cells), strict=True)))
        assumptions.append({"seed": seed, "dialogues": len(truth)} | _tests(truth, pseudo, slots, noisy_wrong))
        errors = {"noisy error": n, "estimated": 100 * estimate.noisy_error, "pseudo error": p}
        by_slot = by_slot or [
            {"slot": slot} | {name: rounded(values[s]) for name, values in (errors | alphas).items()}
            for s, slot in enumerate(slots)
        ]
    notes = [
        "An error is half the squared distance from the true one-hot label, in percent: for one kind of label, its "
        "error rate. The mean alpha weighs each slot by its disagreements. The slots are of the first seed.",
        "Independent errors would coincide at 1 times chance, given the slot and whether it is truly filled. "
        "Unbiased pseudo labels would fill as many slots as the truth.",
    ]
    chart = Chart("alpha", slot_series(by_slot, alphas))
    return Findings({"The mixes": summary, "The assumptions": assumptions, "By slot": by_slot}, [chart], notes)


def _wrong(truth: Labelled, labels: Labelled, slots: tuple[str, ...]) -> np.ndarray:
    return np.asarray(differences(truth, labels, slots).any(0))


def _known(teacher: Trial, noisy_labels: str) -> tuple[Labelled, Labelled, Labelled]:
    """Returns the true, the noisy and the pseudo labels of the same dialogues."""
    train = teacher.dialogues("train")
    if not noisy_labels:
        truth = demo.generate({"train": len(train)}, noisy=False)["train"] if demo.ID_PREFIX in train[0].id else []
        if [[t.user for t in d.turns] for d in truth] != [[t.user for t in d.turns] for d in train]:
            raise UserError("--study=theorem needs noisy labels for the clean dialogues; give --noisy_labels=CORPUS")
        teacher.label()
        return truth, train, PseudoLabels(teacher, teacher.stages["aux"]).load()
    noisy = {(dialogue.id, len(dialogue.turns)): dialogue for dialogue in read_split(noisy_labels, "dev").dialogues}
    teacher.label()
    pairs = zip(*heldout_predictions(teacher, teacher.stages["aux"]), strict=True)
    found = [(true, noisy[key], own) for true, own in pairs if (key := (true.id, len(true.turns))) in noisy]
    if not found:
        raise UserError(f"--noisy_labels={noisy_labels} has none of the held-out dialogues; give their noisy labels")
    return [row[0] for row in found], [row[1] for row in found], [row[2] for row in found]


def _tests(truth: Labelled, pseudo: Labelled, slots: tuple[str, ...], noisy_wrong: np.ndarray) -> Row:
    kinds = differences(truth, pseudo, slots)
    pseudo_wrong = np.asarray(kinds.any(0))
    empty = [Dialogue(dialogue.id, (Turn(state={}),) * len(dialogue.turns)) for dialogue in truth]
    filled = _wrong(truth, empty, slots)
    starts = np.cumsum([0, *(len(dialogue.turns) for dialogue in truth[:-1])])

    def interval(statistic: Callable[..., Any], *cells: np.ndarray) -> dict[str, float | None]:
        sums = np.stack([np.add.reduceat(table.astype(np.float32), starts) for table in cells])
        rng, count = np.random.default_rng(0), len(starts)
        weights = [np.ones(count), *rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)]
        whole, *samples = (statistic(*(weight.astype(np.float32) @ sums)) for weight in weights)
        low, high = np.percentile(samples, [2.5, 97.5])
        return {"value": rounded(whole), "low": rounded(low), "high": rounded(high)}

    def strata(cells: np.ndarray) -> np.ndarray:
        return np.concatenate([cells & filled, cells & ~filled], axis=1)

    return {
        "errors coincide, times chance": interval(
            lambda n, p, both, cells: both.sum() / max(1e-9, (n * p / cells.clip(1)).sum()),
            *map(strata, (noisy_wrong, pseudo_wrong, noisy_wrong & pseudo_wrong, filled | ~filled)),
        ),
        "pseudo labels fill more than the truth (%)": interval(
            lambda added, missed, true: 100 * (added - missed).sum() / max(1, true.sum()), kinds[0], kinds[1], filled
        ),
    }
