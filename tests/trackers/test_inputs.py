import json

import numpy as np
import pytest
from support import hub_encoder

from assist_jax.batching import Context, Role
from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import Schema, build_schema
from assist_jax.dialogue import Turn
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.trackers.paper.aux_dst_inputs import HistoryInputs
from assist_jax.trackers.paper.mentions import Mentions

WORDS = "a b c d e f g h i j k l none hotel price range area cheap do not care guest house guesthouse pizza hut city"
TOKENIZER = Tokenizer.from_texts([WORDS, ": 17 15"])
SCHEMA = Schema({"hotel-area": ("dontcare",), "hotel-pricerange": ("cheap",)})


def spelled(turns, previous, **config):
    inputs = HistoryInputs(TOKENIZER, SCHEMA, ModelConfig(**config))
    examples = inputs.examples([Context(inputs.tokenize([Turn(*t) for t in turns]), len(turns) - 1, previous)])
    return " ".join(TOKENIZER.vocabulary[i] for i in examples.per_token["token"]), examples


def test_inputs_equal_the_authors(real_data, multiwoz):
    schema = build_schema(multiwoz["train"], (), "train_dev", {})
    inputs = HistoryInputs(hub_encoder("bert-base-uncased").tokenizer, schema, ModelConfig())
    dialogues = {d.id: d for d in multiwoz["test"]}
    expected = [json.loads(line) for line in (real_data / "expected" / "aux_dst_tokens.jsonl").read_text().splitlines()]
    assert any(len(line["token_ids"]) == 512 for line in expected)
    for line in expected:
        dialogue, turn = dialogues[line["id"]], line["turn"]
        tokens = inputs.examples(
            [Context(inputs.tokenize(dialogue.turns), turn, [{}, *dialogue.states][turn])]
        ).per_token
        assert tokens["token"].tolist() == line["token_ids"]
        assert (tokens["role"] < Role.SYSTEM).sum() == line["first_segment_length"]


def test_history_then_the_sorted_state_then_the_turn():
    state = {"hotel-pricerange": "cheap", "hotel-area": "dontcare"}
    text, examples = spelled([("a", "b"), ("c", "d"), ("e f", "g")], state, history_turns=1)
    assert text == "[CLS] c d hotel area do not care hotel price range cheap [SEP] e f g none [SEP]"
    assert "".join(map(str, examples.per_token["role"])) == "011222222222033455"


@pytest.mark.parametrize(
    ("turns", "previous", "expected", "cut"),
    [
        ([("a b c d e f", "g h i j"), ("k", "l")], {"hotel-pricerange": "cheap"},
         "[CLS] e f g h i j hotel price range cheap [SEP] k l none [SEP]", 0),
        ([("a", "a"), ("a b c d e f", "g h i j k l")], {"hotel-pricerange": "cheap"},
         "[CLS] hotel price range cheap [SEP] e f g h i j k l none [SEP]", 1),
        ([("a", "b")], {"hotel-area": "a b c d e f g h i j k l", "hotel-pricerange": "cheap"},
         "[CLS] hotel area a b c d e f g h [SEP] a b none [SEP]", 1),
        ([("", "a b c d e f g h i j k l")], {"hotel-area": "a b c d e f g h i j k l"},
         "[CLS] hotel area a b c d [SEP] g h i j k l none [SEP]", 1),
    ],
    ids=["oldest history", "a long turn", "a long state", "both"],
)  # fmt: skip
def test_what_does_not_fit_is_cut_by_the_stated_rule_and_counted(turns, previous, expected, cut):
    text, examples = spelled(turns, previous, max_length=16)
    assert (text, examples.cut) == (expected, cut)
    assert len(examples.per_token["role"]) == 16


def test_a_previous_value_or_slot_outside_the_schema_is_read_but_not_carried():
    text, examples = spelled([("a", "b")], {"hotel-area": "c", "d": "e"})
    assert "d e hotel area c" in text
    assert examples.per_turn["previous"].tolist() == [[-1, 0]]


def test_each_slot_gets_its_longest_mention_whatever_the_spacing():
    schema = Schema({"name": ("pizza hut", "pizza hut city"), "food": ("pizza",), "x": ("guest house", "17:15", "é?ж")})
    mentions = Mentions(TOKENIZER, schema)
    [ids] = TOKENIZER.encode(["pizza hut city a pizza hut guesthouse 17 : 15 e ? ю guest"])
    found = mentions.table[mentions.find(ids)]
    assert {i: row.tolist() for i, row in enumerate(found) if np.any(row)} == {
        0: [2, 1, 0],
        4: [1, 1, 0],
        6: [0, 0, 1],
        7: [0, 0, 2],
    }
