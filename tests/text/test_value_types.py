"""Numbers, times and dates are found however they are said, and written as the labels do. Slips are mended."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import dialogue

from assist_jax import Catalogue, UserError, load_corpus
from assist_jax.config import ModelConfig
from assist_jax.corpus.schema import Schema, build_schema
from assist_jax.corpus.schema_files import About
from assist_jax.corpus.slot_types import with_types
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.text.negation import negative_clauses
from assist_jax.text.phrases import phrases_of
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.text.value_types import type_of
from assist_jax.text.words import words_of
from assist_jax.trackers.read_once.inputs import ReadOnceInputs
from assist_jax.trackers.read_once.value_ids import value_id

DINNER, TRAINS = ["12:30", "18:00", "19:15", "20:00", "21:00"], ["07:10", "08:45", "09:00", "10:20", "19:00"]
AS_SAID = ["6 pm", "half past 7 in the evening", "18:30", "evening 7:15"]


def written(labels, text):
    own = type_of("slot", dict.fromkeys(labels, 1))
    return [own.written(phrase, text) for phrase in phrases_of(words_of(text)) if phrase.kind == own.kind]


@pytest.mark.parametrize(
    ("labels", "text", "values"),
    [
        (["1", "2"], "four of us, or twenty-one, or 1,200", ["4", "21", "1200"]),
        (["1", "2"], "2 seats at 7 pm on March 3 or the 8th, for someone", ["2"]),
        (["1", "2"], "account 007", ["007"]),
        (DINNER, "7pm, 7 p.m., 7:00PM or seven o'clock", ["19:00"] * 4),
        (DINNER, "half past nine, a quarter to 8, or seven forty five", ["21:30", "19:45", "19:45"]),
        (DINNER, "noon, 12 am, 07:30 or 7 in the morning", ["12:00", "00:00", "07:30", "07:00"]),
        (DINNER, "from 5 to 7 pm, for 3 people", ["19:00"]),
        (TRAINS, "after 9:15, or half past nine", ["09:15", "09:30"]),
        (["7:00 PM", "11:30 AM"], "at 18:45", ["6:45 PM"]),
        (["7pm", "11:30am"], "at 18:00", ["6pm"]),
        (AS_SAID, "make it quarter to 1 in the afternoon please", ["quarter to 1 in the afternoon"]),
        (["monday", "friday"], "on weds or next Sunday", ["wednesday", "sunday"]),
        (["2024-03-05", "2024-11-30"], "the third of April, or May 6th, 2025", ["2024-04-03", "2025-05-06"]),
        (["05/03/2024", "30/11/2024"], "April 3rd or tomorrow", ["03/04/2024", "tomorrow"]),
        (["03/05/2024", "11/30/2024"], "April 3rd", ["04/03/2024"]),
        (["the 8th", "March 3rd", "today"], "on the 4th of this month", ["4th of this month"]),
    ],
)
def test_a_phrase_is_written_as_the_labels_write_theirs(labels, text, values):
    assert written(labels, text) == values


@pytest.mark.parametrize(
    "labels", [["12 High Street", "4 Mill Road"], ["A16", "B52"], ["north", "2"], ["Friday Harbor Lodge"]]
)
def test_values_that_only_hold_a_number_or_a_day_have_no_type(labels):
    assert type_of("slot", dict.fromkeys(labels, 1)) is None


@given(
    st.text(st.sampled_from([*"0123456789:.-/' ,apm", "\u0663", "\u00b2"]))
    | st.lists(
        st.sampled_from(["half", "past", "to", "one", "oh", "twenty", "may", "the", "of", "7", "00", "pm", "'s"])
    ).map(" ".join)
)
def test_any_text_gives_phrases_that_lie_within_it_and_can_be_written(text):
    types = {
        own.kind: own for own in (type_of("", dict.fromkeys(labels, 1)) for labels in (DINNER, ["1"], ["2024-03-05"]))
    }
    for phrase in phrases_of(words_of(text)):
        assert 0 <= phrase.start < phrase.end <= len(text) and types[phrase.kind].written(phrase, text)


def fitted(slot, *labels, said=""):
    dialogues = [Dialogue(str(n), (Turn("", said, {slot: value}),)) for n, value in enumerate(labels)]
    return with_types(build_schema(dialogues, (), "train", {}), dialogues)


@pytest.mark.parametrize(
    ("slot", "usual", "label", "said", "meant"),
    [
        ("seats", "4", "4 people", "4 people", "4"),
        ("seats", "4", "four", "four", "4"),
        ("seats", "4", "4 or more", "", None),
        ("time", "19:00", "7pm", "7pm", "19:00"),
        ("city", "San Francisco", "San Francisco, CA", "", "San Francisco"),
        ("city", "Portland", "Portland, ME", "to Portland, ME", None),
        ("hotel-area", "north", "north area", "the north area", "north"),
        ("city", "Fremont", "Union City", "in Union City", None),
        ("food", "chinese", "chinse", "", "chinese"),
        ("name", "Mario", "Maria", "ask for Maria", None),
        ("price", "expensive", "very expensive", "", None),
    ],
)
def test_a_labels_own_slip_stands_for_the_value_that_was_meant(slot, usual, label, said, meant):
    assert fitted(slot, *[usual] * 9, label, said=said).slips == ({slot: {label: meant}} if meant else {})


def inputs_of(schema, known="for a table at the in we want food or tacos northern"):
    texts = [known, "abcdefghijklmnopqrstuvwxyz\u00e9 0123456789:", *(v for own in schema.values.values() for v in own)]
    return ReadOnceInputs(Tokenizer.from_texts(texts), schema, ModelConfig(max_length=64))


def marked(inputs, user, system="", catalogues=()):
    (turn,) = inputs.tokenize([Turn(system, user)], catalogues)
    return sorted((inputs.schema.slots[mention.slot], mention.value) for mention in turn.mentions)


def test_a_slip_is_learned_as_its_value_and_cannot_be_given():
    inputs = inputs_of(fitted("seats", *["4"] * 9, "4 people"))
    slipped = [dialogue("d", {"seats": "4 people"})]
    examples = inputs.training_examples([inputs.tokenize(slipped[0].turns)], [slipped], slipped)
    assert examples.per_turn["targets"].item() == value_id("4")
    assert value_id("4 people") not in inputs.constants()["entry_ids"] and not inputs.constants()["is_open"].any()
    assert marked(inputs, "for 4 people") == [("seats", "4")]


def test_a_turn_marks_values_of_a_slots_type_that_nothing_lists_unless_it_is_closed():
    schema = with_types(Schema({"seats": ("2", "7"), "time": tuple(DINNER), "wifi": ("yes", "no")}))
    assert marked(inputs_of(schema), "yes, nine of us at 7 pm") == [("seats", "9"), ("time", "19:00")]
    closed = replace(schema, about={"seats": About(is_open=False)})
    assert marked(inputs_of(closed), "nine or two") == [("seats", "2")]


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        *[("chinse", "chinese"), ("Chineese", "chinese"), ("thia", "thai"), ("mediteranian", "mediterranean")],
        *[("goldan wok", "golden wok"), ("goldan", None), ("tacoma", None), ("thailand", None), ("chin\u00e9se", None)],
    ],
)
def test_a_slip_of_typing_finds_its_candidate(typed, found):
    inputs = inputs_of(Schema({"food": ("chinese", "thai", "taco", "mediterranean", "golden wok")}))
    assert marked(inputs, f"we want {typed} food") == ([("food", found)] if found else [])
    assert marked(inputs, "", system=typed) == [], "what the system writes is taken as it is"


def test_a_slot_with_few_values_finds_them_with_an_ending():
    few = {"price": ("moderate", "cheap"), "sight": ("theatre", "inn")}
    found = marked(inputs_of(Schema(few)), "moderately priced or cheaper theater inns")
    assert sorted(found) == [("price", "cheap"), ("price", "moderate"), ("sight", "theatre")]
    assert marked(inputs_of(Schema({"name": ("cheap", *map(str, range(50)))})), "cheaper") == []


@pytest.mark.parametrize(
    ("text", "negated"),
    [
        ("a train to ely, any day except monday", "any day except monday"),
        ("a restaurant, anything but italian", "but italian"),
        ("thai is too spicy so chinese", "thai is too spicy"),
        ("i don't mind the area as long as it's cheap", "i don't mind the area"),
        ("cheap but good, with parking too", ""),
    ],
)
def test_only_the_clause_that_refuses_something_is_marked(text, negated):
    assert "".join(text[start:end] for start, end in negative_clauses(text)).strip() == negated


def test_a_slip_finds_a_catalogues_value_but_never_replaces_a_listed_twin():
    inputs, catalogue = inputs_of(Schema({"name": ()})), Catalogue({"name": ["Zephyr Lodge", "Zephir Inn"]})
    assert marked(inputs, "the zehpyr lodge", catalogues=[catalogue]) == [("name", "Zephyr Lodge")]
    assert marked(inputs, "the zephir inn", catalogues=[catalogue]) == [("name", "Zephir Inn")]


def test_a_schema_declares_a_type_and_stores_it(tmp_path):
    train = [{"id": "d", "turns": [{"user": "hello", "state": {"area": "north"}}]}]
    corpus = load_corpus(train=train, schema={"slot": {"type": "time"}, "pets": {"type": "yes_no"}})
    schema = with_types(corpus.schema)
    assert marked(inputs_of(schema), "at 7pm") == [("slot", "19:00")] and schema.values["pets"] == ("no", "yes")
    schema.save(tmp_path / "schema.json")
    assert Schema.load(tmp_path / "schema.json", "").types == schema.types
    with pytest.raises(UserError, match='"type" of slot is none of number, time, date, yes_no'):
        load_corpus(train=train, schema={"slot": {"type": "clock"}})


def test_a_schema_that_declares_no_type_is_stored_as_before(tmp_path):
    Schema({"area": ()}, about={"area": About("Where")}).save(tmp_path / "schema.json")
    stored = json.loads((tmp_path / "schema.json").read_text())["about"]
    assert stored == {"area": {"description": "Where", "service": "", "is_open": None}}
