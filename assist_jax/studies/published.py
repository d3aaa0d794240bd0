"""Test scores from the ASSIST and MetaASSIST papers (arXiv 2202.13024 and 2210.12397)."""

from collections.abc import Sequence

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
