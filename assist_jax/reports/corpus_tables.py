"""What `prepare` prints about the corpus that it read."""

from collections.abc import Mapping, Sequence
from typing import Any

from assist_jax.corpus.collection import Part
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.prepared import describe
from assist_jax.corpus.schema import Schema
from assist_jax.errors import some
from assist_jax.reports.table import Table


def corpus_table(splits: Mapping[str, Sequence[Dialogue]], schema: Schema) -> str:
    """Returns `intake_table` for splits that are already in memory."""
    return intake_table(describe({split: Part(list(own), split, "") for split, own in splits.items()}, schema))


def intake_table(account: Mapping[str, Any]) -> str:
    """Returns the size of each split and the slots as text, given the result of `corpus.prepared.describe`."""
    columns, slots = ("format", "dialogues", "turns", "slots"), account["slots"]
    rows = [[split, *(about[column] for column in columns)] for split, about in account["splits"].items()]
    lines = [
        Table(["split", *columns], rows).text(),
        f"{len(slots)} slots, {sum(slots.values())} candidates (--candidates={account['candidates']}): "
        + some(("".join(filter(str.isprintable, slot)) for slot in slots), 40),
        *(f"{len(names)} dialogue(s) are in both {pair}" for pair, names in account["shared"].items()),
    ]
    if account["unreachable_share"] is not None:
        lines.append(f"{account['unreachable_share']:.2f}% of test turns hold a value that is no candidate")
    return "\n".join([*lines, *noise_note(account["label_noise"])])


def noise_note(share: float | None) -> list[str]:
    """Returns the line that says that noise was injected into the labels, or no line if it was not."""
    return [f"Noise was injected into the training labels (--label_noise={share:g})."] if share else []
