"""Finding suspects, and the rule by which a fix carries through later turns."""

import json
import shutil

import jax
import numpy as np
import pytest
from scipy.special import expit
from support import SMALL, dialogue, invoke, one_device, small_flags

from assist_jax import UserError
from assist_jax.auditing.api import apply_review, find_label_errors
from assist_jax.auditing.decisions import read_review, text_digest
from assist_jax.auditing.evidence import Disagreement, Evidence, Predictions, disagreements_in
from assist_jax.auditing.fixes import apply_fixes, fitted
from assist_jax.auditing.probabilities import PRIOR, fit_weights, scores
from assist_jax.auditing.suspects import Suspect, find_suspects
from assist_jax.corpus import jsonl
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.readers import read_file
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.models.model import Model
from assist_jax.runtime.devices import Devices


def areas(*values):
    return dialogue("d", *({"area": value} if value else {} for value in values))


@pytest.mark.parametrize(
    ("labels", "tracked", "begins"),
    [
        ((None, None, "east", "east"), (None, "east", "east", "east"), [(1, None, "east")]),
        (("west", "west", "west"), ("east", None, "east"), [(0, "west", "east"), (1, "west", None)]),
        (("west", "north", "north"), ("east", "east", "east"), [(0, "west", "east"), (1, "north", "east")]),
        (("East", "b|a"), ("east", "a|b"), []),
    ],
)
def test_a_disagreement_is_listed_once_where_it_begins(labels, tracked, begins):
    beliefs = [{"area": {value: 0.9}} for value in tracked]
    found = disagreements_in(areas(*labels), Predictions(beliefs, beliefs), ["area"])
    assert [(d.turn, d.label, d.suggestion) for d in found] == begins


def test_scores_are_calibrated_without_any_known_error():
    rng, weights = np.random.default_rng(0), np.array([0.5, 0, -2, *[0] * (len(PRIOR) - 3)])

    def draw(count):
        evidence = np.column_stack([np.ones(count), rng.normal(size=(count, len(PRIOR) - 1))])
        return [Disagreement("d", 0, "s", None, "x", Evidence(*row)) for row in evidence], expit(evidence @ weights)

    (audited, chance), (others, other_chance) = draw(12000), draw(6000)
    false_alarms = [disagreement for disagreement, p in zip(others, other_chance, strict=True) if rng.random() > p]
    assert np.abs(scores(audited, fit_weights(audited, 2000, false_alarms, 1000)) - chance).mean() < 0.05
    assert np.mean(scores(audited, fit_weights(audited, 2000, others, 1000))) < 0.1, (
        "no more disagreements than if clean"
    )


def test_the_command_finds_a_planted_error_and_apply_undoes_it(finished, data, tmp_path):
    """The labels are the tracker's own, but for one slot that is cleared from where it was filled."""
    flags = [*small_flags(data, finished.folder), "--input=mine.jsonl"]
    own = read_file(finished.folder / "predictions" / "primary_test.jsonl")
    victim = next(d for d in own if any(all(s.get(k) == v for s in d.states) for k, v in d.states[0].items()))
    slot = next(k for k, v in victim.states[0].items() if all(s.get(k) == v for s in victim.states))
    spoiled = Dialogue(
        victim.id, tuple(Turn(t.system, t.user, {k: v for k, v in t.state.items() if k != slot}) for t in victim.turns)
    )
    jsonl.write(tmp_path / "mine.jsonl", [spoiled if d is victim else d for d in own])
    found = invoke("audit", *flags, f"--model={finished.folder / 'primary'}", "--out=s.jsonl", "--json", cwd=tmp_path)
    assert found.returncode == 0, found.stderr
    [line] = map(json.loads, (tmp_path / "s.jsonl").read_text().splitlines())
    suspect = Suspect(victim.id, 0, slot, None, victim.states[0][slot], line["score"])
    assert line == suspect._asdict() | {"split": "", "text_digest": text_digest(victim)}
    assert json.loads(found.stdout)["clean_next"][0]["id"] == victim.id
    assert "1 fix(es)" in invoke("audit", *flags, "--apply=s.jsonl", cwd=tmp_path).stdout
    assert [d.states for d in read_file(tmp_path / "mine.corrected.jsonl")] == [d.states for d in own]


def test_a_runs_training_set_is_audited_and_a_rejected_suspect_does_not_return(finished, data, tmp_path):
    flags = small_flags(shutil.copytree(data, tmp_path / "mine"), finished.folder)
    done = invoke("audit", *flags, "--out=s.jsonl", "--report=r.html", "--label_studio=t.json", cwd=tmp_path)
    assert "(train)" in done.stdout and "Most worth cleaning next" in done.stdout, done.stderr
    listed = [json.loads(line) for line in (tmp_path / "s.jsonl").read_text().splitlines()]
    ranks = [suspect["score"] for suspect in listed]
    assert ranks == sorted(ranks, reverse=True) and 0 <= ranks[-1] < ranks[0] <= 1
    assert [task["data"]["score"] for task in json.loads((tmp_path / "t.json").read_text())] == ranks
    assert f"--data={tmp_path / 'mine'} --split=train" in (tmp_path / "r.html").read_text()

    better = apply_review([listed[0] | {"decision": "reject"}], tmp_path / "mine", save=True)
    assert Prepared(better.folder).fingerprint("test") == finished.data.fingerprint("test")
    with one_device():
        assert find_label_errors(better.folder, **SMALL, run_dir=finished.folder) == listed[1:]


def test_a_run_folder_that_holds_its_corpus_needs_no_other_flag_to_name_it(data, run_copy, corpus):
    shutil.copytree(data, run_copy / "data")
    flags = SMALL | {"input": corpus["train"][:8], "run_dir": run_copy}
    with one_device():
        assert find_label_errors(**flags) == find_label_errors(**flags, data=data) != []
    assert not (run_copy / "audit").exists()


def test_dialogues_in_memory_are_audited_without_what_a_review_has_checked(finished, corpus, tmp_path):
    flags = {"input": corpus["train"][:8], "model": finished.folder / "primary"}
    with one_device():
        found = find_label_errors(**flags)
        (tmp_path / "d.jsonl").write_text(json.dumps({"id": found[0]["id"], "decision": "checked"}))
        rest = find_label_errors(**flags, reviewed=tmp_path / "d.jsonl")
    assert rest and rest == [suspect for suspect in found if suspect["id"] != found[0]["id"]]


@pytest.mark.parametrize("flags", [{"out": "in/test.jsonl"}, {"report": "notes.html"}, {"label_studio": "notes.json"}])
def test_an_audit_replaces_neither_its_input_nor_a_file_of_the_users(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    jsonl.write(tmp_path / "in" / "test.jsonl", [areas("east")])
    for name in ("notes.html", "notes.xml"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=r"one of the inputs|did not write it"):
        find_label_errors("in", model="unread", overwrite=True, **flags)


def test_labels_for_other_slots_are_refused(finished):
    with pytest.raises(UserError, match="knows none of these labels' slots"):
        find_suspects([Model.load(finished.folder / "aux")], [areas("east")], [], Devices(jax.devices()[:1]))


def applied(tmp_path, labels, *lines):
    (tmp_path / "d.jsonl").write_text("\n".join(json.dumps({"id": "d", "slot": "area", **line}) for line in lines))
    review = fitted(read_review(tmp_path / "d.jsonl"), [areas(*labels)])
    return [state.get("area") for state in apply_fixes([areas(*labels)], review.decisions)[0].states]


def test_a_fix_without_a_last_turn_lasts_until_the_label_changes_or_another_decision(tmp_path):
    labels, fix = (None, None, None, "west", None), {"turn": 0, "label": None, "suggestion": "east"}
    assert applied(tmp_path, labels, fix) == ["east", "east", "east", "west", None]
    reject, clear = (
        fix | {"turn": 2.0, "decision": "reject"},
        {"turn": 3, "label": "west", "decision": "edit", "value": ""},
    )
    assert applied(tmp_path, labels, clear, reject, fix) == ["east", "east", None, None, None]
    assert applied(tmp_path, labels, fix | {"last_turn": 0}) == ["east", None, None, "west", None]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": "west"}, "line 2: dialogue d, turn 1 has area=east, not west"),
        ({"turn": 7}, "no turn 7 in dialogue d"),
        ({"turn": -1}, '"turn" must be a number'),
        ({"last_turn": 2}, "no turn 2 in dialogue d"),
        ({"last_turn": 0}, '"last_turn" comes before'),
        ({"turn": 0, "last_turn": 1, "decision": "reject"}, "contradicts .*line 1 on area in dialogue d, turn 0"),
        ({"decision": "maybe"}, "not accept, reject or edit"),
        ({"decision": "edit"}, '"value" is missing'),
        ({"turn": 0, "suggestion": "south"}, "line 2 contradicts"),
        ({"format_version": 4}, "upgrade assist-jax"),
    ],
)
def test_a_bad_decision_is_refused_by_its_line(tmp_path, change, message):
    fine = {"turn": 0, "label": "east", "suggestion": "north"}
    with pytest.raises(UserError, match=message):
        applied(tmp_path, ("east", "east"), fine, fine | {"turn": 1} | change)
