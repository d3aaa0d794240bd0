"""Writes suspects as Label Studio tasks, and reads that tool's export as the lines of a decisions file.

A task is one suspect. Its `data` holds what identifies the label, so an export needs no other file to be applied. The
trackers' suggestion is the task's prediction, and only a submitted annotation counts as a decision.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from assist_jax import __version__
from assist_jax.console import log
from assist_jax.corpus.files.records import Malformed, part, value_text
from assist_jax.dialogue import Dialogue
from assist_jax.errors import UserError
from assist_jax.storage import replacing

LABELING_CONFIG = """\
<View>
  <!-- The labeling config for the tasks that assist-jax audit writes. -->
  <View style="position: sticky; top: 0; z-index: 2; padding-bottom: 8px; background: var(--color-neutral-background)">
    <Text name="question" value="$question"/>
    <Choices name="verdict" toName="dialogue" choice="single-radio" showInline="true" required="true">
      <Choice value="Accept"/>
      <Choice value="Reject"/>
      <Choice value="Edit"/>
    </Choices>
    <TextArea name="right_value" toName="dialogue" rows="1" maxSubmissions="1" editable="true"
              placeholder="To edit, type the right value, or none for an empty slot"/>
  </View>
  <Paragraphs name="dialogue" value="$dialogue" layout="dialogue"/>
</View>
"""
_SUSPECT_KEYS = ("turn", "slot", "label", "suggestion", "score", "split", "text_digest")
_ADVICE = "export the project of audit's tasks as JSON or JSON-MIN"

Answer = tuple[list[Any], list[Any]]
"""What one annotation holds: the chosen verdicts, and the typed values."""


def config_path(tasks: Path) -> Path:
    """Returns the place of the labeling config that goes with the file `tasks`."""
    if tasks.suffix.lower() != ".json":
        raise UserError(f"--label_studio={tasks} must end in .json, since Label Studio goes by a file's ending")
    return tasks.with_suffix(".xml")


def write_tasks(path: Path, suspects: Sequence[dict[str, Any]], dialogues: Sequence[Dialogue]) -> None:
    """Writes a task for each suspect to the JSON file `path`, and the labeling config beside it.

    Args:
        path: The file of tasks.
        suspects: The `suspect_records`, in the order in which they should be reviewed.
        dialogues: The audited dialogues, whose text the tasks show.
    """
    by_id = {dialogue.id: dialogue for dialogue in dialogues}
    with replacing(path) as draft, replacing(config_path(path)) as config:
        with draft.open("w", encoding="utf-8", newline="\n") as file:
            file.write("[")
            for index, suspect in enumerate(suspects):
                file.write(",\n" * bool(index) + json.dumps(_task(suspect, by_id[suspect["id"]]), ensure_ascii=False))
            file.write("]\n")
        config.write_text(LABELING_CONFIG, encoding="utf-8", newline="\n")


def as_decision_lines(records: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Turns each exported task into a line for each of its annotations, and passes any other record through.

    Args:
        records: For each record, its place for messages and its content.
    """
    unanswered = 0
    for where, record in records:
        if not _is_task(record):
            yield where, record
            continue
        task = f"{where}, task {record['id']}" if record.get("id") else where
        try:
            data, answers = _of_full_export(record) if "data" in record else _of_minimal_export(record)
            lines = [(task + name, _line(data, *answer)) for name, answer in answers.items() if any(answer)]
        except Malformed as error:
            raise UserError(f"{task}: {error}") from None
        unanswered += not lines
        yield from lines
    if unanswered:
        log.warning(f"{unanswered} Label Studio task(s) were skipped or have no annotation, and change nothing")


def _task(suspect: dict[str, Any], dialogue: Dialogue) -> dict[str, Any]:
    slot, first = suspect["slot"], suspect["turn"]
    label, suggestion = (f"\u201c{suspect[key]}\u201d" if suspect[key] else "empty" for key in ("label", "suggestion"))
    question = f"Turn {first}: {slot} is labelled {label}. Should it be {suggestion}?"
    paragraphs, before = [], None
    for number, turn in enumerate(dialogue.turns):
        value = (turn.state or {}).get(slot)
        paragraphs += [{"author": "System", "text": turn.system}] * bool(turn.system)
        paragraphs.append({"author": "User", "text": turn.user})
        if number == first:
            paragraphs.append({"author": "Suspect", "text": question})
        elif value != before:
            paragraphs.append({"author": "Label", "text": f"Turn {number}: {slot} is {value or 'empty'}."})
        before = value
    here = dialogue.turns[first]
    said = [f"System: {here.system}"] * bool(here.system) + [f"User: {here.user}"]
    accept = {"from_name": "verdict", "to_name": "dialogue", "type": "choices", "value": {"choices": ["Accept"]}}
    return {
        "data": {
            "dialogue_id": suspect["id"],
            **{key: suspect[key] for key in _SUSPECT_KEYS},
            "question": "\n".join([question, *said]),
            "dialogue": paragraphs,
        },
        "predictions": [{"model_version": f"assist-jax {__version__}", "score": suspect["score"], "result": [accept]}],
    }


def _is_task(record: Any) -> bool:
    """Tells a task from a line of ours that has some further keys."""
    return isinstance(record, dict) and (
        isinstance(record.get("data"), dict) or {"dialogue_id", "question"} <= {*record}
    )


def _of_full_export(task: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Answer]]:
    """Reads the format JSON. An annotation that is marked as the ground truth overrules the task's others."""
    submitted = [a for a in part(task, "annotations", list, []) if not part(a, "was_cancelled", object, False)]
    answers: dict[str, Answer] = {}
    for index, annotation in enumerate([a for a in submitted if a.get("ground_truth")] or submitted):
        results = part(annotation, "result", list, [])
        values = {part(result, "from_name", str, ""): part(result, "value", dict, {}) for result in results}
        if values and not values.keys() & {"verdict", "right_value"}:
            raise Malformed("its annotation has no verdict; use the labeling config that audit wrote with the tasks")
        answers[f", annotation {annotation.get('id', index)}"] = (
            part(values.get("verdict", {}), "choices", list, []),
            _as_list(values.get("right_value", {}).get("text")),
        )
    return part(task, "data", dict), answers


def _of_minimal_export(row: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Answer]]:
    """Reads the format JSON-MIN, which has one flat row for each annotation."""
    name = f", annotation {row['annotation_id']}" if row.get("annotation_id") else ""
    return row, {name: (_as_list(row.get("verdict")), _as_list(row.get("right_value")))}


def _as_list(value: Any) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if item is not None and str(item).strip()]


def _line(data: dict[str, Any], verdicts: list[Any], typed: list[Any]) -> dict[str, Any]:
    if missing := [key for key in ("dialogue_id", "turn", "slot") if key not in data]:
        raise Malformed(f'its data has no "{missing[0]}"; {_ADVICE}')
    if len(verdicts) > 1 or len(typed) > 1:
        raise Malformed("its annotation has several verdicts or values; leave one of each")
    line = {"id": data["dialogue_id"], **{key: data.get(key) for key in _SUSPECT_KEYS}}
    verdict = str(verdicts[0]).lower() if verdicts else "edit"
    if not typed:
        if verdict == "edit":
            raise Malformed("Edit is chosen, but no value is typed; type the right one, or none for an empty slot")
        return line | {"decision": verdict}
    # Accept is chosen beforehand by the prediction, so a typed value overrules it. Reject was chosen on purpose.
    if verdict == "reject" and value_text(typed[0], "right_value") != value_text(line["label"], "label"):
        raise Malformed(f"Reject keeps the label, but {typed[0]!r} is typed as well; choose Edit, or remove the value")
    return line | {"decision": "edit", "value": typed[0]}
