"""DataFrames and lists give the same results as files, and a user can register a reader."""

import datetime
import io
import json

import numpy as np
import pandas as pd
import pytest
from samples import LAYOUTS, OWN, chat, ours, parse, sgd, table

from assist_jax import UserError
from assist_jax.corpus import readers
from assist_jax.corpus.intake import read_split
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.preparing import load_corpus
from assist_jax.scoring.api import score_predictions
from assist_jax.serving.api import predict_states

FRAME = pd.read_csv(io.StringIO(table()), dtype=str)
FORMS = {
    "frame": FRAME,
    "filtered frame": FRAME.set_axis([9, 4, 4, 0]),
    "frame with ids as its index": FRAME.set_index(["Conversation", "Turn"]),
    "frame of nullable types": FRAME.convert_dtypes(),
    "frame of dialogues": pd.DataFrame(map(ours, OWN)),
    "rows": FRAME.to_dict("records"),
    "sparse rows": [row.dropna().to_dict() for _, row in FRAME.iterrows()],
    "rows with states": [{"id": d.id, **turn} for d in OWN for turn in ours(d)["turns"]],
    "dialogues": OWN,
    "ours": list(map(ours, OWN)),
    "chat": list(map(chat, OWN)),
    "sgd": list(map(sgd, OWN)),
    "keyed": json.loads(LAYOUTS["raw MultiWOZ"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_data_in_memory_reads_and_scores_as_a_file_does(form):
    assert read_split(FORMS[form], "test").dialogues == OWN
    for predictions, gold in ((FORMS[form], OWN), (OWN, FORMS[form])):
        scores = score_predictions(predictions, gold)["systems"]["predictions"]
        assert (scores["jga"], scores["turns"]) == (100, 4)


def test_typed_cells_become_the_text_that_was_meant():
    frame = pd.DataFrame(
        {
            "id": [7.0, 7.0],
            "user": ["two", "at ten"],
            "people": [2, None],
            "price": np.array([np.nan, 0.1], np.float32),
            "paid": [True, pd.NA],
            "day": pd.to_datetime([None, "2024-03-01"]),
            "time": [None, datetime.time(10, 0)],
        }
    )
    [read] = read_split(frame, "test").dialogues
    assert read.id == "7"
    assert read.states == [{"people": "2", "paid": "true"}, {"price": "0.1", "day": "2024-03-01", "time": "10:00"}]


def test_load_corpus_mixes_frames_files_lists_of_ids_and_a_schema(tmp_path):
    (tmp_path / "checked.csv").write_text(table(), encoding="utf-8")
    corpus = load_corpus(train=FRAME, dev=tmp_path / "checked.csv", schema={"seats": [1, 2]}, out=tmp_path / "out")
    assert (corpus.splits, corpus.schema.values["seats"]) == ({"train": OWN, "dev": OWN}, ("1", "2"))
    frame = pd.DataFrame({"id": range(4), "user": list("abcd"), "s": "v"})
    splits = load_corpus(frame, clean_ids=frame["id"][1:], test_ids=[3]).splits
    assert {split: [d.id for d in own] for split, own in splits.items()} == {
        "train": ["0"],
        "dev": ["1", "2"],
        "test": ["3"],
    }


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ([], "train is empty"),
        (FRAME[:0], "train is empty"),
        (7, "train is of type int"),
        (FRAME[["Conversation", "Customer", "Customer"]], "'Customer' comes twice"),
        (FRAME.assign(Turn=["1", "two", "3", "1"]), "<train>, line 2, dialogue d1: the turn index is 'two'"),
    ],
)
def test_bad_data_is_refused_by_argument_and_row(train, message):
    with pytest.raises(UserError, match=message):
        load_corpus(train=train, dev=OWN)


def test_predictions_for_a_frame_can_be_scored_without_a_file(finished, corpus):
    rows = [{"id": d.id, "system": t.system, "user": t.user} for d in corpus["test"] for t in d.turns]
    predicted = predict_states(finished.folder / "primary", pd.DataFrame(rows))
    stored = readers.read_file(finished.folder / "predictions" / "primary_test.jsonl")
    assert score_predictions(predicted, stored)["systems"]["predictions"]["jga"] == 100


def test_a_registered_format_is_read_and_checked_like_any_other(monkeypatch):
    def read(source):
        for _, line in list(source.lines())[1:]:
            name, user, seats = line.split("/")
            yield {"id": name, "turns": [{"user": user, "state": {"seats": json.loads(seats)}}]}

    monkeypatch.setattr(readers, "_REGISTERED", {})
    readers.register_corpus_format("tickets", lambda head: head.startswith("[[tickets]]"), read)
    assert parse("[[tickets]]\nt1/two seats/2") == [Dialogue("t1", (Turn("", "two seats", {"seats": "2"}),))]
    assert parse(LAYOUTS["JSON Lines"]) == OWN
    with pytest.raises(UserError, match=r"file as tickets.*dialogue t1, turn 0: the value of seats is nested"):
        parse("[[tickets]]\nt1/two seats/{}")
