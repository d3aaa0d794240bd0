"""The studies that look at what pseudo labels change: slot by slot, and turn by turn."""

from collections import Counter
from collections.abc import Iterator, Sequence

from assist_jax.dialogue import NONE, Dialogue, State
from assist_jax.runs.pseudo_labels import PseudoLabels
from assist_jax.runs.tables import alpha_title
from assist_jax.storage import digest
from assist_jax.studies import comparisons
from assist_jax.studies.comparisons import assist_alpha
from assist_jax.studies.findings import Chart, Findings, Row, slot_series
from assist_jax.studies.trials import Study, mean

_KINDS = ("only pseudo is filled", "only noisy is filled", "two values")


def slots(study: Study) -> Findings:
    """Finds each slot's error rate with and without pseudo labels. The worst slots come first."""
    measured = {"noisy": study.primary(alpha=0.0), "ASSIST": study.primary(alpha=assist_alpha(study))}
    rows: list[Row] = []
    for slot in study.run.schema.slots:
        errors = {
            name: mean([100 - report["by_slot"][slot]["sa"] for report in own.reports]) or 0.0
            for name, own in measured.items()
        }
        rows.append({"slot": slot, **errors, "change": round(errors["ASSIST"] - errors["noisy"], 4)})
    rows.sort(key=lambda row: -row["noisy"])
    chart = Chart("turns with a wrong value (%)", slot_series(rows, measured))
    better, worse = (sum(sign * row["change"] > 0 for row in rows) for sign in (-1, 1))
    notes = [
        f"ASSIST (--alpha={alpha_title(assist_alpha(study))}) lowers the error rate of {better} of {len(rows)} slots, "
        f"and raises that of {worse}."
    ]
    return Findings({"Error rate of each slot (%)": rows}, [chart], notes)


def examples(study: Study) -> Findings:
    """Finds how often noisy and pseudo labels agree, and draws a sample of the turns where they disagree."""
    teachers = study.trials()
    agreements = [teacher.label()["agreement"] for teacher in teachers]
    agreement = {metric.upper(): mean([seed[metric] for seed in agreements]) for metric in ("jga", "jta", "sa", "gca")}
    pseudo = PseudoLabels(teachers[0], teachers[0].stages["aux"]).load()
    disagreements = list(_disagreements(study.run.dialogues("train"), pseudo))
    counts = Counter(
        (row["slot"], _KINDS[(row["noisy"] != NONE) + (NONE not in _values(row))]) for row in disagreements
    )
    by_slot: list[Row] = [{"slot": s} | {kind: counts[s, kind] for kind in _KINDS} for s in study.run.schema.slots]
    by_slot.sort(key=lambda row: -sum(row[kind] for kind in _KINDS))
    total = {"slot": "all"} | {kind: sum(row[kind] for row in by_slot) for kind in _KINDS}
    sample = sorted(disagreements, key=lambda row: digest(row["dialogue"], row["turn"], row["slot"]))[
        : study.config.examples
    ]
    tables: dict[str, list[Row]] = {
        "Agreement of pseudo with noisy labels": [{"turns": agreements[0]["turns"]} | agreement],
        "Disagreements, counted where they begin": [total, *by_slot],
    }
    chart = Chart("disagreements", slot_series(by_slot, _KINDS))
    notes = [
        f"The counts and the sample, which is drawn at random, are of seed {study.seeds[0]}. Turns count from 0.",
    ]
    return Findings(
        tables | ({"A sample": sample} if sample else {}), [chart], notes, [comparisons.AGREEMENT, comparisons.NOTE]
    )


def _values(row: Row) -> tuple[str, str]:
    return row["noisy"], row["pseudo"]


def _disagreements(noisy: Sequence[Dialogue], pseudo: Sequence[Dialogue]) -> Iterator[Row]:
    """Yields each turn and slot where the two labels differ, unless they differed just so a turn earlier."""
    for labelled, predicted in zip(noisy, pseudo, strict=True):
        before: dict[str, tuple[str, str]] = {}
        for index, (turn, state) in enumerate(zip(labelled.turns, predicted.states, strict=True)):
            now = _differences(turn.state or {}, state)
            for slot, (own, other) in now.items():
                if before.get(slot) != (own, other):
                    texts = {"system": turn.system, "user": turn.user}
                    yield {"dialogue": labelled.id, "turn": index, **texts, "slot": slot, "noisy": own, "pseudo": other}
            before = now


def _differences(first: State, second: State) -> dict[str, tuple[str, str]]:
    slots = sorted({slot for slot, _ in first.items() ^ second.items()})
    return {slot: (first.get(slot, NONE), second.get(slot, NONE)) for slot in slots}
