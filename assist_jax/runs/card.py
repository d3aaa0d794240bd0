"""A model folder's card, which tells someone who is handed the folder what the model is, and what it is not."""

from collections.abc import Mapping
from typing import Any

from assist_jax import __version__
from assist_jax.config import METRICS
from assist_jax.corpus.schema import Schema
from assist_jax.display.table import Cell, Table, markdown_text
from assist_jax.errors import some
from assist_jax.runs.tables import alpha_title, trial_note

_SPLITS = {
    "train": "the noisy set",
    "clean": "the clean set, without the held-out fold",
    "heldout": "the held-out fold of the clean set",
    "dev": "the clean set",
}


def model_card(
    record: Mapping[str, Any],
    *,
    tracker: str,
    window: int,
    open_vocabulary: bool,
    schema: Schema,
    sizes: Mapping[str, tuple[int, int]],
    scores: Mapping[str, Any],
    unreachable_share: float,
    calibration_error: float | None,
) -> str:
    """Returns the card as Markdown.

    Args:
        record: How the model was trained, as its settings.json holds it.
        tracker: Its kind.
        window: The most tokens that it reads at a turn.
        open_vocabulary: Whether it can give a value that is no candidate.
        schema: Its slots and candidates.
        sizes: The dialogues and turns of each split that it was trained or validated on.
        scores: Its scores on the validation split.
        unreachable_share: The percentage of that split's turns with a gold value that is no candidate.
        calibration_error: That of its `value_confidence`, or None if it was not calibrated.
    """
    origin, validation = record["origin"], record["training"]["validation"]
    data: list[list[Cell]] = [
        [_SPLITS[split], "chose the epoch" if split == validation else "trained on", *size]
        for split, size in sizes.items()
    ]
    slots: list[list[Cell]] = [[slot, len(values), some(values, 3)] for slot, values in schema.values.items()]
    mix = (
        f" The noisy labels were mixed with a model's, at alpha={alpha_title(a)}." if (a := origin.get("alpha")) else ""
    )
    clean = (
        f", and the clean set's `{origin['dev_data']}`."
        if "dev_data" in origin
        else ". There was no clean set, so the held-out fold has noisy labels."
    )
    longer = "reads a longer turn in pieces" if "tracker_version" in origin else "cuts what is longer"
    limits = [
        "It fills only the slots above, and was measured only on dialogues like those that it was trained on.",
        ("It can copy a value that is no candidate." if open_vocabulary else "It can give no value but a candidate.")
        + f" {unreachable_share:.2f}% of the scored turns have such a value.",
        f"It reads at most {window} tokens at once, and {longer}.",
        "Its `confidence` is for one turn, and is near 1 for a value that is carried over. "
        + (
            "Its `value_confidence` is not calibrated, since it gave no values for clean dialogues that were new to it."
            if calibration_error is None
            else f"Its `value_confidence` has a calibration error of {calibration_error:.2f} points, "
            "cross-validated on the scored dialogues."
        ),
        "The candidates, here and in `schema.json`, are taken from the labels, and may hold personal data.",
    ]
    blocks = [
        "# Dialogue state tracker",
        *(f"**{note}**" for note in trial_note(origin.get("max_steps"))),
        f"This is the `{tracker}` tracker on {markdown_text(record['encoder'])}, trained by assist-jax {__version__}. "
        f"Its id is `{record['id']}`, and `settings.json` holds its flags. `assist_jax.Tracker.load(FOLDER)` opens it.",
        "## Slots",
        Table(["slot", "candidates", "the commonest"], slots).markdown(),
        "## Data",
        Table(["split", "use", "dialogues", "turns"], data).markdown(),
        f"The noisy set's fingerprint is `{origin['train_data']}`{clean}{mix}",
        *(["It was started from another tracker, whose card names that one's data."] * ("init_model_id" in origin)),
        "## Scores",
        Table([metric.upper() for metric in METRICS], [[scores[metric] for metric in METRICS]]).markdown(),
        f"These are percentages on {_SPLITS[validation]}, which chose the epoch"
        + (" and was also trained on" if record["training"].get("validation_trained_on") else "")
        + ", so they flatter. `assist-jax evaluate` writes the test scores to the run's `results.json`.",
        "## Limits",
        "\n".join(f"- {limit}" for limit in limits),
    ]
    return "\n\n".join(block.rstrip("\n") for block in blocks) + "\n"
