"""The rollout, `Tracker`, and the model folder."""

import dataclasses
import json
import shutil

import jax
import pytest
from support import command, random_model, states_of

from assist_jax import Tracker, UserError
from assist_jax.batching import Context
from assist_jax.corpus import jsonl
from assist_jax.corpus.readers import read_file
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.models.model import Model
from assist_jax.runtime.devices import Devices
from assist_jax.trackers.paper import turn_by_turn
from assist_jax.trackers.read_once import predictor as read_once


@pytest.fixture(scope="module")
def model(finished):
    return Model.load(finished.folder / "primary")


@pytest.fixture(scope="module")
def predicted(finished):
    dialogues = read_file(finished.folder / "predictions" / "primary_test.jsonl")
    assert len({str(states) for states in states_of(dialogues)}) > 10, "the model must depend on its input"
    return dialogues


def predictor(model, devices=1):
    return model.predictor(Devices(jax.devices()[:devices]))


@pytest.fixture(scope="module")
def aux_dst(corpus):
    return random_model(corpus["train"], history_turns=0, max_length=64)


def test_each_turn_sees_the_previous_prediction(aux_dst, corpus):
    one = predictor(aux_dst)

    def read(dialogue, before):
        tokens = aux_dst.inputs.tokenize(dialogue.turns)
        contexts = [Context(tokens, turn, state) for turn, state in enumerate([{}, *before[:-1]])]
        return [reading.state for reading in one.read_turns(contexts)[0]]

    gold = corpus["test"][:8]
    predicted = states_of(one.rollout(gold))
    assert list(map(read, gold, predicted)) == predicted != list(map(read, gold, states_of(gold)))


def test_labels_are_never_read(model, corpus, predicted):
    scrambled = [
        Dialogue(d.id, tuple(dataclasses.replace(turn, state={"hotel-area": "east"}) for turn in d.turns))
        for d in corpus["test"]
    ]
    assert states_of(predictor(model).rollout(scrambled)) == states_of(predicted)


@pytest.mark.parametrize(("devices", "at_once"), [(4, 2048), (1, 7)])
def test_devices_and_batch_size_change_no_prediction(model, corpus, predicted, monkeypatch, devices, at_once):
    monkeypatch.setattr(read_once, "_DIALOGUES_AT_ONCE", at_once)
    assert states_of(predictor(model, devices).rollout(corpus["test"])) == states_of(predicted)


@pytest.mark.parametrize(("devices", "tokens", "at_once"), [(4, 2048, 4096), (1, 200, 7)])
def test_they_change_none_turn_by_turn_either(aux_dst, corpus, monkeypatch, devices, tokens, at_once):
    expected = states_of(predictor(aux_dst).rollout(corpus["test"]))
    monkeypatch.setattr(turn_by_turn, "_TOKENS_A_DEVICE", {"cpu": tokens})
    monkeypatch.setattr(turn_by_turn, "_DIALOGUES_AT_ONCE", at_once)
    assert states_of(predictor(aux_dst, devices).rollout(corpus["test"])) == expected


def test_a_rollout_compiles_two_shapes(model, aux_dst, corpus):
    read_once.rollout_step.cache_clear()
    turn_by_turn.predict_step.cache_clear()
    for one in map(predictor, (model, aux_dst)):
        for count in (120, 17, 1):
            one.rollout(corpus["train"][:count])
        assert one._step._cache_size() == 2


def test_live_dialogues_equal_the_rollout_and_stay_apart(finished, predicted):
    tracker = Tracker.load(str(finished.folder / "primary"))
    live = [tracker.start() for _ in predicted]
    for index in range(max(len(d.turns) for d in predicted)):
        for dialogue, expected in zip(live, predicted, strict=True):
            for turn in expected.turns[index : index + 1]:
                state = dialogue.update(system=turn.system, user=turn.user)
                assert state == turn.state
                assert dialogue.confidence.keys() == state.keys()
                state.clear()  # The caller's copy is its own.
    assert states_of(tracker.track(predicted)) == states_of(predicted)


@pytest.mark.parametrize(("fixture", "is_cut"), [("model", False), ("aux_dst", True)])
def test_odd_text_is_tracked_and_a_wrong_type_loses_nothing(request, caplog, fixture, is_cut):
    tracker = Tracker(request.getfixturevalue(fixture))
    dialogue, texts = tracker.start(), ("", "北京 😀 [SEP] \0 \ud83d", "a cheap hotel " * 500)
    for text in texts:
        for slot, value in dialogue.update(user=text).items():
            assert value in tracker.slots[slot] or (fixture == "model" and value in " ".join(texts))
    assert ("1 turn(s) did not fit 64 tokens" in caplog.text) == is_cut
    before = dialogue.state
    with pytest.raises(UserError, match="user must be a string"):
        dialogue.update(user=None)
    assert dialogue.state == before


def test_a_moved_model_predicts_the_same_offline_on_other_devices(finished, predicted, tmp_path):
    shutil.copytree(finished.folder / "primary", tmp_path / "moved model")
    for file in (tmp_path / "moved model").rglob("*.json"):
        assert str(finished.data.folder) not in file.read_text()
    bare = [Dialogue(d.id, tuple(Turn(t.system, t.user) for t in d.turns)) for d in predicted]
    jsonl.write(tmp_path / "in.jsonl", [*bare, Dialogue("empty", ())])
    flags = ["--model=moved model", "--input=in.jsonl", "--out=new/out.jsonl"]
    done = command("predict", *flags, cwd=tmp_path, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path), JAX_NUM_CPU_DEVICES="2")
    assert done.returncode == 0, done.stderr
    *written, empty = map(json.loads, (tmp_path / "new" / "out.jsonl").read_text().splitlines())
    assert empty == {"id": "empty", "turns": []}
    assert [[turn["state"] for turn in line["turns"]] for line in written] == states_of(predicted)
    assert all(
        0 < turn["confidence"][slot] <= 1 for line in written for turn in line["turns"] for slot in turn["state"]
    )


@pytest.mark.parametrize("name", ["settings.json", "schema.json", "tokenizer.json", "cache.safetensors", "checkpoint"])
@pytest.mark.parametrize("fault", ["cut short", "missing"])
def test_a_damaged_model_folder_is_refused_by_file(run_copy, name, fault):
    path = run_copy / "primary" / name
    for file in [path] if path.is_file() else [f for f in path.rglob("*") if f.is_file() and f.parent != path]:
        if fault == "missing":
            file.unlink()
        else:
            file.write_bytes(file.read_bytes()[:50])
    with pytest.raises(UserError, match=name):
        Tracker.load(run_copy / "primary")
