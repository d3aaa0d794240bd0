"""Applying a review: the corrected corpus, the clean set, what later audits remember, and the user's files."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from support import dialogue, write_prepared

from assist_jax import UserError
from assist_jax.auditing.api import apply_review
from assist_jax.auditing.audited import Audited
from assist_jax.auditing.decisions import fingerprint
from assist_jax.auditing.history import read_history, settled_in
from assist_jax.corpus import jsonl
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.readers import read_file
from assist_jax.corpus.schema_files import About
from assist_jax.options import TableOptions
from assist_jax.preparing import load_corpus

STORED = Path(__file__).parents[1] / "stored" / "v1"
TRAIN = [
    dialogue("1", {}, {"area": "east"}, {"area": "east"}),
    dialogue("2", {"area": "west", "price": "moderate"}),
    dialogue("3", {"price": "cheap"}),
]
FIX = {"id": "1", "turn": 1, "slot": "area", "label": "east", "suggestion": "west", "score": 0.9}
KEEP = {"id": "2", "turn": 0, "slot": "area", "label": "west", "suggestion": "east", "decision": "reject"}
CHECK = {"id": "1", "decision": "checked", "fingerprint": fingerprint(TRAIN[0])}


@pytest.fixture
def folder(tmp_path):
    write_prepared(tmp_path / "mine", {"train": TRAIN, "dev": [dialogue("1", {"area": "north"})]})
    return tmp_path / "mine"


@pytest.fixture
def file(tmp_path):
    jsonl.write(tmp_path / "turns.jsonl", TRAIN)
    return tmp_path / "turns.jsonl"


def is_settled(audited, suspect):
    test = settled_in(read_history(audited).whole, audited)
    return test(suspect["id"], suspect["turn"], suspect["slot"], suspect["label"])


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_corpus_in_memory_is_corrected_without_writing_anything(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, corpus = snapshot(tmp_path), load_corpus(folder)
    better = apply_review([FIX], corpus)
    assert better.splits["train"][0].states == [{}, {"area": "west"}, {"area": "west"}]
    assert better.dialogues[0]["turns"][2]["state"] == {"area": "west"}
    assert (better.folder, better.summary["labels"], corpus.splits["train"]) == (None, 2, TRAIN)
    assert snapshot(tmp_path) == before


def test_a_corpus_that_is_not_prepared_is_taken_as_fit_takes_it(folder, file):
    (folder / "schema.json").unlink()
    for better in (apply_review([FIX], folder), apply_review([FIX], file, clean_ids=["3"])):
        assert better.splits["train"][0].states[1] == {"area": "west"}
        assert len(better.splits["dev"]) == 1


def test_checked_dialogues_move_to_the_clean_set_under_an_id_of_their_own(folder):
    better = Prepared(apply_review([FIX, CHECK], folder, save=True).folder)
    assert better.split("train") == TRAIN[1:]
    assert [(d.id, d.states[-1]["area"]) for d in better.split("dev")] == [("1", "north"), ("train-1", "west")]


def test_the_copy_keeps_what_the_schema_says_about_its_slots(folder):
    corpus = load_corpus(folder)
    schema = replace(corpus.schema, about={"area": About("the part of town")}, seen_services=("Hotels",))
    kept = apply_review([FIX], replace(corpus, schema=schema, folder=None)).schema
    assert (kept.about, kept.seen_services) == (schema.about, schema.seen_services)


def test_a_corpus_that_is_checked_throughout_keeps_its_training_set(folder):
    assert apply_review([{"id": d.id, "decision": "checked"} for d in TRAIN], folder).splits["train"] == TRAIN


def test_a_files_checked_ids_add_up_over_reviews_and_make_a_clean_set(file):
    first = apply_review([FIX, CHECK], file, save=True).summary
    second = apply_review([{"id": "3", "decision": "checked"}], first["out"], save=True).summary
    corpus = load_corpus(second["out"], clean_ids=second["clean_ids"], test_share=0)
    assert [[d.id for d in corpus.splits[split]] for split in ("train", "dev")] == [["2"], ["1", "3"]]
    apply_review([FIX | {"decision": "reject"}], file, save=True, overwrite=True)
    assert not Path(first["clean_ids"]).exists(), "a mark that was overruled must not be listed"


def test_a_mark_made_on_other_labels_is_refused(folder):
    with pytest.raises(UserError, match="dialogue 1 has changed since it was checked"):
        apply_review([CHECK], folder, split="dev")


@pytest.mark.parametrize("kind", ["folder", "file"])
def test_a_rejection_holds_for_the_original_and_for_every_later_copy(kind, request):
    def audited(path):
        path = Path(path)
        return Audited.of_folder(path, "train") if path.is_dir() else Audited.of_file(path, None, TableOptions())

    original = request.getfixturevalue(kind)
    assert not is_settled(audited(original), KEEP)
    once = apply_review([KEEP], original, save=True).summary["out"]
    twice = apply_review([FIX], once, save=True).summary["out"]
    assert all(is_settled(audited(path), KEEP) for path in (original, once, twice))
    assert not is_settled(audited(twice), FIX | {"label": "west"}), "nobody looked at a suspect applied as it stood"
    apply_review([], original, save=True)
    assert is_settled(audited(original), KEEP), "a second review of the original was not asked about it"


def test_a_corrected_corpus_in_memory_takes_its_rejections_to_its_folder(folder, tmp_path):
    better = apply_review([], apply_review([KEEP], load_corpus(folder)))
    assert is_settled(Audited.of_folder(better.save(tmp_path / "run" / "data").folder, "train"), KEEP)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"decision": "edit", "value": "wets"}, "area has no value 'wets'; did you mean 'west'"),
        ({"decision": "edit", "value": "uptown"}, "area has no value 'uptown'; to add it"),
        ({"suggestion": "West"}, "did you mean 'west'"),
        ({"slot": "aera", "label": None}, "no slot 'aera'; did you mean 'area'"),
    ],
)
@pytest.mark.parametrize("kind", ["folder", "file"])
def test_a_new_value_or_slot_needs_a_confirmation(kind, change, message, request):
    corpus, line = request.getfixturevalue(kind), FIX | change
    with pytest.raises(UserError, match=message):
        apply_review([line], corpus)
    for better in (apply_review([line | {"new": True}], corpus), apply_review([line], corpus, allow_new=True)):
        assert line.get("value", line["suggestion"]) in better.schema.values[line["slot"]]


def test_a_trackers_suggestion_may_be_new_to_a_file(file, caplog):
    assert apply_review([FIX | {"suggestion": "centre"}], file).splits["train"][0].states[1] == {"area": "centre"}
    assert "area=centre" in caplog.text


def test_the_first_releases_export_applies_though_it_confirms_no_value():
    better = apply_review(STORED / "review" / "decisions.jsonl", STORED / "data")
    assert better.splits["train"] == read_file(STORED / "review" / "corrected.jsonl")


def test_no_output_replaces_a_file_of_the_users_or_an_input(folder, file, tmp_path):
    for name in ("theirs", "corpus"):
        (tmp_path / name).mkdir()
        jsonl.write(tmp_path / name / "test.jsonl", TRAIN[:2])
    (tmp_path / "d.jsonl").write_text(json.dumps(FIX))
    (tmp_path / "turns.corrected.reviewed.jsonl").write_text(json.dumps(KEEP))
    before = snapshot(tmp_path)
    for corpus, out in [
        (folder, "theirs"),
        (folder, "mine"),
        (folder, "turns.jsonl"),
        (tmp_path / "corpus", "corpus/test.jsonl"),
        (file, "theirs/test.jsonl"),
        (file, "d.jsonl"),
        (file, "turns.corrected.jsonl"),
    ]:
        with pytest.raises(UserError, match=r"did not write|something other|one of the inputs"):
            apply_review(tmp_path / "d.jsonl", corpus, out=tmp_path / out, overwrite=True)
    assert snapshot(tmp_path) == before
