"""An audit without a clean set, and another model's labels as evidence."""

import json
import logging

import numpy as np
import pytest
from support import SMALL, dialogue, one_device, python_of

from assist_jax import UserError, load_corpus
from assist_jax.auditing.api import audit_labels
from assist_jax.auditing.evidence import Circumstances, Disagreement, Evidence, Predictions
from assist_jax.auditing.probabilities import Change, can_calibrate, noise_scores
from assist_jax.auditing.second_opinion import Objection, SecondOpinion, Side, rescored
from assist_jax.corpus import jsonl
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import Dialogue

PLAIN = Evidence(1, *[0] * (len(Evidence._fields) - 1))


def contents(dialogues):
    return {str(jsonl.dialogue_record(d)["turns"]) for d in dialogues}


def test_labels_alone_are_audited_by_trackers_that_have_not_learned_them(corpus, tmp_path, caplog):
    noisy = [*corpus["train"][:30], Dialogue("copy", corpus["train"][0].turns)]
    jsonl.write(path := tmp_path / "noisy.jsonl", noisy)
    flags = SMALL | {"primary_model": "aux_dst", "fold_epochs": 1, "run_dir": tmp_path}
    with one_device():
        suspects, summary, _ = audit_labels(input=path, **flags)
    assert {s["id"] for s in suspects} == {d.id for d in noisy}, "trackers this weak disagree with every dialogue"
    assert summary["clean_next"] and not summary["calibrated"]
    first, second = (contents(Prepared(p).split("train")) for p in tmp_path.glob("audit/*/*/data"))
    assert not first & second and first | second == contents(noisy)

    folder = load_corpus(path, out=tmp_path / "data").folder
    (other := tmp_path / "other.json").write_text(
        json.dumps({d.id.upper(): [{"pr": state} for state in d.states] for d in noisy})
    )
    with one_device(), caplog.at_level(logging.INFO, "assist_jax"):
        again, *_ = audit_labels(folder, pseudo_labels=other, **flags)
    assert caplog.text.count("already trained") == 2 and "raises 0 suspect(s)" in caplog.text
    assert [s["score"] for s in again] == pytest.approx([s["score"] for s in suspects], abs=1e-3)


def test_the_tutorial_turns_checked_logs_into_a_clean_set_and_trains_on_both(finished, tmp_path, monkeypatch):
    """It is lent a tracker in the base one's place, which keeps it small and needs no download."""
    monkeypatch.chdir(tmp_path)
    program = python_of("tutorial.md").replace('run_dir="runs/tutorial"', 'run_dir="runs/tutorial", **small')
    program = program.replace('"train"]', '"train"][:48]').replace('"test"]', '"test"][:20]').replace("[:40]", "[:12]")
    program = program.replace("schema=slots, report=", "model=lent, report=")
    names = {"small": SMALL | {"aux_epochs": 1, "primary_epochs": 1}, "lent": finished.folder / "primary"}
    with one_device():
        exec(program, names)
    splits, truth = names["corpus"].splits, names["truth"]
    assert len(splits["dev"]) == 12 and all(d.states == truth[d.id].states for d in splits["dev"])
    assert len(splits["train"]) == 36 and all(turn.state is None for d in splits["train"] for turn in d.turns)
    assert names["run"].scores["primary"]["turns"] == sum(len(d.turns) for d in splits["test"])
    assert names["dialogue"].value_confidence.keys() == names["state"].keys()


@pytest.mark.parametrize(("state", "message"), [({"area": "east"}, "too few to train"), ({}, "nothing to learn")])
def test_labels_that_cannot_train_a_tracker_are_refused(tmp_path, state, message):
    with pytest.raises(UserError, match=message):
        audit_labels([dialogue("d", state)], run_dir=tmp_path)


def test_scores_fall_if_the_labels_agree_wherever_the_trackers_are_surest():
    def score(differing):
        changes = [Change(1 - n / 1000, n not in differing) for n in range(1000)]
        found = [
            Disagreement("d", 0, "s", None, "x", PLAIN._replace(label_empty=1, label_follows=1, guided_margin=1))
        ] * 100
        return noise_scores(found, [Circumstances(*[0] * len(Circumstances._fields))] * 100, changes)[0]

    assert score(range(900, 1000)) < 0.1 < 0.3 < score(range(0, 1000, 10)) == score(range(0, 1000, 5))
    assert not can_calibrate([Change(0.9, n % 2 == 0) for n in range(1000)])


def test_another_model_counts_for_as_much_as_it_knows():
    rng = np.random.default_rng(0)
    prior = rng.uniform(0.02, 0.98, 4000)
    wrong = rng.random(4000) < prior
    objections = [Objection("d", 0, "s", None, "x", margin) for margin in np.linspace(-1, 0, 2000)]

    def after(accuracy):
        sides = [Side(int(agrees)) for agrees in wrong == (rng.random(4000) < accuracy)]
        return map(np.array, rescored(prior, sides, objections))

    (informed, raised), (guessed, idle) = after(0.9), after(0.5)
    assert np.mean((informed - wrong) ** 2) < 0.5 * np.mean((prior - wrong) ** 2)
    assert wrong[informed > 0.8].mean() == pytest.approx(informed[informed > 0.8].mean(), abs=0.03)
    assert np.abs(guessed - prior).mean() < 0.03
    assert raised[-1] > raised[0] and raised.mean() > 5 * idle.mean()


def test_another_model_objects_once_and_is_silent_on_what_it_does_not_know():
    labelled = dialogue("d", *[{"area": "east", "food": "thai"}] * 5)
    states = [{"area": "east"}, {"area": "west"}, {"area": "west"}, {"area": "mars"}, None]
    opinion = SecondOpinion([labelled], [states], Schema({"area": ("east", "west"), "food": ("thai",)}))
    beliefs = [{"area": {"east": 0.9}, "food": {"thai": 0.9}}] * 5
    found = opinion.objections(labelled, Predictions(beliefs, beliefs), ["area", "food"])
    assert [objection[1:5] for objection in found] == [(1, "area", "east", "west")]
    sides = [opinion.side(Disagreement("d", turn, "area", "east", "west", PLAIN)) for turn in range(5)]
    assert sides == [Side.LABEL, Side.SUGGESTION, Side.SUGGESTION, Side.SILENT, Side.SILENT]
