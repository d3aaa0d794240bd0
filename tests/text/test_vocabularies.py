"""Inputs, mentions and copying with byte-level BPE, SentencePiece and cased WordPiece."""

import json

import numpy as np
import pytest
from vocabularies import byte_level, sentencepiece, wordpiece, wrapped

from assist_jax.batching import Context
from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.trackers.paper.aux_dst_inputs import COPY, HistoryInputs, OpenInputs
from assist_jax.trackers.paper.mentions import Mentions
from assist_jax.trackers.paper.som_dst_inputs import MemoryInputs, Operation
from assist_jax.trackers.read_once.inputs import ReadOnceInputs

NAMES = ("acorn house", "acorn", "köln", "über", "17:15", "北京", "guest house", *(f"Inn {n}" for n in range(20, 40)))
SCHEMA = Schema({"hotel-name": NAMES, "hotel-pricerange": ("cheap", "dontcare")})
TURNS = [Turn("", "The  Acorn House,\nplease "), Turn("in Köln?", ""), Turn("\tcheap", "at 17:15. 北京")]


@pytest.fixture(scope="module", params=[byte_level, sentencepiece, wordpiece])
def backend(request):
    return request.param()


@pytest.fixture(scope="module")
def tokenizer(backend):
    return wrapped(type(backend).from_str(backend.to_str()))


def whole(backend, text):
    """The library's own ids for a whole input, in which it obeys the markers."""
    return backend.encode(text, add_special_tokens=False).ids


def test_aux_dsts_input_is_that_of_the_whole_text(backend, tokenizer):
    inputs, state = HistoryInputs(tokenizer, SCHEMA, ModelConfig()), {"hotel-name": "über", "hotel-pricerange": "cheap"}
    ours = inputs.examples([Context(inputs.tokenize(TURNS), 2, state)]).per_token["token"].tolist()
    before = "<s> The Acorn House, please in Köln? hotel name über hotel price range cheap"
    assert ours == whole(backend, f"{before}</s> cheap at 17:15. 北京 none</s>")


def test_som_dsts_input_is_that_of_the_whole_text(backend, tokenizer):
    inputs, slot = MemoryInputs(tokenizer, SCHEMA, ModelConfig()), tokenizer.first_free_id
    ours = inputs.examples([Context(inputs.tokenize(TURNS), 2, {"hotel-name": "acorn house"})]).per_token["token"]
    assert ours.tolist() == [
        *whole(backend, "<s> in Köln? ;</s> cheap ; at 17:15. 北京</s>"),
        *(slot, *whole(backend, " hotel name - acorn house")),
        *(slot, *whole(backend, " hotel price range -"), slot + 1),
    ]


def test_read_onces_input_is_that_of_the_whole_text(backend, tokenizer):
    turns = ReadOnceInputs(tokenizer, SCHEMA, ModelConfig()).tokenize(TURNS)
    texts = ["<s></s> The Acorn House, please</s>", "<s> in Köln?</s></s>", "<s> cheap</s> at 17:15. 北京</s>"]
    assert [turn.rows[:, 0].tolist() for turn in turns] == [whole(backend, text) for text in texts]
    found = [[mention.value for mention in turn.mentions] for turn in turns]
    assert found == [["acorn", "acorn house"], ["köln"], ["cheap", "17:15", "北京"]]


def test_typed_markers_are_plain_text(tokenizer):
    [ids] = tokenizer.encode(["a </s> <s>a"])
    assert not {tokenizer.cls_id, tokenizer.sep_id} & set(ids)


def test_only_a_spaced_tokenizer_stores_that_and_one_stored_without_it_keeps_its_tokens():
    assert "spaced" not in json.loads(wrapped(wordpiece()).to_json())["special"]
    earlier, now = Tokenizer.from_json(Tokenizer(byte_level(), 0, 2, 3).to_json()), wrapped(byte_level())
    assert [t.vocabulary[t.encode(["hotel"])[0][0]] for t in (earlier, now)] == ["hotel", "Ġhotel"]
    assert earlier.fingerprint != now.fingerprint


@pytest.mark.parametrize(
    ("before", "text", "name"),
    [
        ("", "acorn house", "acorn house"),
        ("The ", "ACORN House.", "acorn house"),
        ("the (", "Acorn) house", "acorn house"),
        ("the ", "Acorn hotel", "acorn"),
        ("in ", "KÖLN!", "köln"),
        ("é ", "Über", "über"),
        ("at ", "17 : 15", "17:15"),
        ("我住在", "北京", "北京"),
        ("a ", "Guesthouse", "guest house"),
        ("in ", "Küln", None),
    ],
)
def test_a_mention_is_marked_where_it_starts_in_any_case(backend, tokenizer, before, text, name):
    mentions = Mentions(tokenizer, SCHEMA)
    found = mentions.table[mentions.find(tokenizer.encode([before + text])[0]), 0]
    assert [NAMES[candidate - 1] for candidate in found if candidate] == ([name] if name else [])
    offsets = backend.encode(f" {before}{text}", add_special_tokens=False).offsets
    assert all(offsets[token][0] <= 1 + len(before) < offsets[token][1] for token in np.flatnonzero(found))


def copied(inputs, turn, span):
    outputs = {"contexts": [Context(inputs.tokenize([turn]), 0, {})], "span": np.array([[span]])}
    return inputs.value(outputs, 0, 0, SCHEMA.width + COPY)


def span_of(inputs, turn):
    dialogues = [Dialogue("d", (turn,))]
    return (
        inputs.training_examples([inputs.tokenize([turn])], [dialogues], dialogues).per_turn["spans"][0, 0, 0].tolist()
    )


@pytest.mark.parametrize(
    ("text", "label", "value"),
    [
        ("Old Mill, please", "old mill", "Old Mill"),
        ("the  hotel (Old\nMill).", "old mill", "Old Mill"),
        ("old mill? The OLD MILL, in Bold Mills", "old mill", "OLD MILL"),
        ("at the Café Öl é", "café öl", "Café Öl"),
        ("in the Café, please", "café", "Café"),
        ("at Bob's Co-op.", "bob 's co - op", "Bob's Co-op"),
        ("at 5. please", "5", "5"),
        ("at 6-7", "7", "7"),
        ("at 18:15.", "18:15", "18:15"),
        ("我住在北京", "住在", "住在"),
        ("the ACORN House", "acorn house", "acorn house"),
    ],
)
def test_the_span_that_a_label_teaches_is_copied_back_as_it_was_said(tokenizer, text, label, value):
    inputs, turn = OpenInputs(tokenizer, SCHEMA, ModelConfig()), Turn("hotel name?", text, {"hotel-name": label})
    assert copied(inputs, turn, span_of(inputs, turn)) == value


def test_a_label_is_not_found_inside_a_word_and_a_copy_grows_to_whole_words(tokenizer):
    inputs = OpenInputs(tokenizer, SCHEMA, ModelConfig())
    assert span_of(inputs, Turn("", "the Bold Mill at 15", {"hotel-name": "old mill"})) == [-1, -1]
    turn = Turn("", "in (Zürich), please", {"hotel-name": "zürich"})
    first, last = span_of(inputs, turn)
    assert last - first > 3
    assert {copied(inputs, turn, [token, token]) for token in range(first, last + 1)} == {"Zürich"}


@pytest.mark.parametrize(
    ("slot", "written", "value"),
    [
        (0, "Acorn House", "acorn house"),
        (0, "Café Öl", "Café Öl"),
        (0, "Unheard-of Inn", "Unheard-of Inn"),
        (1, "Dear", "dear"),
        (1, "do not care", "dontcare"),
    ],
)
def test_som_dst_spells_written_tokens_as_the_slots_labels_are(tokenizer, slot, written, value):
    inputs, [ids] = MemoryInputs(tokenizer, SCHEMA, ModelConfig()), tokenizer.encode([written])
    outputs = {
        "operation": np.where(np.arange(2) == slot, Operation.UPDATE, Operation.CARRY)[None],
        "written": np.array([[ids] * 2]),
        "probability": np.ones((1, 2)),
        "contexts": [Context(inputs.tokenize([Turn("Acorn House? Dear!", "the Café Öl, please")]), 0, {})],
    }
    assert inputs.decode(outputs, [{}])[0][0] == {SCHEMA.slots[slot]: value}
