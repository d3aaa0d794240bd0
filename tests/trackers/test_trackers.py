"""The trackers through the stages: they learn the demo corpus, label it, and are all used alike."""

import json
import logging
from dataclasses import replace

import pytest
from support import (
    invoke,
    label,
    provenance,
    scores,
    small_config,
    small_run,
    states_of,
    train,
    write_prepared,
)

from assist_jax import Tracker
from assist_jax.corpus import demo, jsonl
from assist_jax.corpus.readers import read_file
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.runs.pseudo_labels import PseudoLabels

CORPUS = demo.generate({"train": 20, "dev": 800, "test": 40})
QUICK = {
    "heldout_share": 0.03,
    "dropout": 0.0,
    "attention_dropout": 0.0,
    "short_slots": True,
    "slot_pointer": True,
    "operation_weight": 10.0,
    "write_from": "candidates",
    "shuffle_slots": False,
    "som_dst_length": 64,
}
OWN = {
    "read_once": {"aux_epochs": 3, "aux_learning_rate": 0.005},
    "star": {"aux_epochs": 3, "aux_learning_rate": 0.003},
    "som_dst": {"aux_epochs": 4, "aux_learning_rate": 0.004, "encoder": "scratch:L-2_H-48_A-4"},
}


@pytest.fixture(scope="module", params=OWN)
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    write_prepared(folder / "data", CORPUS)
    run = small_run(
        small_config(folder / "data", folder / "run", aux_model=request.param, **QUICK | OWN[request.param])
    )
    train(run, "aux")
    return run


def test_it_learns_the_demo_corpus(run):
    assert scores(run, "aux", "test").report["jga"] > 70


def test_predict_and_tracker_load_it(run, tmp_path):
    done = invoke("predict", f"--model={run.folder / 'aux'}", f"--input={run.data.folder}", f"--out={tmp_path / 'out'}")
    assert done.returncode == 0, done.stderr
    predicted, tracker = read_file(tmp_path / "out"), Tracker.load(run.folder / "aux")
    assert states_of(tracker.track(CORPUS["test"])) == states_of(predicted)
    live = tracker.start()
    assert [live.update(turn.system, turn.user) for turn in CORPUS["test"][0].turns] == predicted[0].states


@pytest.mark.parametrize("run", ["som_dst"], indirect=True)
def test_a_noisy_label_stands_in_for_a_pseudo_label_that_is_no_candidate(run, caplog):
    caplog.set_level(logging.INFO, "assist_jax")
    label(run)
    first, *rest = read_file(run.folder / "pseudo_labels.jsonl")
    [(slot, noisy), *_] = CORPUS["train"][0].states[-1].items()
    odd = replace(first.turns[-1], state={slot: "a new name", "train-day": "someday"})
    jsonl.write((run.folder / "pseudo_labels.jsonl"), [Dialogue(first.id, (*first.turns[:-1], odd)), *rest])
    expected = {slot: noisy} | {k: v for k, v in CORPUS["train"][0].states[-1].items() if k == "train-day"}
    assert PseudoLabels(run, run.stages["aux"]).load()[0].turns[-1] == Turn(odd.system, odd.user, expected)
    assert "are no candidates" in caplog.text


def test_the_flags_of_one_tracker_outdate_no_other(finished):
    stored = json.loads((finished.folder / "primary" / "settings.json").read_text())["origin"]
    assert provenance(finished.variant(short_slots=True, meta_batch_size=2, clean_dialogues=5), "primary") == stored
    som = finished.variant(primary_model="som_dst")
    assert provenance(som, "primary") != provenance(som.variant(short_slots=True), "primary")


def test_an_auxiliary_model_of_another_kind_starts_from_a_baseline_of_its_own_kind(data, tmp_path):
    run = small_run(
        small_config(data, tmp_path, aux_init="baseline", primary_model="star", baseline_epochs=1, aux_epochs=1)
    )
    train(run, "aux")
    assert json.loads((tmp_path / "aux_start" / "settings.json").read_text())["architecture"]["kind"] == "read_once"
    assert not (tmp_path / "baseline").exists()
