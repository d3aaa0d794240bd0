"""The read-once tracker: its training pass, its rollout and its live turns are one function of a dialogue."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import assert_close, labelled, random_model, states_of

from assist_jax import Tracker
from assist_jax.batching.examples import Examples
from assist_jax.config import TrainingConfig
from assist_jax.corpus import demo
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.earlier.read_once.predictor import decode, empty_memory, rollout_step
from assist_jax.encoders.cache import Cache
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.nn.kernels import PLAIN
from assist_jax.runtime.devices import Devices
from assist_jax.timing.jax_side import JaxSide
from assist_jax.timing.torch_twin import TunedReadOnce
from assist_jax.timing.workload import Workload
from assist_jax.trackers.interface import tokenize
from assist_jax.trackers.predictor import History
from assist_jax.trackers.read_once import candidates
from assist_jax.trackers.read_once.blocks import BlockPacker
from assist_jax.training.batches import Batches
from assist_jax.training.step import Controls, initial_state, train_step

DIALOGUES = demo.generate({"train": 12})["train"]


@pytest.fixture(scope="module")
def model():
    return random_model(DIALOGUES, "read_once", value_vectors="whitened", max_length=48)


@pytest.fixture(scope="module")
def tracker(model):
    return Tracker(model)


@pytest.fixture(scope="module")
def predicted(tracker):
    dialogues = tracker.track(DIALOGUES)
    assert len({str(state) for states in states_of(dialogues) for state in states}) > 20, "it must depend on its input"
    return dialogues


def confidences(dialogues):
    return [[dict(turn.confidence) for turn in dialogue.turns] for dialogue in dialogues]


def test_training_on_its_own_rollout_gives_the_rollouts_probabilities(model, predicted):
    """So the sums over the past that training takes as one product equal those that the scan carries."""
    examples = labelled(model, predicted).examples
    examples = examples.with_turn_fields(number=np.arange(len(examples)))
    batch = Batches(model.architecture, examples, 1000, 0, 1)[0]
    losses = jax.jit(lambda p, b, c: nnx.merge(model.architecture.split()[0], p).slot_losses(b, c, NO_DROPOUT))
    shares = np.exp(-np.asarray(losses(model.params, batch, model.constants))[batch["real"]][:, 0])
    turns = [turn for dialogue in predicted for turn in dialogue.turns]
    assert len(shares) > 40
    for number, own in zip(batch["number"][batch["real"]], shares, strict=True):
        found = {slot: own[model.schema.slots.index(slot)] for slot in turns[number].state}
        assert found == pytest.approx(turns[number].confidence, abs=1e-4)


def test_no_prediction_depends_on_a_later_turn_or_another_dialogue(tracker, predicted):
    shorter = tracker.track([Dialogue(d.id, d.turns[:2]) for d in reversed(DIALOGUES)])[::-1]
    assert_close(confidences(shorter), [turns[:2] for turns in confidences(predicted)], 1e-4)


def test_a_live_turn_reads_only_itself_and_a_restored_dialogue_goes_on_the_same(tracker, predicted):
    expected, live, work = max(predicted, key=lambda d: len(d.turns)), tracker.start(), []
    for turn in expected.turns:
        restored, before = tracker.restore(live.to_json()), tracker._predictor.computed_tokens
        assert live.update(turn.system, turn.user) == turn.state
        work.append(tracker._predictor.computed_tokens - before)
        assert restored.update(turn.system, turn.user) == turn.state
        assert live.confidence == pytest.approx(turn.confidence, abs=1e-4)
        assert all(value not in dict(live.runners_up.get(slot, [])) for slot, value in turn.state.items())
    assert set(work) == {48} and live.runners_up


def test_dialogues_too_long_for_a_row_go_on_in_the_next_as_live_ones_do(tracker, predicted):
    long = [Dialogue("long", DIALOGUES[number].turns * times) for number, times in ((0, 14), (1, 25))]
    first, short, second = tracker.track([long[0], DIALOGUES[2], long[1]])
    assert 36 < len(first.turns) < len(second.turns)
    assert_close(confidences([short]), confidences(predicted[2:3]), 1e-4)
    live = [tracker.start(), tracker.start()]
    for turns in zip(first.turns, second.turns, strict=False):
        assert tracker.update(live, [(turn.system, turn.user) for turn in turns]) == [turn.state for turn in turns]
        assert_close([dialogue.confidence for dialogue in live], [dict(turn.confidence) for turn in turns], 1e-4)


def test_the_pytorch_twin_gives_our_states_and_our_loss(model, predicted):
    data = labelled(model, DIALOGUES)
    workload = Workload(model, TrainingConfig(), DIALOGUES, tokenize(model.inputs, DIALOGUES), data)
    twin, turns = TunedReadOnce(workload), [turn for dialogue in predicted for turn in dialogue.turns]
    readings = decode(model.schema, *(x[..., None] for x in twin.predict(len(DIALOGUES))[:2]), with_rankings=False)
    assert [reading.state for reading in readings] == [turn.state for turn in turns]
    assert_close([reading.confidence for reading in readings], [dict(turn.confidence) for turn in turns], 1e-4)
    before = twin.loss(4)
    assert before == pytest.approx(JaxSide(workload).loss(4), rel=1e-5)
    twin.train(3)
    assert twin.loss(4) < before


def test_a_known_state_is_taken_in_place_of_the_prediction(model, tracker, predicted):
    [tokens], own = tokenize(model.inputs, DIALOGUES[:1]), predicted[0].states
    same, other, done = tracker._predictor.read([History(tokens, s) for s in ([None, own[1]], [{}, {}], own)])
    assert [reading.state for reading in same] == own[2:]
    assert other[0].confidence != pytest.approx(same[0].confidence) and done == []


@pytest.mark.parametrize(("counts", "chunk"), [((3, 16, 40), 16), ((3, 900, 70), 64)])
def test_the_flat_table_gives_each_slots_own_softmax(counts, chunk):
    rng, rows = np.random.default_rng(0), np.full((3, max(counts)), -1, np.int32)
    rows[np.arange(max(counts)) < np.array(counts)[:, None]] = np.arange(sum(counts))
    stored = Cache("random", *(rng.standard_normal((n, 16), np.float32) for n in (3, sum(counts))), rows)
    table, cache, points = (
        candidates.candidate_table(stored),
        stored.arrays(),
        rng.standard_normal((5, 3, 16), np.float32),
    )
    assert table["entry_vectors"].shape[1] == chunk and table["entry_values"].size < sum(counts) + 3 * chunk
    plain = -np.linalg.norm(points[:, :, None] - cache["value_vectors"], axis=-1)
    plain = np.where(cache["is_candidate"], plain, -np.inf)

    @jax.jit
    def flat(points, table):
        logits = jnp.where(table["entry_values"] >= 0, -candidates.distances(points, table), candidates.BARRED)
        return candidates.best_entries(logits, table)[0] - table["first_entry"], candidates.log_totals(logits, table)

    assert_close(flat(points, table), (plain.argmax(-1), np.log(np.exp(plain).sum(-1))), 1e-4)


@pytest.mark.parametrize(("batch_size", "longest"), [(32, 12), (4, 40), (512, 12)])
def test_packing_holds_every_token_once_and_links_turns_with_their_blocks(batch_size, longest):
    rng = np.random.default_rng(0)
    counts = rng.integers(1, longest, 200)
    lengths, numbers = rng.integers(8, 60, counts.sum()), np.concatenate([np.arange(count) for count in counts])
    per_turn = {"turn_number": numbers, "number": np.arange(len(lengths))}
    packer = BlockPacker(
        Examples(lengths, {"token": np.repeat(per_turn["number"], lengths)}, per_turn, 0, counts), batch_size, None, 0
    )
    batch = packer.build(packer.plan(), replace(packer.layout, rows=len(packer.plan()) + 1))
    is_token, (row, place) = batch["segment_ids"] >= 0, np.nonzero(batch["real"])
    assert np.bincount(batch["token"][is_token]).tolist() == lengths.tolist()
    assert (batch["number"][np.nonzero(is_token)[0], batch["turn"][is_token]] == batch["token"][is_token]).all()
    block, within = np.divmod(batch["source"][row, place], 6)
    own = batch["segment_ids"][row, block] == within[:, None]
    assert (np.where(own, batch["token"][row, block], -1).max(1) == batch["number"][row, place]).all()
    back = batch["turn_number"][row, place]
    assert (batch["number"][row, place - back] == batch["number"][row, place] - back).all()
    assert (back <= numbers[batch["number"][row, place]]).all()
    if batch_size > 4:
        assert (back == numbers[batch["number"][row, place]]).all() and is_token.mean() > 0.85


def test_no_weight_is_sized_by_the_schema_and_both_steps_lower_with_no_call_to_the_host(model):
    fewer = random_model([Dialogue("d", DIALOGUES[0].turns[:2])], "read_once")
    heads = [{name: m.params[name] for name in m.params if name != "encoder"} for m in (model, fewer)]
    assert len(fewer.schema.slots) < 11 and jax.tree.map(np.shape, heads[0]) == jax.tree.map(np.shape, heads[1])
    data = labelled(model, DIALOGUES)
    batch = Batches(model.architecture, data.examples, 32, 0, 4)[0]
    batch = Devices().shard(batch | {"begins": batch["turn_number"] == 0, "given": batch["previous"]})
    memory = empty_memory(model.params, model.constants, len(batch["real"]))
    controls = Controls(np.ones(8, np.float32), 1.0, 0.01, data.weights, np.uint32(0), 1)
    for step, arguments in (
        (
            train_step(model.architecture, TrainingConfig(), jnp.bfloat16),
            (initial_state(model.params), batch, model.constants, controls),
        ),
        (rollout_step(model.architecture, jnp.bfloat16, PLAIN, 1), (model.params, model.constants, batch, memory)),
    ):
        program = jax.export.export(step, platforms=("cuda", "tpu"))(*arguments).mlir_module()
        assert "xbf16>" in program and not any(word in program for word in ("callback", "stablehlo.send", "outfeed"))
    assert program.count("stablehlo.while") == 1, "the turns are one loop on the device"
