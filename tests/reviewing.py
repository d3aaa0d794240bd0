"""What the tests of the review page share: writing a page, and reading it as a reviewer does."""

from assist_jax.auditing.history import read_applied, read_history, standing
from assist_jax.auditing.review_page import apply_command, write_review
from assist_jax.auditing.suspects import worth_cleaning

LISTED_LABELS = """() => [...document.querySelectorAll(".turn")].map(turn => [...turn.querySelectorAll(".label")].map(
    label => [label.querySelector(".slot").textContent, label.querySelector(".written:not(.empty)")?.textContent]))"""


def write_page(path, audited, suspects, most=1000, title="labels", drafts=()):
    """Writes the page that `audit` would write if it found these suspects, and returns its address."""
    summary = {"corpus": title, "suspects": len(suspects), "calibrated": True, "clean_next": worth_cleaning(suspects)}
    summary["label_next"] = []
    own = read_history(audited).own
    earlier = standing(audited, own, read_applied(audited, audited.beside, own).review)
    write_review(path, summary, suspects, audited, most, apply_command(audited, {}), earlier, drafts)
    return path.as_uri()


def as_states(listed):
    """The states as a reader takes them from `LISTED_LABELS`: a slot that a turn does not list keeps its value."""
    result = [{}]
    for pairs in listed:
        result.append({slot: value for slot, value in (result[-1] | dict(map(tuple, pairs))).items() if value})
    return result[1:]
