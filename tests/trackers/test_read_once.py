"""The read-once tracker: its training pass, its rollout and its live turns are one function of a dialogue."""

from dataclasses import replace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from read_once_support import confidences, counted, training_shares, whole_epoch
from support import assert_close, labelled, random_model, states_of

from assist_jax import Tracker
from assist_jax.config import TrainingConfig
from assist_jax.corpus import demo
from assist_jax.corpus.schema import Schema, service_of
from assist_jax.corpus.schema_files import About
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.encoders.cache import Cache
from assist_jax.nn.kernels import PLAIN
from assist_jax.runtime.devices import Devices
from assist_jax.trackers.interface import History, tokenize
from assist_jax.trackers.read_once import candidates, predictor, rollout
from assist_jax.trackers.read_once.candidates import cache_arrays, entry_arrays, slot_table
from assist_jax.trackers.read_once.rollout import empty_memory, rollout_step
from assist_jax.training.batches import Batches
from assist_jax.training.step import Controls, initial_state, train_step

WINDOW = 16
DIALOGUES = demo.generate({"train": 12})["train"]


@pytest.fixture(scope="module")
def model():
    """It is untrained, and would hardly ever change a slot if the gate that keeps a value were not lowered."""
    model = counted(random_model(DIALOGUES, "read_once", value_vectors="whitened", max_length=WINDOW), DIALOGUES)
    model.params["gates"]["bias"][0] -= 2
    return model


@pytest.fixture(scope="module")
def tracker(model):
    return Tracker(model)


@pytest.fixture(scope="module")
def predicted(model, tracker):
    dialogues = tracker.track(DIALOGUES)
    assert len({str(state) for states in states_of(dialogues) for state in states}) > 20, "it must depend on its input"
    assert any(len(turn.pieces) > 1 for turns in tokenize(model.inputs, DIALOGUES) for turn in turns)
    return dialogues


def framed(dialogue):
    """Gives each turn the services whose slots it changes."""
    changes = (new.items() - old.items() for old, new in zip([{}, *dialogue.states], dialogue.states, strict=False))
    services = (tuple(sorted({service_of(slot) for slot, _ in own})) for own in changes)
    return replace(dialogue, turns=tuple(replace(t, services=s) for t, s in zip(dialogue.turns, services, strict=True)))


def test_training_on_its_own_rollout_gives_the_rollouts_probabilities(model):
    """So the sums that training takes as products equal those that the scan carries, over turns and over pieces.

    A rollout keeps only the best options, and an untrained tracker has no best ones. So the slots are closed here,
    and all their options are kept.
    """
    about = dict.fromkeys(model.schema.slots, About(is_open=False))
    closed = replace(model, schema=replace(model.schema, about=about))
    with mock.patch.multiple(rollout, RANKS=16, _FEW=11):
        tracked = closed.predictor(Devices(jax.devices()[:1])).rollout(DIALOGUES)
    assert len({str(state) for states in states_of(tracked) for state in states}) > 20
    assert_close(training_shares(closed, tracked), confidences(tracked), 1e-4)


def test_no_prediction_depends_on_a_later_turn_or_another_dialogue(tracker, predicted):
    shorter = tracker.track([Dialogue(d.id, d.turns[:2]) for d in reversed(DIALOGUES)])[::-1]
    assert states_of(shorter) == [d.states[:2] for d in predicted]
    assert_close(confidences(shorter), [turns[:2] for turns in confidences(predicted)], 1e-4)


def test_four_devices_give_what_one_gives(model, predicted):
    sharded = model.predictor(Devices()).rollout(DIALOGUES)
    assert Devices().count == 4 and states_of(sharded) == states_of(predicted)
    assert_close(confidences(sharded), confidences(predicted), 1e-4)


def test_a_live_turn_reads_only_itself_and_a_restored_dialogue_goes_on_the_same(model, tracker, predicted):
    expected, live = max(predicted, key=lambda d: len(d.turns)), tracker.start()
    for turn, tokens in zip(expected.turns, model.inputs.tokenize(expected.turns), strict=True):
        restored, before = tracker.restore(live.to_json()), tracker._predictor.computed_tokens
        assert live.update(turn.system, turn.user) == turn.state
        assert tracker._predictor.computed_tokens - before == WINDOW * len(tokens.pieces)
        assert restored.update(turn.system, turn.user) == turn.state
        assert_close([live.confidence, restored.confidence], [dict(turn.confidence)] * 2, 1e-4)
        assert all(value not in dict(live.runners_up.get(slot, [])) for slot, value in turn.state.items())
    assert live.runners_up


def test_dialogues_too_long_for_a_row_go_on_in_the_next_as_live_ones_do(tracker, predicted):
    long = [Dialogue("long", (DIALOGUES[number].turns * 40)[:count]) for number, count in ((0, 37), (1, 45))]
    first, short, second = tracker.track([long[0], DIALOGUES[2], long[1]])
    assert_close(confidences([short]), confidences(predicted[2:3]), 1e-4)
    live = [tracker.start(), tracker.start()]
    for turns in zip(first.turns, second.turns, strict=False):
        assert tracker.update(live, [(turn.system, turn.user) for turn in turns]) == [turn.state for turn in turns]
        assert_close([dialogue.confidence for dialogue in live], [dict(turn.confidence) for turn in turns], 1e-4)


def test_a_known_state_is_taken_in_place_of_the_prediction(model, tracker, predicted):
    tokens, own = tokenize(model.inputs, DIALOGUES), predicted[0].states
    same, other, done = tracker._predictor.read([History(tokens[0], s) for s in ([None, own[1]], [{}, {}], own)])
    assert [reading.state for reading in same] == own[2:]
    assert other[0].confidence != pytest.approx(same[0].confidence) and done == []
    guided = tracker._predictor.read_guided(tokens, states_of(predicted))
    assert_close([[reading.confidence for reading in own] for own in guided], confidences(predicted), 1e-4)


def test_a_service_that_joins_later_has_heard_the_earlier_turns_when_it_is_live_too(tracker):
    turns = [t for d in DIALOGUES for t in d.turns if t.state and t.user][:12]
    dialogue = [replace(turn, state=None, services=()) for turn in turns] + [Turn("", "yes")]
    [live], [packed, *_] = tracker.last_readings([dialogue]), tracker.last_readings([dialogue] * 8)
    assert live.state == packed.state != {}
    assert_close(live.confidence, packed.confidence, 1e-4)


def test_rows_with_only_their_own_services_slots_give_what_rows_with_all_slots_give(model, tracker):
    dialogues = [d for d in map(framed, demo.generate({"train": 60})["train"]) if "train-day" in d.states[-1]]
    dialogues = [d for d in dialogues if set(map(service_of, d.states[-1])) == {"train"}]
    given = [
        (replace(d.turns[0], state={"hotel-name": "the unsaid"}), replace(d.turns[1], state=None)) for d in dialogues
    ]
    whole, before = tracker.track(dialogues * 4), tracker.last_readings(given * 12)
    with mock.patch.object(predictor, "_ROW_SLOTS", 8):
        narrow, after = tracker.track(dialogues * 4), tracker.last_readings(given * 12)
    assert len(model.schema.slots) > 8 and states_of(narrow) == states_of(whole)
    assert {service_of(slot) for d in narrow for state in d.states for slot in state} == {"train"}
    assert_close(confidences(narrow), confidences(whole), 1e-4)
    assert {reading.state.get("hotel-name") for reading in after} == {"the unsaid"}
    assert_close(*([reading.confidence for reading in own] for own in (before, after)), 1e-4)


def test_odd_turns_are_tracked_alike_when_packed_and_live(tracker):
    texts = ["", " \n", "x" * 3000, "north" * 19, "\U0001f600\U0001f468\u200d\U0001f469", "\0\u200b\u0301", "[SEP] ?!"]
    texts += ["north " * 300, "none", "None none"]
    dialogues = [Dialogue(text, (Turn(text, ""), Turn("", text), Turn(text, text))) for text in texts]
    empty, *tracked = tracker.track([Dialogue("empty", ()), *dialogues])
    assert empty.turns == ()
    for dialogue in tracked:
        live = tracker.start()
        assert [live.update(turn.system, turn.user) for turn in dialogue.turns] == dialogue.states
        assert tracker.restore(live.to_json()).state == live.state
        assert all(0 < share <= 1 for share in live.confidence.values())
        assert not {value.lower() for state in dialogue.states for value in state.values()} & {"", "none"}


def test_the_table_of_some_slots_gives_each_ones_own_softmax():
    counts, chosen, rng = np.array([3, 16, 40, 20]), np.array([0, 2, 3]), np.random.default_rng(0)
    schema = Schema({f"slot{n}": tuple(f"v{v}" for v in range(1, count)) for n, count in enumerate(counts)})
    rows = np.full((4, 40), -1, np.int32)
    rows[np.arange(40) < counts[:, None]] = np.arange(counts.sum())
    cache = Cache("random", *(rng.standard_normal((n, 16), np.float32) for n in (4, counts.sum())), rows)
    points = rng.standard_normal((5, 3, 16), np.float32)
    plain = -np.linalg.norm(points[:, :, None] - cache.values[rows[chosen]], axis=-1)
    plain = np.where(rows[chosen] >= 0, plain, -np.inf)

    @jax.jit
    def flat(points, constants):
        table = slot_table(constants, jnp.asarray(chosen))
        logits = jnp.where(table["is_entry"], -candidates.distances(points, table), candidates.BARRED)
        return candidates.best_entries(logits, table)[0] - table["first_entry"], candidates.log_totals(logits, table)

    found = flat(points, cache_arrays(cache) | entry_arrays(schema))
    assert_close(found, (plain.argmax(-1), np.log(np.exp(plain).sum(-1))), 1e-4)


@pytest.mark.parametrize("batch_size", [4, 32, 512])
def test_an_epoch_learns_each_turn_once_and_a_long_dialogue_keeps_its_past(model, batch_size):
    long = Dialogue("long", sum((d.turns for d in DIALOGUES), ()) * 3)
    examples = labelled(model, [long, *DIALOGUES * 4]).examples
    batch = whole_epoch(model, examples, batch_size)
    (row, place), numbers = np.nonzero(batch["real"]), batch["number"][batch["real"]]
    assert sorted(numbers) == np.flatnonzero(examples.per_turn["is_last"]).tolist()
    past, whole_past = batch["turn_number"][row, place], examples.per_turn["turn_number"][numbers]
    assert (batch["number"][row, place - past] == numbers - past).all() and (past <= whole_past).all()
    assert (past < whole_past).any() and past[past < whole_past].min() >= batch["turn_number"].max() // 4
    assert (past[whole_past > 0] > 0).all()
    for r, p, number in zip(row, place, numbers, strict=True):
        own = batch["token"][r][(batch["turn"][r] == p) & (batch["segment_ids"][r] >= 0)]
        assert own.tolist() == examples.take(np.array([number])).per_token["token"].tolist()


def test_no_weight_is_sized_by_the_schema_and_both_steps_lower_with_no_call_to_the_host(model):
    fewer = random_model([Dialogue("d", DIALOGUES[0].turns[:2])], "read_once")
    heads = [{name: m.params[name] for name in m.params if name != "encoder"} for m in (model, fewer)]
    assert len(fewer.schema.slots) < 11 and jax.tree.map(np.shape, heads[0]) == jax.tree.map(np.shape, heads[1])
    data = labelled(model, DIALOGUES)
    batch = Batches(model.architecture, data.examples, 32, 0, 4)[0]
    known = {"begins": batch["turn_number"] == 0, "given": batch["previous"], "is_given": batch["real"]}
    batch, memory = Devices().shard(batch | known), empty_memory(model.params, 11, len(batch["real"]))
    controls = Controls(np.ones(8, np.float32), 1.0, 0.01, data.weights, np.uint32(0), 1)
    learn = train_step(model.architecture, TrainingConfig(), jnp.bfloat16)
    for step, arguments in (
        (learn, (initial_state(model.params), batch, model.constants, controls)),
        (rollout_step(model.architecture, jnp.bfloat16, PLAIN), (model.params, model.constants, batch, memory)),
    ):
        program = jax.export.export(step, platforms=("cuda", "tpu"))(*arguments).mlir_module()
        assert "xbf16>" in program and not any(word in program for word in ("callback", "stablehlo.send", "outfeed"))
    assert program.count("stablehlo.while") == 1, "the turns are one loop on the device"
