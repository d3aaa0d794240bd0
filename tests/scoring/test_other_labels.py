"""A second set of labels for the same dialogues: those from before a check, and another model's."""

import json
import logging

import pytest

from assist_jax import apply_review, load_corpus
from assist_jax.corpus import jsonl
from assist_jax.corpus.intake import read_split
from assist_jax.corpus.prepared import Prepared, run_schema
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.errors import UserError
from assist_jax.scoring.outside_labels import read_outside_labels


def dialogue(name, *areas, text=None):
    said = text or f"{name} {name}a {name}b"
    return Dialogue(name, tuple(Turn("", f"{said} {n}", {"Area": a} if a else {}) for n, a in enumerate(areas)))


TRAIN = [dialogue(f"t{n}", "North", "South") for n in range(4)]
DEV = [dialogue(f"d{n}", "North", "East") for n in range(4)]


def test_earlier_labels_are_paired_with_dev_and_change_nothing_else(tmp_path, caplog):
    earlier = [
        dialogue("other", "North"),
        dialogue("D1.json", "north", "Mars", text="D1 D1A, d1b!"),
        dialogue("d2", "North"),
        dialogue("d3", "North", None, text="a wholly different talk"),
    ]
    load_corpus(train=TRAIN, dev=DEV, out=tmp_path / "plain")
    with caplog.at_level(logging.INFO):
        corpus = load_corpus(train=TRAIN, dev=DEV, noisy_dev=earlier, out=tmp_path / "paired")
    plain, paired = Prepared(tmp_path / "plain"), Prepared(tmp_path / "paired")
    assert paired.split("noisy_dev") == [dialogue("d1", "North", "Mars")] and not plain.has("noisy_dev")
    assert paired.schema == plain.schema and not corpus.summary["shared"]
    assert all(paired.fingerprint(split) == plain.fingerprint(split) for split in ("train", "dev"))
    notes = corpus.summary["notes"]["<noisy_dev>"]
    assert [note["examples"] for note in notes] == [["d0"], ["d2"], ["d3"]]
    assert read_split(paired.folder, "dev").dialogues == DEV
    assert load_corpus(paired.folder).splits == corpus.splits


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"noisy_dev": DEV}, "needs a clean set"),
        ({"dev": DEV, "noisy_dev": TRAIN}, "has none of the clean dialogues"),
        ({"dev": DEV, "noisy_dev": [dialogue("d1", "North")]}, "has the turns of the clean one"),
        ({"test_share": 0.2}, "divides the clean set"),
    ],
)
def test_what_cannot_be_paired_is_refused(flags, message):
    with pytest.raises(UserError, match=message):
        load_corpus(train=TRAIN, **flags)


def test_a_corpus_needs_no_clean_set(tmp_path):
    data = Prepared(load_corpus(TRAIN, out=tmp_path / "data").folder)
    assert not data.has("dev") and run_schema(data, 0.25, None).values == {"Area": ("North", "South")}


def review(name):
    fix = {"id": name, "turn": 1, "slot": "Area", "label": "South", "decision": "edit", "value": "North"}
    return [fix, {"id": name, "decision": "checked"}]


def test_reviews_of_a_folder_keep_the_labels_from_before_each_check(tmp_path):
    folder = load_corpus(train=TRAIN, dev=[dialogue("t2", "East", text="its own")], out=tmp_path / "data").folder
    for name in ("t1", "t2"):
        folder = apply_review(review(name), folder, save=True).folder
    data = Prepared(folder)
    assert data.split("noisy_dev") == [TRAIN[1], Dialogue("train-t2", TRAIN[2].turns)]
    assert [(d.id, d.states[1]) for d in data.split("dev")[1:]] == [(n, {"Area": "North"}) for n in ("t1", "train-t2")]


def test_reviews_of_a_file_keep_them_beside_it(tmp_path):
    jsonl.write(path := tmp_path / "turns.jsonl", TRAIN)
    for name in ("t1", "t2"):
        summary = apply_review(review(name), input=path, save=True).summary
        path = summary["out"]
    corpus = load_corpus(path, clean_ids=summary["clean_ids"], noisy_dev=summary["noisy_dev"], test_share=0)
    assert corpus.splits["noisy_dev"] == TRAIN[1:3]
    assert corpus.splits["dev"] == [dialogue(name, "North", "North") for name in ("t1", "t2")]


SCHEMA = Schema({"Area": ("North", "South", "St. Ives")})


def test_outside_labels_take_the_schemas_spelling_and_own_labels_fill_their_gaps(tmp_path, caplog):
    labels = {
        "T0": {"0": {"pr": {"area": "st . ives", "colour": "red"}}, "1": {"pr": {"area": "not mentioned"}}},
        "t1": {"1": {"pr": {"AREA": "north"}}},
        "t2": {"0": {"pr": {"area": "mars"}}, "1": {"pr": {"area": "north", "Area": "St. Ives"}}},
        "unknown": {"0": {"pr": {}}},
    }
    (path := tmp_path / "labels.json").write_text(json.dumps(labels))
    found = read_outside_labels(path, TRAIN, SCHEMA)
    assert found == [dialogue("t0", "St. Ives", None), dialogue("t1", "North", "North"), *TRAIN[2:]]
    for count in ("lacks 2 dialogue(s) or turn(s)", "2 value(s) are no candidates", "1 label(s) of slots"):
        assert count in caplog.text


@pytest.mark.parametrize(
    ("name", "slot", "message"), [("x", "Area", "labels none of the dialogues"), ("t0", "zone", "none of the corpus's")]
)
def test_outside_labels_of_another_corpus_are_refused(tmp_path, name, slot, message):
    (path := tmp_path / "labels.json").write_text(json.dumps({name: [{"pr": {slot: "North"}}] * 2}))
    with pytest.raises(UserError, match=message):
        read_outside_labels(path, TRAIN, SCHEMA)
