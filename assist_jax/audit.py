"""Ranks suspect labels, writes a page to review them on, and applies the review.

assist-jax audit --input=noisy.csv --report=review.html
assist-jax audit --input=logs.jsonl --schema=slots.json --report=review.html
assist-jax audit --run_dir=runs/mine --data=runs/mine/data --out=suspects.jsonl --report=review.html
assist-jax audit --run_dir=runs/mine --data=runs/mine/data --apply=decisions.jsonl
"""

from assist_jax import commands
from assist_jax.auditing.api import apply_review, audit_labels
from assist_jax.auditing.review_page import applied_text, audit_table
from assist_jax.options import TableOptions

OWN_FLAGS: commands.FlagGroups = {
    "Common": "recipe data run_dir split input out report json",
    "Finding suspects": "model schema pseudo_labels reviewed label_studio report_dialogues plugins",
    "Without a clean set": "encoder fold_epochs",
    "Applying a review": "apply allow_new overwrite",
    "Reading files": "columns blank_rows",
    "More on reading files": TableOptions,
}


def main() -> None:
    """Prints the likeliest errors, or with --apply writes the corrected corpus."""
    flags = commands.given_flags()
    if decisions := flags.pop("apply", None):
        commands.show(apply_review(decisions, save=True, **flags).summary, applied_text)
    else:
        commands.show(audit_labels(**flags)[1], audit_table)


if __name__ == "__main__":
    commands.run(main, own_flags=OWN_FLAGS)
