"""SOM-DST against a plain NumPy statement of its formulas, and its inputs and outputs as text."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import (
    assert_close,
    hub_encoder,
    labelled,
    linear,
    plain_encoder,
    plain_tags,
    random_model,
    softmax,
    turn_tokens,
)

from assist_jax import UserError
from assist_jax.batching import Context, Layout, build_batch, pack
from assist_jax.config import ModelConfig
from assist_jax.corpus import demo
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.encoders.cache import build_cache
from assist_jax.models.model import Model
from assist_jax.nn.dropout import Dropout
from assist_jax.trackers.paper.som_dst_decoder import where_needed
from assist_jax.trackers.paper.som_dst_inputs import MemoryInputs, Operation, shuffle_slots
from assist_jax.training.step import mixed_loss

SIZES = {"train": 3}
NOISY, TRUE = demo.generate(SIZES, seed=1)["train"], demo.generate(SIZES, seed=1, noisy=False)["train"]
# Pseudo labels that also clear a slot and give it dontcare.
PSEUDO = [
    Dialogue(
        d.id, (*d.turns[:-2], replace(d.turns[-2], state={}), replace(d.turns[-1], state={"hotel-area": "dontcare"}))
    )
    for d in TRUE
]
PACKED = Layout(rows=10, tokens=256, turns=4)
KINDS = {
    "published, teacher forced": {"teacher_forcing": 1.0},
    "with additions, running free": {
        "teacher_forcing": 0.0,
        "short_slots": True,
        "slot_pointer": True,
        "operation_weight": 3.0,
        "token_tags": True,
        "write_from": "candidates",
    },
}
SCHEMA = Schema({"hotel-name": ("Old Mill",), "hotel-pricerange": ("cheap", "dontcare")})


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Plain:
    """One turn."""

    def __init__(self, model, encode, tokens):
        self.p, self.token, config = model.params, tokens["token"], model.architecture.config
        marker, _, self.end = range(len(model.tokenizer.vocabulary), len(model.tokenizer.vocabulary) + 3)
        self.words = self.p["encoder"]["words"]["embedding"].astype(np.float64)
        spelled = model.tokenizer.encode([value.replace("dontcare", "do not care") for _, value in model.schema.index])
        self.writable = sorted({self.end}.union(*spelled)) if config.write_from == "candidates" else slice(None)
        extra, owner = plain_tags(model, tokens), np.cumsum(self.token == marker) - 1
        if config.short_slots:
            extra[owner >= 0] += linear(self.p["slot_names"], 0.1 * model.cache.slots)[owner[owner >= 0]]
        second_segment = np.arange(len(owner)) > list(self.token).index(model.tokenizer.sep_id)
        self.hidden = encode(self.token, second_segment, extra)
        self.slots = self.hidden[self.token == marker]
        logits, self.pointed = linear(self.p["operation"], self.slots), np.zeros((len(owner), len(self.slots)))
        if config.slot_pointer:
            self.pointed = self.hidden @ linear(self.p["pointer"], model.cache.slots).T / np.sqrt(self.hidden.shape[1])
            logits[:, 3] += np.log(np.exp(self.pointed[second_segment & (owner < 0)]).sum(0))
        self.operations = list(map(softmax, logits))

    def write(self, slot, forced=None):
        """The distribution of each token in turn. The decoder is fed `forced`, or else its own best token."""
        p, x, h = self.p["decoder"], self.slots[slot], np.tanh(linear(self.p["pooler"], self.hidden[0]))
        for step in range(16):
            a, b = np.split(linear(p["from_input"], x), 3), np.split(linear(p["from_hidden"], h), 3)
            reset, update = sigmoid(a[0] + b[0]), sigmoid(a[1] + b[1])
            h = (1 - update) * np.tanh(a[2] + reset * b[2]) + update * h
            attention = softmax(self.hidden @ h + self.pointed[:, slot])
            gate = sigmoid(linear(p["gate"], np.concatenate([x, h, attention @ self.hidden]))[0])
            mixture = np.zeros(len(self.words))
            mixture[self.writable] = gate * softmax(self.words[self.writable] @ h)
            for token, weight in zip(self.token, attention, strict=True):
                mixture[token] += (1 - gate) * weight
            yield mixture
            x = self.words[forced[step] if forced else mixture.argmax()]


@pytest.mark.parametrize("kind", KINDS)
def test_both_mixed_losses_and_the_written_values_follow_the_formulas(kind):
    model = random_model(NOISY + PSEUDO, "som_dst", som_dst_length=128, **KINDS[kind])
    model.params["operation"]["bias"][Operation.UPDATE] += 1
    data, graph, encode = labelled(model, NOISY, PSEUDO, alpha=0.3), model.architecture.split()[0], plain_encoder(model)
    plan = pack(data.examples.lengths, PACKED)

    @jax.jit
    def run(batch, constants):
        network = nnx.merge(graph, model.params)
        loss = mixed_loss(network, batch, constants, data.weights, Dropout(jax.random.key(0)))
        return loss, network.predict(batch, constants)

    loss, outputs = jax.device_get(run(build_batch(data.examples, plan, PACKED), model.constants))
    turns = [Plain(model, encode, tokens) for tokens in turn_tokens(data.examples)]
    previous, expected, seen = [state for d in NOISY for state in [{}, *d.states][:-1]], 0, set()
    for weight, labels in ((0.7, NOISY), (0.3, PSEUDO)):
        operation_losses, token_losses = [], []
        for turn, before, state in zip(turns, previous, [s for d in labels for s in d.states], strict=True):
            for s, slot in enumerate(model.schema.slots):
                value = state.get(slot)
                operation = 0 if value == before.get(slot) else 1 if not value else 2 if value == "dontcare" else 3
                operation_losses.append(-np.log(turn.operations[s][operation]))
                seen.add(operation)
                if operation == 3:
                    wanted = [*model.tokenizer.encode([value])[0], turn.end]
                    steps = turn.write(s, wanted if KINDS[kind]["teacher_forcing"] else None)
                    token_losses += [-np.log(p[token]) for token, p in zip(wanted, steps, strict=False)]
        expected += weight * (
            KINDS[kind].get("operation_weight", 1) * np.mean(operation_losses) + np.mean(token_losses)
        )
    assert seen == {0, 1, 2, 3}
    assert_close(loss, expected, 1e-4)

    assert (outputs["operation"][: len(plan)][plan >= 0] == 3).sum() > PACKED.rows * PACKED.turns, "several groups"
    for number, turn in enumerate(turns):
        [cell] = map(tuple, np.argwhere(plan == number))
        for s, operations in enumerate(turn.operations):
            written, log_p = [], np.log(operations.max())
            for p in turn.write(s) if operations.argmax() == 3 else ():
                if len(written) == 15 or turn.end in written:
                    break
                written.append(p.argmax())
                log_p += np.log(p.max())
            assert outputs["operation"][cell][s] == operations.argmax()
            assert list(outputs["written"][cell][s][: len(written)]) == written
            assert_close(np.log(outputs["probability"][cell][s]), log_p, 1e-3)


@pytest.mark.parametrize("count", [0, 3, 4, 5, 14])
def test_any_number_of_needed_items_gives_the_dense_result_and_gradient(count):
    x = np.arange(1.0, 15.0, dtype=np.float32).reshape(2, 7)
    needed = (np.random.default_rng(0).permutation(14) < count).reshape(2, 7)
    value, gradient = squares_where_needed(x, needed)
    assert_close((value, gradient), ((x**2 * needed).sum(), 2 * x * needed), 0)


@jax.jit
@jax.value_and_grad
def squares_where_needed(x, needed):
    return where_needed(lambda indices, _: jnp.square(x.ravel()[indices]), needed, 4).sum()


@pytest.fixture(scope="module")
def tiny():
    return hub_encoder("sentence-transformers/all-MiniLM-L6-v2:L-1")


def words(tokenizer, ids):
    names = tokenizer.vocabulary | dict(enumerate(("[SLOT]", "[NULL]", "[EOS]"), start=tokenizer.first_free_id))
    return " ".join(names[i] for i in ids)


def context(inputs, previous, *turns):
    return Context(inputs.tokenize([Turn(*turn) for turn in turns]), len(turns) - 1, previous)


def test_the_input_is_the_papers(tiny):
    inputs = MemoryInputs(tiny.tokenizer, SCHEMA, ModelConfig())
    turns = [("", "old"), ("", "hi"), ("price?", "any")]
    examples = inputs.examples([context(inputs, {"hotel-pricerange": "dontcare"}, *turns)])
    assert words(tiny.tokenizer, examples.per_token["token"]) == (
        "[CLS] ; hi [SEP] price ? ; any [SEP] [SLOT] hotel name - [NULL] [SLOT] hotel price range - do not care"
    )


def test_the_pooler_is_the_pretrained_one_and_the_new_tokens_are_fresh(tiny):
    model = Model.fresh("som_dst", ModelConfig(), tiny, SCHEMA, build_cache(tiny, SCHEMA, "cls"), 0)
    assert_close(model.params["pooler"], tiny.pooler, 0)
    table = model.params["encoder"]["words"]["embedding"]
    assert_close(table[:-3], tiny.params["words"]["embedding"], 0)
    assert model.architecture.config.max_length == 256


def test_what_does_not_fit_is_cut_and_counted_and_no_slot_is_lost(tiny):
    inputs = MemoryInputs(tiny.tokenizer, SCHEMA, ModelConfig(max_length=32))
    long = {"hotel-name": "a " * 40, "hotel-pricerange": "cheap"}
    examples = inputs.examples(
        [context(inputs, long, ("", "b " * 99 + "end")), context(inputs, {}, ("c " * 99, ""), ("", "d"))]
    )
    assert (examples.lengths.tolist(), examples.cut) == ([32, 32], 1)
    for tokens, ending in zip(turn_tokens(examples), ("end [SEP] [SLOT]", "d [SEP] [SLOT]"), strict=True):
        assert ending in words(tiny.tokenizer, tokens["token"])
        assert set(tokens["slot"]) == {0, 1, 2}
    with pytest.raises(UserError, match=r"needs 30 tokens.*--som_dst_length.*--short_slots"):
        MemoryInputs(tiny.tokenizer, SCHEMA, ModelConfig(max_length=29))


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("old mill", "Old Mill"),
        ("co - op cafe", "Co-op Café"),
        ("17 : 15", "17:15"),
        ("rosa ' s", "Rosa's"),
        ("unheard - of guesthouse", "unheard-of guesthouse"),
        ("none", None),
        ("", None),
    ],
)
def test_a_written_value_keeps_its_spelling(tiny, written, value):
    inputs = MemoryInputs(tiny.tokenizer, SCHEMA, ModelConfig())
    ids, previous = tiny.tokenizer.encode([written])[0], {"hotel-name": "Rosa's", "hotel-pricerange": "dear"}
    outputs = {
        "operation": np.array([[Operation.UPDATE, Operation.CARRY]]),
        "written": np.array([[ids + [tiny.tokenizer.first_free_id + 2] * (15 - len(ids))] * 2]),
        "probability": np.array([[0.5, 0.25]]),
        "contexts": [context(inputs, previous, ("at 17:15?", "yes"), ("", "the Co-op Café, please"))],
    }
    [(state, confidence)] = inputs.decode(outputs, [previous])
    assert state == {"hotel-pricerange": "dear"} | ({"hotel-name": value} if value else {})
    assert confidence.keys() == state.keys()


def test_slots_are_shuffled_whole_in_every_other_epoch():
    model = random_model(NOISY, "som_dst", som_dst_length=128)
    examples = labelled(model, NOISY).examples
    batch, rng = build_batch(examples, pack(examples.lengths, PACKED), PACKED), np.random.default_rng(0)
    assert shuffle_slots(batch, model.architecture.config, 1, rng) is batch
    shuffled = shuffle_slots(batch, model.architecture.config, 0, rng)["position"]
    for row, place in np.argwhere(batch["real"]):
        own = batch["segment_ids"][row] == place
        slot, old, new = batch["slot"][row, own], batch["position"][row, own], shuffled[row, own]
        assert sorted(new) == list(old) != list(new)
        assert (new == old)[slot == 0].all()
        assert all((np.diff(new[slot == s]) == 1).all() for s in set(slot))
