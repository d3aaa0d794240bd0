"""Scores `audit`'s suspects against true labels, beside cleanlab's rankings of the same probabilities.

    assist-jax audit --run_dir=runs/multiwoz24 --input=multiwoz21.zip --out=suspects.jsonl
    python benchmarks/audit_quality.py suspects.jsonl multiwoz21.zip multiwoz24.zip [runs/multiwoz24]

An error begins where a label is wrong, and it or the truth differs from the turn before. A suspect counts only at that
very turn. With the run folder, cleanlab must be installed. The corpora's test splits are read, or files of one split.
`demo` for both stands for the generated corpus's training labels, with and without their noise.
"""

import sys
from collections.abc import Iterator, Sequence
from json import loads
from pathlib import Path

import numpy as np

from assist_jax.auditing.decisions import review_of
from assist_jax.auditing.evidence import Predictions, compared, predictions_of
from assist_jax.auditing.fixes import apply_fixes, fitted
from assist_jax.auditing.suspects import Suspect
from assist_jax.corpus import demo
from assist_jax.corpus.intake import read_split
from assist_jax.dialogue import Dialogue, labelled_pairs
from assist_jax.display.table import Cell, Table
from assist_jax.models.model import Model
from assist_jax.runtime.devices import Devices, keep_compilations
from assist_jax.scoring.scores import score

Errors = dict[tuple[str, int, str], str | None]
"""The true value at each (dialogue, turn, slot) where an error begins."""
TOPS = (300, 1000)


def errors_of(noisy: Sequence[Dialogue], true: dict[str, Dialogue]) -> Errors:
    """Returns the turns at which the `noisy` labels begin to differ from those of the `true` dialogues."""
    errors: Errors = {}
    for dialogue in noisy:
        both = (dialogue.states, true[dialogue.id].states)
        for slot in {slot for states in both for state in states for slot in state}:
            pairs = [[compared(slot, state.get(slot)) for state in turn] for turn in zip(*both, strict=True)]
            for turn, (label, truth) in enumerate(pairs):
                if label != truth and (turn == 0 or pairs[turn - 1] != pairs[turn]):
                    errors[dialogue.id, turn, slot] = truth
    return errors


def measures(suspects: Sequence[Suspect], errors: Errors) -> Iterator[Cell]:
    """Yields precision, recall and the share of right suggestions, for each of `TOPS` and then for all suspects."""
    for top in (*TOPS, len(suspects)):
        found = [s for s in suspects[:top] if s[:3] in errors]
        right = sum(compared(s.slot, s.suggestion) == errors[s[:3]] for s in found)
        yield from (100 * len(found) / top, 100 * len(found) / len(errors), 100 * right / max(1, len(found)))


def cleanlab_suspects(
    noisy: Sequence[Dialogue], predictions: Sequence[Predictions], slots: Sequence[str], method: str, guided: int
) -> list[Suspect]:
    """Ranks labels with cleanlab, treating each slot as a classification of turns. A disagreement is listed once."""
    from cleanlab.rank import get_label_quality_scores

    suspects = []
    cells = [
        (d.id, turn, state, o) for d, o in zip(noisy, predictions, strict=True) for turn, state in enumerate(d.states)
    ]
    for slot in slots:
        beliefs = [own.about(turn, slot)[guided] for _, turn, _, own in cells]
        labels = [compared(slot, state.get(slot)) for _, _, state, _ in cells]
        classes = list(dict.fromkeys([None, *labels, *(compared(slot, v) for own in beliefs for v in own)]))
        number, probabilities = {value: n for n, value in enumerate(classes)}, np.zeros((len(cells), len(classes)))
        for row, own in zip(probabilities, beliefs, strict=True):
            for value, probability in own.items():
                row[number[compared(slot, value)]] += probability
        probabilities += (1 - probabilities.sum(1, keepdims=True)).clip(0) / len(classes)
        quality = get_label_quality_scores(np.array([number[v] for v in labels]), probabilities, method=method)
        pairs = list(zip(labels, (classes[n] for n in probabilities.argmax(1)), strict=True))
        for n, ((name, turn, *_), (label, best)) in enumerate(zip(cells, pairs, strict=True)):
            if label != best and (turn == 0 or pairs[n - 1] != pairs[n]):
                suspects.append(Suspect(name, turn, slot, label, best, 1 - quality[n]))
    return sorted(suspects, key=lambda suspect: -suspect.score)


def label_jga(noisy: Sequence[Dialogue], true: Sequence[Dialogue], accepted: Sequence[Suspect]) -> float | None:
    """Returns the JGA of the noisy labels once some suspects are accepted, as `audit --apply` would write them."""
    review = fitted(review_of(suspect._asdict() for suspect in accepted), noisy)
    fixed = {dialogue.id: dialogue for dialogue in apply_fixes(noisy, review.decisions)}
    slots = sorted({slot for slot, _ in labelled_pairs([*true, *fixed.values()])})
    return score(true, [fixed[dialogue.id] for dialogue in true], slots).summary()["jga"]


def main() -> None:
    """Prints the rankings' table, and our scores beside how often they came true."""
    file, noisy_corpus, true_corpus, *run = sys.argv[1:]
    noisy, true = (
        demo.generate(noisy=is_noisy)["train"] if corpus == "demo" else read_split(corpus, "test").dialogues
        for corpus, is_noisy in ((noisy_corpus, True), (true_corpus, False))
    )
    errors = errors_of(noisy, {dialogue.id: dialogue for dialogue in true})
    ours = [Suspect(*map(loads(line).get, Suspect._fields)) for line in Path(file).read_bytes().splitlines()]
    rankings = {"audit": ours}
    if run:
        keep_compilations()
        predictors = [Model.load(Path(run[0], stage)).predictor(Devices(), ranked=True) for stage in ("primary", "aux")]
        predictions = predictions_of(predictors, noisy)
        for guided, view in enumerate(("rollout", "given the last label")):
            for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy"):
                rankings[f"cleanlab {method}, {view}"] = cleanlab_suspects(
                    noisy, predictions, predictors[0].slots, method, guided
                )
    header = [f"{name} {top}" for top in (*TOPS, "all") for name in ("precision", "recall", "right")]
    print(f"{len(errors)} errors begin in {len(noisy)} dialogues")
    rows = [[name, len(suspects), *measures(suspects, errors)] for name, suspects in rankings.items()]
    print(Table(["ranking", "suspects", *header], rows, 1).text())
    for top in (ours[:count] for count in (*TOPS, len(ours))):
        print(f"mean score of the top {len(top)}: {np.mean([suspect.score for suspect in top]):.3f}")
    before, after = (label_jga(noisy, true, accepted) for accepted in ([], [s for s in ours if s.score > 0.5]))
    print(f"the labels' JGA: {before:.2f}, and {after:.2f} with every suspect over 0.5 accepted")
    bins = [[s for s in ours if min(4, int(5 * s.score)) == n] for n in range(5)]
    rows = [
        [len(b), float(np.mean([s.score for s in b])), float(np.mean([s[:3] in errors for s in b]))] for b in bins if b
    ]
    print(Table(["suspects", "mean score", "share that are errors"], rows).text())


if __name__ == "__main__":
    main()
