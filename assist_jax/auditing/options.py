"""The flags that only `audit` reads."""

from dataclasses import dataclass

from assist_jax.config import Checked, setting


@dataclass(frozen=True)
class AuditOptions(Checked):
    """What an audit leaves out and writes, and what a review may add to a corpus."""

    label_studio: str = setting(
        "", "A .json file to write the suspects to as Label Studio tasks. Their labeling config goes beside it as .xml."
    )
    reviewed: str = setting("", "An earlier review's decisions. The labels that it kept are not listed again.")
    allow_new: bool = setting(False, "Let --apply write values and slots that the corpus does not have yet.")
    fold_epochs: int | None = setting(
        None,
        "Epochs of the two trackers that audit trains without a clean set. Unset: 2, or more for a small corpus.",
        low=1,
    )
