"""What a trained read-once tracker does with new values: copies, catalogues, twins, long turns and new slots."""

import json
import logging
import random
import socket
import threading
from pathlib import Path

import jax
import numpy as np
import pytest
import uvicorn
from browser import browsing
from fastapi.testclient import TestClient
from playwright.sync_api import expect
from read_once_support import CHATTER, SYLLABLES, booking, confidences, name_of, rare_name_of, training_shares
from support import assert_close, one_device, random_model, small_config, small_run, states_of, train, write_prepared

from assist_jax import Catalogue, Tracker, UserError, predict_states
from assist_jax.corpus import catalogue, jsonl
from assist_jax.corpus.readers import read_file
from assist_jax.corpus.schema import service_of
from assist_jax.corpus.schema_files import About
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.encoders.cache import build_cache
from assist_jax.models.loading import frozen_encoder, with_slots
from assist_jax.models.model import Model
from assist_jax.runs.initial_model import starting_model
from assist_jax.serving.app import build_app
from assist_jax.trackers.read_once.turns import LONGEST_SPAN

CASES = Path(__file__).parents[1] / "cases"
RECORD = {"id": "test", "encoder": "scratch", "origin": {}, "training": {}}
NEW = [booking(number) for number in range(1000, 1020)]
FLAGS = {"primary_model": "read_once", "aux_model": "none", "alpha": 1.0, "heldout_share": 0.0, "max_length": 32}
FLAGS |= {"primary_epochs": 5, "primary_learning_rate": 3e-3, "head_rate_scale": 3.0, "select_metric": "soft_jta"}
FLAGS |= {"dropout": 0.0, "attention_dropout": 0.0, "word_dropout": 0.15}


def long_name(number):
    return " ".join(random.Random(number).choices(SYLLABLES, k=LONGEST_SPAN + 2)).title()


def request(number, words="put me up at", name=None):
    """A dialogue of one turn, in which chatter may surround the request."""
    rng = random.Random(f"request {number}")
    name, (before, after) = name or name_of(rng).lower(), rng.choices(["", "", CHATTER], k=2)
    turn = Turn("", f"{before} {words} {name}{after and '.'}{after}", {"hotel-name": name})
    return Dialogue(f"{words} {number}", (turn,))


def stay(number):
    """Its name recurs, and so is marked in training as a catalogue's would be. Invented names also replace it."""
    name = rare_name_of(random.Random(f"stay {number % 30}")).lower() if number % 3 else long_name(number % 30)
    return request(number, "i want to stay at", name)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """One run learns bookings, stays, twins in slots of their own, and requests that only outside labels fill."""
    folder, twins = tmp_path_factory.mktemp("copying"), read_file(CASES / "twin_values.train.jsonl")
    (folder / "schema.json").write_text(json.dumps({"hotel-area": {"values": ["north", "south"], "open": False}}))
    jsonl.write(folder / "outside.jsonl", requests := list(map(request, range(80))))
    noisy = [*map(booking, range(150)), *map(stay, range(120)), *twins, *(d.relabelled([{}]) for d in requests)]
    # A pretrained vocabulary has ordinary words. An untrained encoder's gets them only if the corpus says them.
    noisy += [Dialogue("words", (Turn("", "is zoë at the café", {}),))]
    splits = {"train": noisy, "dev": list(map(booking, range(500, 510)))}
    write_prepared(folder / "data", splits, schema_file=str(folder / "schema.json"))
    run = small_run(small_config(folder / "data", folder / "run", **FLAGS, pseudo_labels=str(folder / "outside.jsonl")))
    train(run, "primary")
    return run


@pytest.fixture(scope="module")
def model(run):
    return Model.load(run.folder / "primary")


@pytest.fixture(scope="module")
def tracker(model):
    return Tracker(model)


def named(tracker, name, listed=None):
    """Returns the hotel that a dialogue books by this name."""
    live = tracker.start(catalogue=listed and {"hotel-name": listed})
    live.update("", "i need a hotel in the north")
    return live.update("which one", f"book {name} please").get("hotel-name")


def test_it_copies_new_names_from_the_user_from_an_earlier_offer_and_from_another_slot(model, tracker):
    assert not any(("hotel-name", d.states[-1]["hotel-name"]) in model.schema.index for d in NEW)
    right = [ours.states == gold.states for ours, gold in zip(tracker.track(NEW), NEW, strict=True)]
    assert sum(right[::2]) >= 8 and sum(right[1::2]) >= 8, "the capitals of the dialogue must be kept too"
    assert named(tracker, "Family Reunion") == "Family Reunion", "a name may be made of ordinary words"


def test_outside_labels_that_are_no_candidates_are_learned(tracker):
    new = [d for d in map(request, range(100, 130)) if d.states[0]["hotel-name"] not in tracker.slots["hotel-name"]]
    assert np.mean([ours.states == gold.states for ours, gold in zip(tracker.track(new), new, strict=True)]) > 0.8


def test_training_leaves_the_word_table_as_it_was(run, model):
    before, after = starting_model(run, run.stages["primary"]).params["encoder"], model.params["encoder"]
    same = {name for name in before if all(jax.tree.leaves(jax.tree.map(np.array_equal, before[name], after[name])))}
    assert same == {"words"}


def test_live_and_restored_dialogues_give_the_rollouts_states(tracker):
    for expected in tracker.track(NEW)[:6]:
        live = tracker.start()
        for turn in expected.turns:
            restored = tracker.restore(live.to_json())
            assert live.update(turn.system, turn.user) == restored.update(turn.system, turn.user) == turn.state
            assert live.confidence == pytest.approx(turn.confidence, abs=1e-4)


def test_training_gives_the_rollouts_probabilities(model, tracker):
    """A rollout counts only the best spans of each source, and training counts all."""
    predicted = tracker.track(NEW)
    assert_close(training_shares(model, predicted), confidences(predicted), 0.01)


def test_values_that_differ_in_a_sign_are_both_predicted(tracker):
    gold = read_file(CASES / "twin_values.test.jsonl")
    pairs = zip(*([s for d in own for s in d.states] for own in (tracker.track(gold), gold)), strict=True)
    assert np.mean([ours == right for ours, right in pairs]) >= 0.95
    lodges = ["C lodge", "C++ lodge", "C# lodge"]
    assert [named(tracker, name.lower(), lodges) for name in lodges] == lodges


@pytest.mark.parametrize(
    ("case", "listed"), [("catalogue_scripts", "catalogue_scripts.catalogue.json"), ("long_turn", "")]
)
def test_a_case_is_predicted_as_expected(tracker, case, listed):
    predicted = tracker.track(read_file(CASES / f"{case}.jsonl"), CASES / listed if listed else None)
    assert states_of(predicted) == states_of(read_file(CASES / f"{case}.expected.jsonl"))


def test_a_name_is_copied_from_any_piece_of_a_long_turn(tracker):
    for before, after in ((0, 4), (2, 2), (4, 0)):
        live = tracker.start()
        state = live.update("", f"{CHATTER * before} i want to stay at bad kim.{CHATTER * after}")
        assert state == {"hotel-name": "bad kim"} and live.window == 32


def test_a_value_in_a_given_state_is_kept_though_nobody_said_it_and_no_list_has_it(tracker):
    state = {"hotel-area": "Up-town", "hotel-name": "The Unsaid \U0001f3e8"}
    turns = [Turn("", "i need a hotel", state), Turn("done", "a taxi there")]
    for count in (1, 80):  # One goes by live turns, and many are packed.
        assert tracker.last_readings([turns] * count)[-1].state == state | {"taxi-destination": state["hotel-name"]}


def test_a_catalogue_gives_its_spelling_to_its_own_dialogue_only_and_compiles_nothing(tracker, caplog):
    names = ["BAD-KIM", *(f"inn {number}" for number in range(50_000))]
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        live = [tracker.start(catalogue={"hotel-name": names}), tracker.start()]
        tracker.update(live, [("", "i need a hotel in the north")] * 2)
        listed, plain = tracker.update(live, [("which one", "book Bad Kim please")] * 2)
        tracker.track(NEW, {"hotel-name": names[:10]})
    assert (listed["hotel-name"], plain["hotel-name"]) == ("BAD-KIM", "Bad Kim") and "Compiling" not in caplog.text
    restored = tracker.restore(live[0].to_json(), Catalogue({"hotel-name": names[:10]}))
    assert restored.update("done", "a taxi there")["taxi-destination"] == "BAD-KIM"


def test_a_catalogues_value_may_be_longer_than_any_span(tracker):
    live = tracker.start(catalogue={"hotel-name": [name := long_name(100)]})
    assert live.update("", f"i want to stay at {name.lower()}") == {"hotel-name": name}


def test_a_catalogue_that_matches_every_word_for_every_slot_is_read(tracker):
    everything = {slot: ["a", "a a", "a a a", "north"] for slot in tracker.slots}
    dialogues = [Dialogue("d", (Turn("a " * 12, "a " * 12), Turn("", "i need a hotel in the north")))] * 2
    dialogues += NEW
    live = tracker.start(catalogue=everything)
    states = [live.update(turn.system, turn.user) for turn in dialogues[0].turns]
    assert tracker.track(dialogues, everything)[0].states == states and "hotel-area" in states[-1]


def test_a_closed_slot_takes_a_new_value_from_a_catalogue_only(tracker):
    said = ("", "i need a hotel in the dun")
    assert tracker.start().update(*said).get("hotel-area") in (None, "north", "south")
    assert tracker.start(catalogue={"hotel-area": ["Dun"]}).update(*said)["hotel-area"] == "Dun"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"hotel-nmae": ["a"]}, "hotel-nmae, and this tracker has no such slot"),
        ({"hotel-name": "a"}, "not a list of texts"),
        (["a"], "does not list slots"),
        ({"hotel-name": range(catalogue.MOST_VALUES + 1)}, "limit of 1000000 values"),
        ("missing.json", "does not exist"),
    ],
)
def test_a_bad_catalogue_is_refused_with_its_cause(tracker, given, cause):
    with pytest.raises(UserError, match=cause):
        tracker.start(catalogue=given)


def test_the_papers_tracker_refuses_a_catalogue_and_a_schema(tmp_path):
    random_model(NEW[:2], "aux_dst").save(tmp_path / "closed", RECORD)
    for flag in ("catalogue", "schema"):
        with pytest.raises(UserError, match=f"aux_dst tracker cannot take a {flag}; train the default one"):
            predict_states(tmp_path / "closed", NEW[:1], **{flag: {"hotel-name": ["a"]}})


def test_the_server_takes_a_catalogue_and_services(tracker):
    turns = [{"user": "i need a hotel in the north"}, {"system": "which one", "user": "book Bad Kim please"}]
    with TestClient(build_app(tracker)) as client:
        assert client.get("/schema").json()["takes_catalogue"]
        answer = client.post("/track", json={"turns": turns, "catalogue": {"hotel-name": ["BAD-KIM"]}}).json()
        assert answer["state"]["hotel-name"] == "BAD-KIM"
        answer = client.post("/track", json={"turns": turns, "services": ["taxi"]}).json()
        assert answer["state"].keys() <= {"taxi-destination"}
        for extra, cause in (({"catalogue": {"x": ["y"]}}, "no such slot"), ({"services": ["bus"]}, "service bus")):
            refused = client.post("/track", json={"turns": turns, **extra})
            assert refused.status_code == 422 and cause in refused.json()["detail"]


def test_the_live_page_takes_a_catalogue(tracker):
    server = uvicorn.Server(uvicorn.Config(build_app(tracker), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (serving := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with browsing(f"http://127.0.0.1:{listener.getsockname()[1]}/") as page:
                page.locator("#user").press_sequentially("i need a hotel in the north\n")
                expect(page.locator("#state")).to_contain_text("north")
                page.select_option("#slot", "hotel-name")
                page.fill("#values", "Other Inn\nBAD-KIM\n")
                page.fill("#system", "which one")
                page.locator("#user").press_sequentially("book Bad Kim please\n")
                expect(page.locator("#state")).to_contain_text("BAD-KIM")
        finally:
            server.should_exit = True
            serving.join()


def test_a_stored_model_tracks_new_slots_from_a_schema(run, tmp_path):
    """The new slot's name differs from a trained one's in letter case only, which this small encoder needs."""
    schema = {"Hotel-name": {}, "Hotel-area": {"values": ["north", "up"]}}
    (path := tmp_path / "schema.json").write_text(json.dumps(schema), encoding="utf-16")
    turns = [{"user": "i need a hotel in the north"}, {"system": "which one", "user": "book Bad Kim please"}]
    with one_device():
        [found] = predict_states(
            run.folder / "primary", [{"id": "d", "services": ["Hotel"], "turns": turns}], schema=path
        )
    assert found["turns"][-1]["state"] == {"Hotel-area": "north", "Hotel-name": "Bad Kim"}
    assert found["turns"][-1]["services"] == ["Hotel"]


def test_new_slots_are_encoded_as_training_would_have_and_are_closed_if_they_list_values(model):
    values = {"inn-name": (), "inn-area": ("up",), "inn-town": ("ely",), "hotel-name": ("Dun",)}
    wider = with_slots(model, (values, {"inn-name": About("which one"), "inn-town": About(is_open=True)}))
    assert list(filter(wider.schema.is_closed, wider.schema.slots)) == ["hotel-area", "inn-area"]
    assert wider.schema.values["hotel-name"] == (*model.schema.values["hotel-name"], "Dun")
    assert_close(wider.cache.slots[[service_of(slot) != "inn" for slot in wider.schema.slots]], model.cache.slots, 1e-4)
    assert_close(build_cache(frozen_encoder(model), model.schema, "whitened").values, model.cache.values, 1e-4)
