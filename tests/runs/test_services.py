"""Corpora whose turns name services: their schemas, SGD's own score, and a run that tracks unseen services."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import pytest
from support import invoke, one_device, write_prepared

from assist_jax import UserError, fit, load_corpus, score_predictions, train_model
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.schema_files import About
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.models.model import Model
from assist_jax.scoring.frames import Services, frame_scores, similarity
from assist_jax.scoring.states import States

FLAGS = {"recipe": "sgd", "encoder": "scratch:L-1_H-16_A-2", "max_length": 32, "primary_learning_rate": 1e-3}
FLAGS |= {"aux_model": "none", "primary_model": "read_once"}


def service(name):
    slots = [
        {"name": "city", "description": "where to go", "is_categorical": False, "possible_values": []},
        {"name": "seats", "description": "how many", "is_categorical": True, "possible_values": ["1", "2"]},
        {"name": "price", "description": "what it costs", "is_categorical": False, "possible_values": []},
    ]
    intents = [{"name": "Go", "required_slots": ["city"], "optional_slots": {"seats": "1"}}]
    return {"service_name": name, "description": "travel", "slots": slots, "intents": intents}


def dialogue(number, *services):
    turns = []
    for name in services:
        state = {"slot_values": {"city": [f"Town {number}"], "seats": ["2"]}}
        frames = [{"service": name, "slots": [], "state": state}]
        turns += [{"speaker": "USER", "utterance": f"2 seats to Town {number}", "frames": frames}]
        turns += [{"speaker": "SYSTEM", "utterance": "done", "frames": [{"service": name, "slots": []}]}]
    return {"dialogue_id": f"d{number}", "services": services, "turns": turns}


@pytest.fixture(scope="module")
def sgd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sgd")
    splits = {"train": ("Buses_1",), "dev": ("Buses_1", "Ferries_1"), "test": ("Buses_1", "Trains_1")}
    for first, (split, names) in enumerate(splits.items()):
        (folder / split).mkdir()
        (folder / split / "schema.json").write_text(json.dumps(list(map(service, names))))
        records = [dialogue(10 * first + number, *names) for number in range(8)]
        (folder / split / "dialogues_001.json").write_text(json.dumps(records))
    return folder


@pytest.fixture(scope="module")
def run(sgd, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    with one_device():
        return fit(input=sgd, data=folder / "data", run_dir=folder / "run", **FLAGS)


def test_the_corpus_own_schemas_and_each_turns_services_are_kept(run):
    data = Prepared(Path(run.data))
    assert data.schema.values["Trains_1-seats"] == ("1", "2", "dontcare") and "Buses_1-price" not in data.schema.values
    assert data.schema.about["Trains_1-city"] == About("where to go", "travel", True)
    assert data.schema.values["Ferries_1-city"] == ("dontcare",), "--candidates=train takes nothing from dev"
    assert [turn.services for turn in data.split("test")[0].turns] == [("Buses_1",), ("Trains_1",)]


def test_evaluate_and_score_give_the_same_frames_for_seen_and_unseen_services(run, sgd):
    frames = run.scores["primary"]["frames"]
    assert "aux" not in run.scores and "on unseen services (8 frames)" in repr(run)
    assert {name: own["frames"] for name, own in frames.items()} == {"all": 16, "seen": 8, "unseen": 8}
    for gold in (run.data, sgd):
        board = score_predictions(f"{run.run_dir}/predictions/primary_test.jsonl", gold)
        assert board["systems"]["primary_test"]["frames"] == frames


def test_a_frame_scores_the_product_of_its_own_slots_with_part_marks_for_free_text():
    state = {"a-name": "Blue Inn", "a-seats": "10", "b-city": "Rome"}
    turn = Turn(state=state, alternatives={"a-name": ("Blue Inn", "the inn")}, services=("a", "b"))
    gold, services = States.of([Dialogue("d", (turn,))]), Services({"a-seats"}, {"a"})

    def scores(**changes):
        predicted = state | {slot.replace("_", "-"): value for slot, value in changes.items()}
        found = frame_scores(gold, States.of([Dialogue("d", (Turn(state=predicted),))]), services)
        return [found[name]["jga"] for name in ("seen", "unseen", "all")]

    assert scores(a_name="Inn, the", c_other="x") == [100, 100, 100]
    assert scores(b_city="Roma") == [100, 75, 87.5]
    assert scores(a_seats="100") == scores(a_extra="x") == scores(a_name="none") == [0, 100, 50]
    assert similarity("6 pm", "6:30 pm") == 0.73


def test_training_goes_on_from_a_model_with_more_slots_and_values(run, sgd, tmp_path):
    more = load_corpus(sgd, candidates="all", schema={"Buses_1-colour": ["red"]})
    flags = FLAGS | {"run_dir": tmp_path, "stage": "primary", "primary_learning_rate": 0, "candidates": "all"}
    old, flags["init_model"] = Model.load(Path(run.run_dir) / "primary"), f"{run.run_dir}/primary"
    with one_device():
        train_model(more, **flags)
        with pytest.raises(UserError, match="--value_vectors=whitened; pass its flags"):
            train_model(more, **flags | {"run_dir": tmp_path / "other", "value_vectors": "cls"})
        with pytest.raises(UserError, match="another --init_model"):
            train_model(more, **flags | {"init_model": ""})
    new = Model.load(tmp_path / "primary")
    assert new.schema.values["Buses_1-colour"] == ("red",) and "Town 20" in new.schema.values["Trains_1-city"]
    assert (new.params["gates"]["kernel"] == old.params["gates"]["kernel"]).all()
    cells = [model.cache.rows[model.schema.index["Buses_1-city", "Town 3"]] for model in (old, new)]
    assert (old.cache.values[cells[0]] == new.cache.values[cells[1]]).all()


def test_a_folder_that_was_prepared_without_services_is_still_used(sgd, tmp_path, caplog):
    splits = load_corpus(sgd).splits
    bare = {
        split: [replace(d, turns=tuple(replace(turn, services=None) for turn in d.turns)) for d in dialogues]
        for split, dialogues in splits.items()
    }
    write_prepared(tmp_path / "data", bare)
    with caplog.at_level(logging.WARNING):
        load_corpus(sgd, out=tmp_path / "data")
    assert "is used as it is" in caplog.text and Prepared(tmp_path / "data").split("test") == bare["test"]
    load_corpus(sgd, out=tmp_path / "data", overwrite=True)
    assert Prepared(tmp_path / "data").split("test") == splits["test"]


def test_a_flag_that_a_command_ignores_gets_a_warning_unless_a_recipe_set_it(sgd, tmp_path):
    arguments = ("prepare", "--recipe=sgd", f"--input={sgd}", f"--out={tmp_path / 'data'}")
    assert "ignores" not in invoke(*arguments).stderr
    assert "this command ignores --port, --lenient;" in invoke(*arguments, "--port=1", "--nolenient").stderr


def test_one_file_of_a_corpus_is_scored_by_the_schema_beside_it(sgd, tmp_path, caplog):
    data = load_corpus(sgd, out=tmp_path / "data")
    wrong = [d.relabelled(state | {"Trains_1-seats": "22"} for state in d.states) for d in data.splits["test"]]
    right = {"all": {"jga": 50, "frames": 16}, "seen": {"jga": 100, "frames": 8}, "unseen": {"jga": 0, "frames": 8}}
    for gold in (sgd, sgd / "test", sgd / "test" / "dialogues_001.json", data.folder / "test.jsonl"):
        assert score_predictions(wrong, gold)["systems"]["predictions"]["frames"] == right
    (tmp_path / "alone.json").write_bytes((sgd / "test" / "dialogues_001.json").read_bytes())
    assert "frames" not in score_predictions(wrong, tmp_path / "alone.json")["systems"]["predictions"]
    assert "no schema.json beside" in caplog.text
