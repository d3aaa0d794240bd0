"""Suspects as Label Studio tasks, and that tool's two JSON exports as a review."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support import dialogue

from assist_jax import UserError
from assist_jax.auditing.api import apply_review
from assist_jax.auditing.audited import Audited
from assist_jax.auditing.label_studio import config_path, write_tasks
from assist_jax.auditing.suspects import Suspect, suspect_records

CORPUS = [dialogue(str(n), {"area": "north"}, {"area": "east"}) for n in range(6)] + [dialogue("x", {"area": "west"})]
SUSPECTS = [Suspect(str(n), 1, "area", "east", "west", 0.9) for n in range(6)]
ANSWERS = [("Accept", None), ("Reject", None), ("Edit", "north"), ("Accept", "none")]


@pytest.fixture
def tasks(tmp_path):
    write_tasks(tmp_path / "tasks.json", suspect_records(SUSPECTS, Audited(tmp_path, "", CORPUS)), CORPUS)
    return [task | {"id": 100 + n} for n, task in enumerate(json.loads((tmp_path / "tasks.json").read_text()))]


def annotation(verdict, typed=None, **more):
    result = [{"from_name": "verdict", "to_name": "dialogue", "type": "choices", "value": {"choices": [verdict]}}]
    text = {"from_name": "right_value", "to_name": "dialogue", "type": "textarea", "value": {"text": [typed]}}
    return {"result": result + [text] * bool(typed), "was_cancelled": False, "ground_truth": False, **more}


def areas(tmp_path, export):
    (tmp_path / "export.json").write_text(json.dumps(export))
    return [d["turns"][-1]["state"].get("area") for d in apply_review(tmp_path / "export.json", CORPUS).dialogues[:6]]


def test_the_tasks_fit_their_labeling_config(tasks, tmp_path):
    tags = {tag.get("name"): tag for tag in ElementTree.parse(config_path(tmp_path / "tasks.json")).iter()}
    data, [prediction] = tasks[0]["data"], tasks[0]["predictions"]
    assert all(tags[name].get("value").removeprefix("$") in data for name in ("question", "dialogue"))
    assert [line["author"] for line in data["dialogue"]] == ["User", "Label", "User", "Suspect"]
    [result] = prediction["result"]
    assert tags[result["from_name"]].get("toName") == result["to_name"]
    assert result["value"]["choices"][0] in [choice.get("value") for choice in tags[result["from_name"]]]


def test_only_submitted_annotations_of_the_full_export_count(tasks, tmp_path, caplog):
    for task, answer in zip(tasks, ANSWERS, strict=False):
        task["annotations"] = [annotation(*answer)]
    tasks[4]["annotations"] = [annotation("Accept", was_cancelled=True)]
    assert areas(tmp_path, tasks) == ["west", "east", "north", None, "east", "east"]
    assert "2 Label Studio task(s) were skipped" in caplog.text


def test_the_minimal_export_gives_the_same_labels(tasks, tmp_path):
    rows = [task["data"] | {"id": task["id"]} for task in tasks]
    for row, (verdict, typed) in zip(rows, ANSWERS, strict=False):
        row |= {"verdict": verdict} | ({"right_value": typed} if typed else {})
    assert areas(tmp_path, rows) == ["west", "east", "north", None, "east", "east"]


def test_the_ground_truth_settles_a_disagreement(tasks, tmp_path):
    tasks[0]["annotations"] = [annotation("Reject"), annotation("Accept", ground_truth=True)]
    assert areas(tmp_path, tasks)[0] == "west"


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ([annotation("Reject", id=7), annotation("Accept", id=8)], "task 100, annotation 8 contradicts .*annotation 7"),
        ([annotation("Edit")], "task 100: Edit is chosen, but no value"),
        ([annotation("Reject", "north")], "Reject keeps the label"),
        ([annotation("Edit", "nroth")], "did you mean 'north'"),
        ([{"result": [{"from_name": "sentiment", "value": {}}]}], "use the labeling config"),
        (["nonsense"], "task 100"),
    ],
)
def test_an_unclear_answer_is_refused_by_its_task(tasks, tmp_path, annotations, message):
    with pytest.raises(UserError, match=message):
        areas(tmp_path, [tasks[0] | {"annotations": annotations}])


def test_a_task_applies_only_to_the_text_that_it_showed(tasks):
    with pytest.raises(UserError, match="task 100, annotation 0: it was made on a dialogue 0 with another text"):
        apply_review([tasks[0] | {"annotations": [annotation("Accept")]}], [replace(CORPUS[1], id="0"), CORPUS[-1]])


def test_another_export_format_is_refused_by_name(tmp_path):
    (tmp_path / "export.csv").write_text("annotation_id,dialogue_id,verdict\n1,0,Accept\n")
    with pytest.raises(UserError, match="Label Studio's as JSON"):
        apply_review(tmp_path / "export.csv", CORPUS)
