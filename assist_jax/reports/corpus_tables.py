"""What `prepare` prints about the corpus that it read."""

from collections.abc import Mapping, Sequence
from typing import Any

from assist_jax.corpus.collection import Part
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.prepared import describe
from assist_jax.corpus.schema import Schema
from assist_jax.errors import some
from assist_jax.reports.table import Table

_EXAMPLE_TURNS, _WIDTH = 4, 160


def corpus_table(splits: Mapping[str, Sequence[Dialogue]], schema: Schema) -> str:
    """Returns `intake_table` for splits that are already in memory."""
    return intake_table(describe({split: Part(list(own), split, "") for split, own in splits.items()}, schema))


def intake_table(account: Mapping[str, Any]) -> str:
    """Returns a dialogue, the fields, the splits and the slots as text, given what `prepared.describe` returns."""
    columns, slots = ("format", "dialogues", "turns", "slots"), account["slots"]
    rows = [[split, *(about[column] for column in columns)] for split, about in account["splits"].items()]
    fields = {about["source"]: about["fields"] for about in account["splits"].values() if about.get("fields")}
    lines = [
        *_example_lines(account.get("example")),
        *(_one_line(f"{source}: {named}") for source, named in fields.items()),
        Table(["split", *columns], rows).text(),
        f"{len(slots)} slots, {sum(slots.values())} candidates (--candidates={account['candidates']}): "
        + some(map(_one_line, slots), 40),
        *(f"{len(names)} dialogue(s) are in both {pair}" for pair, names in account["shared"].items()),
    ]
    if account["unreachable_share"] is not None:
        lines.append(f"{account['unreachable_share']:.2f}% of test turns hold a value that is no candidate")
    return "\n".join([*lines, *noise_note(account["label_noise"])])


def noise_note(share: float | None) -> list[str]:
    """Returns the line that says that noise was injected into the labels, or no line if it was not."""
    return [f"Noise was injected into the training labels (--label_noise={share:g})."] if share else []


def _example_lines(dialogue: Mapping[str, Any] | None) -> list[str]:
    if dialogue is None:
        return []
    lines, turns = [f"Dialogue {dialogue['id']}, as it was read:"], dialogue["turns"]
    for turn in turns[:_EXAMPLE_TURNS]:
        labels = (turn.get("state") or {}).items()
        state = ", ".join(f"{slot}={value if isinstance(value, str) else value[0]}" for slot, value in labels)
        said = [(speaker, turn[speaker]) for speaker in ("system", "user") if turn[speaker] or speaker == "user"]
        lines += [f"  {title:<6}  {text}" for title, text in (*said, ("state", state or "(empty)"))]
    more = [f"  and {len(turns) - _EXAMPLE_TURNS} more turn(s)"] if len(turns) > _EXAMPLE_TURNS else []
    return [*(_one_line(line[:_WIDTH]) + "..." * (len(line) > _WIDTH) for line in lines), *more, ""]


def _one_line(text: str) -> str:
    """Replaces line breaks and terminal codes in a user's text by spaces."""
    return "".join(character if character.isprintable() else " " for character in text)
