"""The copying tracker: spans, catalogues, services and new slots."""

import json
import logging
import random
import socket
import threading
from dataclasses import replace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import uvicorn
from browser import browsing
from fastapi.testclient import TestClient
from flax import nnx
from playwright.sync_api import expect
from support import assert_close, labelled, one_device, optimised, random_model, states_of

from assist_jax import Catalogue, Tracker, UserError, predict_states
from assist_jax.config import TrainingConfig
from assist_jax.corpus import catalogue, demo
from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.schema import About, build_schema, service_of
from assist_jax.earlier.copying import predictor
from assist_jax.earlier.copying.letters import letters
from assist_jax.earlier.copying.openness import with_open_slots
from assist_jax.earlier.copying.rollout import empty_memory, rollout_step
from assist_jax.earlier.copying.table import Entries
from assist_jax.earlier.copying.value_ids import running_hashes, span_ids, value_id
from assist_jax.earlier.copying.words import utterance
from assist_jax.encoders.cache import build_cache
from assist_jax.encoders.loading import load_encoder
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.nn.kernels import PLAIN
from assist_jax.runtime.devices import Devices
from assist_jax.serving.app import build_app
from assist_jax.trackers.new_slots import frozen_encoder, with_slots
from assist_jax.training import trainer as training
from assist_jax.training.batches import Batches
from assist_jax.training.step import Controls, initial_state, train_step
from assist_jax.training.trainer import Trainer

RECORD = {"id": "test", "encoder": "scratch", "origin": {}, "training": {}}


def name_of(rng):
    return " ".join("".join(rng.choices("bdgklmnaeiou", k=3)) for _ in range(rng.randint(1, 2))).title()


def booking(number):
    """The user names a hotel, or takes the one that was offered a turn before, and then orders a taxi to it."""
    rng = random.Random(number)
    name, area = name_of(rng), rng.choice(["north", "south"])
    state = {"hotel-area": area}
    turns = [Turn("", f"a hotel in the {area}", state)]
    if number % 2:
        turns += [Turn(f"i suggest {name} then", "is it quiet", state)]
        turns += [Turn("it is", "book it", state := state | {"hotel-name": name})]
    else:
        turns += [Turn("which one", f"book {name} please", state := state | {"hotel-name": name})]
    return Dialogue(str(number), (*turns, Turn("done", "a taxi there", state | {"taxi-destination": name})))


TRAIN, NEW = [booking(number) for number in range(300)], [booking(number) for number in range(1000, 1020)]


def opened(model, *slots):
    return replace(model, schema=replace(model.schema, open_slots=slots))


@pytest.fixture(scope="module")
def model():
    fresh = random_model(TRAIN[:12], "read_once", value_vectors="whitened", max_length=32, open_values=True)
    fresh = replace(fresh, schema=with_open_slots(fresh.schema, TRAIN))
    with mock.patch.object(training, "train_step", lambda *own: optimised(train_step(*own), donate_argnums=0)):
        config = TrainingConfig(batch_size=16, dropout=0, attention_dropout=0, word_dropout=0)
        trainer = Trainer(fresh, labelled(fresh, TRAIN), config, 5, 8e-3, Devices(jax.devices()[:1]))
        trainer.start()
        for number in range(5 * trainer.steps):
            trainer.step(trainer.batch(number)[0])
    return replace(fresh, params=trainer.params(5 * trainer.steps))


@pytest.fixture(scope="module")
def tracker(model):
    return Tracker(model)


def test_it_copies_new_names_from_the_user_from_an_earlier_offer_and_from_another_slot(model, tracker):
    assert model.schema.open_slots == ("hotel-name", "taxi-destination")
    assert not any(("hotel-name", d.states[-1]["hotel-name"]) in model.schema.index for d in NEW)
    right = [ours.states == gold.states for ours, gold in zip(tracker.track(NEW), NEW, strict=True)]
    assert sum(right[::2]) >= 8 and sum(right[1::2]) >= 8, "the capitals of the dialogue must be kept too"


def test_live_and_restored_dialogues_give_the_rollouts_states_and_none_looks_ahead(tracker):
    predicted = tracker.track(NEW)
    assert states_of(tracker.track([Dialogue(d.id, d.turns[:2]) for d in NEW])) == [d.states[:2] for d in predicted]
    for expected in predicted[:4]:
        live = tracker.start()
        for turn in expected.turns:
            restored = tracker.restore(live.to_json())
            assert live.update(turn.system, turn.user) == restored.update(turn.system, turn.user) == turn.state
            assert live.confidence == pytest.approx(turn.confidence, abs=1e-4)


def test_training_gives_the_rollouts_probabilities(model, tracker):
    predicted = tracker.track(NEW)
    examples = labelled(model, predicted).examples
    packer = model.architecture.spec.packer(examples.with_turn_fields(number=np.arange(len(examples))), 1000, None, 0)
    batch = packer.build(packer.plan(), replace(packer.layout, rows=len(packer.plan())))
    losses = jax.jit(lambda p, b, c: nnx.merge(model.architecture.split()[0], p).slot_losses(b, c, NO_DROPOUT))
    shares = np.exp(-np.asarray(losses(model.params, batch, model.constants))[batch["real"]][:, 0])
    turns = [turn for dialogue in predicted for turn in dialogue.turns]
    for number, own in zip(batch["number"][batch["real"]], shares, strict=True):
        found = {slot: own[model.schema.slots.index(slot)] for slot in turns[number].state}
        # A rollout counts only the best span of each source, and training counts all.
        assert found == pytest.approx(turns[number].confidence, abs=0.02)


def test_a_catalogue_gives_its_spelling_to_its_own_dialogue_only_and_compiles_nothing(tracker, caplog):
    names = ["BAD-KIM", *(f"inn {number}" for number in range(3000))]
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        live = [tracker.start(catalogue={"hotel-name": names}), tracker.start()]
        tracker.update(live, [("", "a hotel in the north")] * 2)
        listed, plain = tracker.update(live, [("which one", "book Bad Kim please")] * 2)
    assert (listed["hotel-name"], plain["hotel-name"]) == ("BAD-KIM", "Bad Kim") and "Compiling" not in caplog.text
    restored = tracker.restore(live[0].to_json(), Catalogue({"hotel-name": names}))
    assert restored.update("done", "a taxi there")["taxi-destination"] == "BAD-KIM"


def test_a_closed_slot_takes_a_new_value_from_a_catalogue_only(tracker):
    said = ("", "a hotel in the dun")
    assert tracker.start().update(*said).get("hotel-area") in (None, "north", "south")
    assert tracker.start(catalogue={"hotel-area": ["Dun"]}).update(*said) == {"hotel-area": "Dun"}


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


def test_a_tracker_that_cannot_copy_refuses_a_catalogue_and_a_schema(tmp_path):
    random_model(TRAIN[:2]).save(tmp_path / "closed", RECORD)
    for flag in ("catalogue", "schema"):
        with pytest.raises(UserError, match=f"cannot take a {flag}; train one with --primary_model=read_once --open"):
            predict_states(tmp_path / "closed", NEW[:1], **{flag: {"hotel-name": ["a"]}})


def test_the_server_takes_a_catalogue_and_services(tracker):
    turns = [{"user": "a hotel in the north"}, {"system": "which one", "user": "book Bad Kim please"}]
    with TestClient(build_app(tracker)) as client:
        assert client.get("/schema").json()["takes_catalogue"]
        answer = client.post("/track", json={"turns": turns, "catalogue": {"hotel-name": ["BAD-KIM"]}}).json()
        assert answer["state"]["hotel-name"] == "BAD-KIM"
        assert client.post("/track", json={"turns": turns, "services": ["taxi"]}).json()["state"].keys() <= {
            "taxi-destination"
        }
        for extra, cause in (({"catalogue": {"x": ["y"]}}, "no such slot"), ({"services": ["bus"]}, "service bus")):
            refused = client.post("/track", json={"turns": turns, **extra})
            assert refused.status_code == 422 and cause in refused.json()["detail"]


def test_the_live_page_takes_a_catalogue(tracker):
    server = uvicorn.Server(uvicorn.Config(build_app(tracker), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (serving := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with browsing(f"http://127.0.0.1:{listener.getsockname()[1]}/") as page:
                page.locator("#user").press_sequentially("a hotel in the north\n")
                expect(page.locator("#state")).to_contain_text("north")
                page.select_option("#slot", "hotel-name")
                page.fill("#values", "Other Inn\nBAD-KIM\n")
                page.fill("#system", "which one")
                page.locator("#user").press_sequentially("book Bad Kim please\n")
                expect(page.locator("#state")).to_contain_text("BAD-KIM")
        finally:
            server.should_exit = True
            serving.join()


def test_a_stored_model_encodes_new_slots_as_training_would_have(model, tmp_path):
    model.save(tmp_path / "model", RECORD)
    schema = {"inn-name": {"description": "which one to book"}, "inn-area": {"values": ["north", "up"]}}
    (path := tmp_path / "schema.json").write_text(json.dumps(schema), encoding="utf-16")
    dialogue = {"id": "d", "services": ["inn"], "turns": [{"system": "which one", "user": "book Bad Kim please"}]}
    with one_device():
        [turn] = predict_states(tmp_path / "model", [dialogue], schema=path)[0]["turns"]
    assert turn["services"] == ["inn"] and set(map(service_of, turn["state"])) <= {"inn"}
    wider = with_slots(model, ({"inn-name": (), "inn-area": ("north", "up")}, {"inn-name": About("which one")}))
    assert wider.schema.open_slots == ("hotel-name", "inn-name", "taxi-destination")
    assert_close(wider.cache.slots[[0, 1, 4]], model.cache.slots, 1e-4)
    anew = build_cache(frozen_encoder(model), model.schema, "whitened")
    assert_close(anew.values, model.cache.values, 1e-4)


def test_rows_with_only_their_own_services_slots_give_what_rows_with_all_slots_give(monkeypatch):
    def framed(dialogue):
        services = [tuple(sorted(set(map(service_of, state)))) for state in dialogue.states]
        return replace(
            dialogue, turns=tuple(replace(t, services=s) for t, s in zip(dialogue.turns, services, strict=True))
        )

    dialogues = [framed(d) for d in demo.generate({"train": 40})["train"]]
    model = opened(random_model(dialogues, "read_once", max_length=48, open_values=True), "restaurant-name")
    dialogues = [d for d in dialogues if len(d.turns[-1].services) == 1]
    tracker = model.predictor(Devices(jax.devices()[:1]))
    whole = tracker.rollout(dialogues)
    monkeypatch.setattr(predictor, "_ROW_SLOTS", 8)
    narrow = tracker.rollout(dialogues)
    assert len(model.schema.slots) > 8 and states_of(narrow) == states_of(whole) and any(map(any, states_of(whole)))
    assert_close(*([[dict(t.confidence) for t in d.turns] for d in side] for side in (narrow, whole)), 1e-4)
    assert all(set(map(service_of, d.states[-1])) <= set(d.turns[-1].services) for d in narrow)


def test_both_steps_lower_for_accelerators_with_no_call_to_the_host(model):
    data = labelled(model, TRAIN[:40])
    batch = Batches(model.architecture, data.examples, 32, 0, 4)[0]
    known = {"begins": batch["turn_number"] == 0, "given": batch["previous"], "is_given": batch["real"]}
    batch, memory = Devices().shard(batch | known), empty_memory(model.params, 3, len(batch["real"]))
    controls = Controls(np.ones(8, np.float32), 1.0, 0.01, data.weights, np.uint32(0), 1)
    learn = train_step(model.architecture, TrainingConfig(), jnp.bfloat16)
    for step, arguments in (
        (learn, (initial_state(model.params), batch, model.constants, controls)),
        (rollout_step(model.architecture, jnp.bfloat16, PLAIN, 1), (model.params, model.constants, batch, memory)),
    ):
        program = jax.export.export(step, platforms=("cuda", "tpu"))(*arguments).mlir_module()
        assert "xbf16>" in program and not any(word in program for word in ("callback", "stablehlo.send", "outfeed"))


@pytest.mark.parametrize(
    ("text", "value", "copied"),
    [
        ("at the Guest  House, ok", "guesthouse", "Guest House"),
        ("send $1,200 now", "1200", "$1,200"),
        ("P.f. Chang's (Downtown) it is", "pf changs downtown", "P.f. Chang's (Downtown)"),
        ("zur Königstraße bitte", "KÖNIGSTRASSE", "Königstraße"),
        ("我要去北京饭店吧", "北京饭店", "北京饭店"),
        ("about 1.5 hours", "15", None),
        ("about 1.5 hours", "5", None),
        ("northern lights", "north", None),
    ],
)
def test_a_value_is_found_by_its_letters_and_copied_as_it_was_written(text, value, copied):
    tokenizer = load_encoder("scratch:L-1_H-8_A-1", lambda: [text, "north"]).tokenizer
    said = utterance(*next(tokenizer.located([text])))
    places = list(said.places(letters(value)))
    assert [said.passage(*place) for place in places] == [copied] * bool(copied)
    assert places == [span[:2] for span in said.spans() if span[2] == letters(value)]
    ends = said.rows[:, 2].cumsum()
    before, after, scale = running_hashes(said.letters, ends - said.rows[:, 2], ends).values()
    for first, last, key in said.spans():
        assert span_ids(before[[first]], after[[last]], scale[[first]]) == value_id(key)


def test_closed_values_with_the_same_letters_stay_apart():
    values = ("C", "C++", "$", "$$")
    entries = Entries(build_schema([], [("skill", value) for value in values], "train", {}))
    assert [entries.candidate("skill", entries.id_of("skill", value)) for value in values] == list(values)


def test_a_slot_is_open_if_its_schema_says_so_or_its_values_seldom_recur():
    def dialogue(number):
        state = {"name": f"n{number % 20}", "day": f"d{number % 7}", "declared": "x", "listed": f"l{number}"}
        noise = {"day": f"unspoken{number}"} if number < 20 else {}
        return Dialogue(str(number), (Turn("", " ".join(state.values()), state | noise),))

    dialogues = list(map(dialogue, range(200)))
    about = {"declared": About(is_open=True), "listed": About(is_open=False)}
    schema = replace(build_schema(dialogues, (), "train", {"unlabelled": ()}), about=about)
    assert with_open_slots(schema, dialogues).open_slots == ("declared", "name", "unlabelled")
