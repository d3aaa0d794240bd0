"""What is implausible is refused or named, and what is only unusual is left alone."""

import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import lines, parse, source

from assist_jax import UserError
from assist_jax.corpus import jsonl
from assist_jax.corpus.files.records import Malformed
from assist_jax.corpus.intake import read_split
from assist_jax.corpus.prepared import Prepared
from assist_jax.preparing import load_corpus


def sheet(*values):
    return [{"id": f"d{number}", "user": f"text {number}", "s": value} for number, value in enumerate(values)]


def dialogues(*turns):
    return [{"id": "d", "turns": list(turns)}]


def values(split):
    return [dialogue.states[0].get("s") for dialogue in split]


@pytest.mark.parametrize(
    ("data", "warning"),
    [
        (dialogues({"user": "", "state": {}}), "every user text is empty"),
        (dialogues({"user": "hi"}, {"usre": "yes", "state": {}}), "reads it): usre"),
        (dialogues({"user": "hi", "clerk": "Good morning."}), "reads it): clerk"),
        (dialogues({"user": "a cafÃ©"}), "has garbled: Ã© in d"),
        (dialogues(*({"user": "hi", "state": {"at": n}} for n in range(9))), "nearly every turn"),
        ([{"id": "d", "user": "hi", "Remarks": "checked"}], "look like none"),
        ([{"id": "1.23457E+15", "turn": 0, "user": "hi"}], "has rounded (export the ids as text): 1.23457E+15"),
        (sheet("NA"), "may mean unfilled"),
        ([{"dialogue_idx": "sng1", "dialogue": [{"transcript": "hi", "belief_state": {"size": "L"}}]}], "lost"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubtful_reading_is_named_in_a_warning(data, warning, caplog):
    read_split(data, "test")
    assert any(warning in record.message and record.levelno == logging.WARNING for record in caplog.records)


def test_an_ordinary_corpus_earns_no_warning(corpus, caplog):
    rows = [{"id": d.id, "system": t.system, "user": t.user, **t.state} for d in corpus["train"] for t in d.turns]
    assert read_split(rows, "train").dialogues == corpus["train"]
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,user\n1.2E+15,hi\n1.2E+15,bye\n", "line 2, dialogue 1.2E.15: a spreadsheet has rounded the id"),
        ("id,turn,user\n1.2E+15,0,hi\n1.2E+15,0,bye\n", "line 3, dialogue 1.2E.15: a spreadsheet has rounded"),
        ('id,user,s\nd,"hi,a\nd,bye",a\n', "line 2: a quote opens a cell that swallows the rows down to line 3"),
        ('id;s;user\nd;a;"hi\nd;a;so\nd;a;5"\n', "line 2: a quote opens a cell"),
        ("id,user\nd,ça va\n".encode() + "e,café\n".encode("cp1252"), "neither UTF-8 nor Windows-1252"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_rows_that_cannot_be_told_apart_are_refused(content, message):
    with pytest.raises(UserError, match=message):
        read_split(source(content), "test")


def test_a_text_with_commas_and_lines_is_no_stray_quote():
    [read] = parse('id,user,s\nd,"Hello, you,\nit costs 1,200, right?",a\n')
    assert read.turns[0].user == "Hello, you,\nit costs 1,200, right?"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Ein günstiges Café, bitte", "cp1252"), ("我想找一家便宜的餐馆", "gbk"), ("Мне нужен столик на двоих", "cp1251")],
)
def test_a_legacy_encoding_is_read_with_a_warning(text, encoding, caplog):
    assert parse(f'id,user\nd,"{text}"\n'.encode(encoding))[0].turns[0].user == text
    assert "is not UTF-8, so it is read as" in caplog.text


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1))
def test_utf_8_is_always_read_as_utf_8(text):
    assert parse(lines(dialogues({"user": text})))[0].turns[0].user == text


def test_near_values_are_merged_across_splits_but_never_toward_the_test_labels():
    splits = load_corpus(
        train=sheet("Cheap", "2.0", "9:30"), dev=sheet("cheap.", "Cheap", "09:30:00"), test=sheet(*["cheap"] * 5, "2")
    ).splits
    assert [values(split) for split in splits.values()] == [
        ["Cheap", "2.0", "9:30"],
        ["Cheap", "Cheap", "9:30"],
        [*["Cheap"] * 5, "2.0"],
    ]


def test_values_that_may_differ_are_not_merged():
    distinct = ["2", "2.000", "2,5", "1.1", "1.10", "007", "7", "Nan", "Null", "co-op", "coop"]
    assert values(read_split(sheet(*distinct), "train").dialogues) == distinct
    [both] = read_split([{"id": "d", "user": "hi", "Area": "north", "area": "12"}], "train").dialogues
    assert both.states == [{"Area": "north", "area": "12"}]


def test_a_column_that_is_no_slot_leaves_the_small_splits_too():
    train = [{"id": "d", "user": "hi", "s": "v", "sent": f"2024-03-01 10:{minute}"} for minute in range(10, 20)]
    assert load_corpus(train=train, dev=train[:1]).schema.slots == ("s",)


def test_a_slot_that_merely_changes_often_or_is_called_speaker_stays():
    rows = [{"id": "d", "user": "hi", "speaker": f"number {n}"} for n in range(9)]
    assert read_split(rows, "train").dialogues[0].states == [{"speaker": row["speaker"]} for row in rows]


def test_a_prepared_folder_keeps_its_near_values(tmp_path):
    typed = ["Cheap", "cheap", "2.0", "2", "#N/A", "未提及"]
    load_corpus(train=sheet(*typed), dev=sheet("x"), near_values="keep", out=tmp_path / "out")
    assert values(Prepared(tmp_path / "out").split("train")) == typed
    assert values(read_split(tmp_path / "out", "train").dialogues) == typed


@pytest.mark.parametrize("turn", [{"system": "", "usr": "hi"}, {"text": "hi"}, {"bot": "Hello.", "user": "hi"}])
def test_a_requests_turn_is_refused_if_its_text_would_be_missed(turn):
    with pytest.raises(Malformed, match=f"the text under '({'|'.join(turn)})' would not be read"):
        jsonl.read_turn(turn)
    assert jsonl.read_turn({"user": "hi", "channel": "web chat"}).user == "hi"
