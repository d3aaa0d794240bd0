"""The studies that train a model for each of several settings and compare their scores."""

from collections.abc import Sequence
from typing import Any

from assist_jax.config import METRICS
from assist_jax.corpus.prepared import domains_of
from assist_jax.errors import UserError
from assist_jax.runs.tables import alpha_title
from assist_jax.studies.findings import Chart, Findings, Row, scored, series, slot_series
from assist_jax.studies.trials import Measured, Study, mean

NOTE = "Published figures are the papers', on MultiWOZ, with BERT-base and 1,000 clean dialogues."
VERSIONS = ("2.4", "2.0")

MAIN = {
    ("som_dst", "noisy"): ((66.78, 87.81, 98.38), (45.14, 77.86, 96.71)),
    ("som_dst", "pseudo"): ((68.69, 88.41, 98.55), (67.06, 87.95, 98.47)),
    ("som_dst", "ASSIST"): ((75.19, 91.02, 98.84), (70.83, 89.14, 98.61)),
    ("star", "noisy"): ((73.62, 90.45, 98.85), (48.30, 78.91, 97.10)),
    ("star", "pseudo"): ((71.01, 86.31, 98.69), (70.66, 85.93, 98.67)),
    ("star", "ASSIST"): ((79.41, 91.86, 99.14), (74.12, 88.93, 98.86)),
    ("aux_dst", "noisy"): ((70.37, 89.31, 98.67), (45.66, 78.76, 96.95)),
    ("aux_dst", "pseudo"): ((70.68, 86.82, 98.68), (70.39, 86.28, 98.67)),
    ("aux_dst", "ASSIST"): ((78.14, 91.03, 99.07), (73.82, 88.29, 98.84)),
}
"""(tracker, labels) to (JGA, JTA, SA) on each of `VERSIONS`, with AUX-DST as the auxiliary model."""

META_WITH_STAR = {"meta_s1": 77.80, "meta_s2": 80.10, "meta_s3": 79.37}
"""JGA on 2.4."""

DATA_MIX = {"T": (71.80, 45.66), "T+C": (76.89, 50.75), "T+P": (78.47, 73.82), "T+C+P": (78.92, 74.96)}
"""AUX-DST's JGA on each of `VERSIONS`, at the epoch that is best on test."""

AGREEMENT = "In the paper the auxiliary model agrees with the noisy labels at about 50 JGA and 75 JTA."


def jga(tracker: str, labels: str) -> dict[str, float]:
    """Returns the published JGAs that stand beside one of our rows, as columns."""
    return columns([scores[0] for scores in MAIN.get((tracker, labels), ())])


def columns(jgas: Sequence[float]) -> dict[str, float]:
    """Returns JGAs as columns, with one for each of the first `VERSIONS`."""
    return {f"published JGA, {version}": value for version, value in zip(VERSIONS, jgas, strict=False)}


def main(study: Study) -> Findings:
    """Compares each tracker on noisy labels, on pseudo labels and on both, under one auxiliary model."""
    rows, first = [], study.config.tracker_list[0]
    measured: dict[tuple[str, str], Measured] = {}
    for tracker in study.config.tracker_list:
        for labels, alpha in _three_ways(study).items():
            own = measured[tracker, labels] = study.primary(primary_model=tracker, alpha=alpha)
            row = scored(own, {"noisy": measured[tracker, "noisy"], first: measured[first, labels]})
            triples = zip(VERSIONS, MAIN.get((tracker, labels), ()), strict=False)
            beside = {f"published JGA / JTA / SA, {v}": " / ".join(f"{x:.2f}" for x in xs) for v, xs in triples}
            rows.append({"tracker": tracker, "labels": labels} | row | beside)
    auxiliary = [{"tracker": study.run.config.aux_model} | scored(study.auxiliary())]
    chart = Chart("JGA", series(rows, "tracker", by="labels"))
    return Findings({"Trackers by labels": rows, "The auxiliary model": auxiliary}, [chart], _notes(study), [NOTE])


def alpha(study: Study) -> Findings:
    """Compares fixed and learned alphas, each with the fixed one that is best on the validation dialogues."""
    measured = {value: study.primary(alpha=value) for value in study.config.alpha_list}
    fixed = [value for value in measured if not isinstance(value, str)]
    best = max(fixed, key=lambda value: measured[value].validation_score, default=None)
    against = {} if best is None else {f"alpha {best:g}": measured[best]}
    rows = []
    for value, own in measured.items():
        beside = jga(study.run.config.primary_model, "noisy" if value == 0 else "pseudo" if value == 1 else "")
        if value in META_WITH_STAR:
            beside = {"published JGA of STAR, 2.4": META_WITH_STAR[value]}
        rows.append({"alpha": alpha_title(value)} | scored(own, against) | beside)
    learned = {value: own.reports for value, own in measured.items() if isinstance(value, str)}
    by_slot: list[Row] = [
        {"slot": slot} | {name: mean([r["alphas"][slot] for r in reports]) for name, reports in learned.items()}
        for slot in study.run.schema.slots
    ]
    findings = Findings({"Scores by alpha": rows}, [Chart("JGA", series(rows, "alpha"), "alpha")], [], [NOTE])
    if best is not None:
        findings.notes.append(f"Of the fixed alphas, {best:g} is best on {measured[best].chooser}.")
    if paper := jga(study.run.config.primary_model, "ASSIST"):
        findings.published.append(
            "At the paper's best alpha: " + "; ".join(f"{k}: {v}" for k, v in paper.items()) + "."
        )
    if learned:
        findings.tables["The alphas used (of a meta scheme, the mean over training)"] = by_slot
        findings.charts.append(Chart("alpha", slot_series(by_slot, learned)))
    return findings


def clean_size(study: Study) -> Findings:
    """Compares clean sets of several sizes, under every metric."""
    whole, rows = len(study.run.dialogues("clean")), list[Row]()
    sizes = study.config.size_list or sorted({max(1, round(whole * tenths / 10)) for tenths in range(5, 11)})
    if max(sizes) > whole:
        raise UserError(f"--clean_sizes asks for {max(sizes)} dialogues; {whole} clean ones are there to train on")
    for size in sizes:
        flags: dict[str, Any] = {"clean_dialogues": size} if size < whole else {}
        measured = {labels: study.primary(alpha=alpha, **flags) for labels, alpha in _three_ways(study).items()}
        for labels, own in (measured | {"auxiliary": study.auxiliary(**flags)}).items():
            beside = jga(study.run.config.primary_model, labels) if size == whole else {}
            row = scored(own, {"noisy": measured["noisy"]}, METRICS)
            rows.append({"clean dialogues": size, "model": labels} | row | beside)
        agreements = [teacher.label()["agreement"] for teacher in study.trials(**flags)]
        agreement = {metric.upper(): mean([seed[metric] for seed in agreements]) for metric in METRICS}
        rows.append({"clean dialogues": size, "model": "auxiliary against noisy labels"} | agreement)
    charts = [
        Chart(metric, series(rows, "clean dialogues", metric, by="model"), "clean dialogues", lines=True)
        for metric in map(str.upper, METRICS)
    ]
    return Findings({"Scores by the size of the clean set": rows}, charts, _notes(study), [NOTE, AGREEMENT])


def aux_model(study: Study) -> Findings:
    """Compares the auxiliary trackers, alone and as the teacher of each primary one."""
    rows, teachers, assist = [], study.config.aux_tracker_list, assist_alpha(study)
    for tracker in (None, *study.config.tracker_list):
        measured = {
            teacher: study.primary(primary_model=tracker, aux_model=teacher, alpha=assist)
            if tracker
            else study.auxiliary(aux_model=teacher)
            for teacher in teachers
        }
        for teacher, own in measured.items():
            beside = jga(tracker, "ASSIST") if tracker and teacher == "aux_dst" else {}
            row = scored(own, {teachers[0]: measured[teachers[0]]})
            rows.append({"primary": tracker or "(the auxiliary model itself)", "auxiliary": teacher} | row | beside)
    chart = Chart("JGA", series(rows, "primary", by="auxiliary"))
    return Findings({"Scores by auxiliary model": rows}, [chart], _notes(study), [NOTE])


def domains(study: Study) -> Findings:
    """Leaves the dialogues of one domain at a time out of the clean set, and compares that with all and with none."""
    clean, assist, tracker = study.run.dialogues("clean"), assist_alpha(study), study.run.config.primary_model
    left = {domain: sum(domain not in domains_of([d]) for d in clean) for domain in domains_of(clean)}
    if not any(left.values()):
        raise UserError("--study=domains needs clean dialogues of two or more domains, with slots named DOMAIN-NAME")
    whole, none = study.primary(alpha=assist), study.primary(alpha=0.0)
    rows = [{"left out": "nothing", "clean dialogues": len(clean)} | scored(whole) | jga(tracker, "ASSIST")]
    for domain, count in left.items():
        row: Row = {"left out": domain, "clean dialogues": count}
        if count:
            own = study.primary(alpha=assist, clean_without=domain)
            row |= scored(own, {"whole": whole})
            for title, source in (("its JGA", own), ("its JGA, whole", whole), ("its JGA, noisy", none)):
                row[title] = mean([report["by_domain"].get(domain, {}).get("jga") for report in source.reports])
        rows.append(row)
    rows.append({"left out": "all", "clean dialogues": 0} | scored(none, {"whole": whole}) | jga(tracker, "noisy"))
    notes = [*_notes(study), "The candidates stay those of the whole clean set. `its JGA` is on the domain left out."]
    return Findings({"Scores by the domain left out": rows}, [Chart("JGA", series(rows, "left out"))], notes, [NOTE])


def data_mix(study: Study) -> Findings:
    """Compares training on the noisy Training set with and without the Clean set and the Pseudo labels."""
    assist = assist_alpha(study)
    measured = {mix: study.primary(alpha=assist if "P" in mix else 0.0, train_on_clean="C" in mix) for mix in DATA_MIX}
    rows = [
        {"trained on": mix} | scored(own, {"T": measured["T"]}) | columns(DATA_MIX[mix])
        for mix, own in measured.items()
    ]
    notes = [NOTE, "The published figures are AUX-DST's, at the epochs that were best on test."]
    return Findings({"Scores by training data": rows}, [Chart("JGA", series(rows, "trained on"))], _notes(study), notes)


def assist_alpha(study: Study) -> float | str:
    """Returns the alpha that ASSIST stands for in a study, which is the run's own and must not be 0."""
    if study.run.config.alpha == 0:
        raise UserError("this study sets ASSIST against --alpha=0; give another --alpha")
    return study.run.config.alpha


def _three_ways(study: Study) -> dict[str, float | str]:
    return {"noisy": 0.0, "pseudo": 1.0, "ASSIST": assist_alpha(study)}


def _notes(study: Study) -> list[str]:
    return [f"ASSIST is --alpha={alpha_title(study.run.config.alpha)}."]
