"""A second review adds to the first, a conflict is refused, and each line is bound to its dialogue."""

import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from support import dialogue, write_prepared

from assist_jax import UserError
from assist_jax.auditing.api import apply_review
from assist_jax.auditing.audited import Audited
from assist_jax.auditing.history import read_history, settled_in
from assist_jax.auditing.suspects import Suspect, suspect_records
from assist_jax.corpus import jsonl
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.readers import read_file
from assist_jax.options import TableOptions

V2 = Path(__file__).parents[1] / "stored" / "v2"
EAST = {"area": "east"}
TRAIN = [*(dialogue(name, {}, EAST, EAST, EAST) for name in "123"), dialogue("4", {"area": "west"}, {"area": "north"})]
DEV = [replace(dialogue("of dev", {}, EAST), id="1")]


def edit(name, turn, value, **more):
    return {"id": name, "turn": turn, "slot": "area", "label": "east", "decision": "edit", "value": value} | more


def keep(name, turn):
    return edit(name, turn, None, decision="reject")


def check(name):
    return {"id": name, "decision": "checked"}


@pytest.fixture
def folder(tmp_path):
    write_prepared(tmp_path / "mine", {"train": TRAIN, "dev": DEV})
    return tmp_path / "mine"


@pytest.fixture
def file(tmp_path):
    jsonl.write(tmp_path / "turns.jsonl", TRAIN)
    return tmp_path / "turns.jsonl"


@pytest.fixture(params=["folder", "file"])
def original(request):
    return request.getfixturevalue(request.param)


def stored(original):
    """Each training dialogue's areas in the corrected copy on disk, and the ids of the checked ones."""
    if original.is_dir():
        copy = Prepared(original.with_name("mine.corrected"))
        dialogues, checked = copy.split("train") + copy.split("dev")[1:], [d.id for d in copy.split("dev")[1:]]
    else:
        ids = original.with_name("turns.corrected.clean_ids.json")
        dialogues = read_file(original.with_name("turns.corrected.jsonl"))
        checked = json.loads(ids.read_text()) if ids.exists() else []
    return areas(dialogues), [name.removeprefix("train-") for name in checked]


def areas(dialogues):
    return {d.id.removeprefix("train-"): "".join(state.get("area", "-")[0] for state in d.states) for d in dialogues}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_second_review_keeps_the_fixes_and_the_checked_dialogues_of_the_first(original):
    apply_review([edit("1", 1, "west"), check("1"), edit("2", 3, "uptown", new=True)], original, save=True)
    second = apply_review([edit("2", 1, "uptown", last_turn=1), check("3")], original, save=True)
    assert stored(original) == ({"1": "-www", "2": "-ueu", "3": "-eee", "4": "wn"}, ["1", "3"])
    assert second.summary["earlier"] == 3
    unchecked = second.splits["noisy_dev"] if original.is_dir() else read_file(Path(second.summary["noisy_dev"]))
    assert areas(unchecked) == {"1": "-eee", "3": "-eee"}


def test_applying_a_review_again_changes_nothing(original, tmp_path):
    review = [edit("1", 1, "west"), check("1"), keep("2", 1), edit("3", 1, "west", decision=None, suggestion="west")]
    apply_review(review, original, save=True)
    before = snapshot(tmp_path)
    apply_review(review, original, save=True)
    assert snapshot(tmp_path) == before


def test_reviews_of_two_splits_add_up(folder):
    apply_review([edit("1", 1, "west"), check("1")], folder, save=True)
    better = apply_review([edit("1", 1, "north")], folder, split="dev", save=True)
    assert [(d.id, d.states[1]["area"]) for d in better.splits["dev"]] == [("1", "north"), ("train-1", "west")]


CONFLICTS = [
    ([edit("1", 1, "west")], [edit("1", 2, "north")], "dialogue 1, turn 2: area is north by decisions.0., but west"),
    ([edit("1", 1, "west")], [edit("1", 1, "west", last_turn=1)], "turn 2: area is east by .*, but west"),
    ([edit("1", 1, "west", last_turn=1)], [edit("1", 1, "west")], "turn 2: area is west by .*, but east"),
    ([keep("1", 3)], [edit("1", 2, "west")], "dialogue 1, turn 3: area is west by .*, but east"),
    ([edit("1", 2, "west")], [keep("1", 3)], "dialogue 1, turn 3: area is east by .*, but west"),
    ([edit("1", 2, "west")], [check("1")], "dialogue 1, turn 2: area is east by .*, but west"),
    ([check("1")], [edit("1", 2, "west")], "checked dialogue 1, which decisions.0. changes"),
]


@pytest.mark.parametrize(("first", "second", "message"), CONFLICTS)
def test_a_conflict_is_refused_by_name_and_overwrite_drops_only_that(original, tmp_path, first, second, message):
    others = [edit("2", 1, "west"), check("2")]
    apply_review(first + others, original, save=True)
    before = snapshot(tmp_path)
    with pytest.raises(UserError, match=message):
        apply_review(second, original, save=True)
    assert snapshot(tmp_path) == before
    apply_review(second, original, save=True, overwrite=True)
    overruled = stored(original)
    for path in tmp_path.glob("*.corrected*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    apply_review(second + others, original, save=True)
    assert overruled == stored(original)


@pytest.mark.parametrize(("first", "second"), [case[:2] for case in CONFLICTS if case[1] != [check("1")]])
def test_a_conflict_is_refused_in_memory_too(original, first, second):
    with pytest.raises(UserError, match=r"(?s)conflict.*dialogue 1"):
        apply_review(second, apply_review(first, original))


def test_reviews_of_one_corpus_add_up_in_memory(original):
    better = apply_review([edit("1", 1, "west"), check("1")], original)
    better = apply_review([edit("2", 1, "north")], better)
    better = apply_review([edit("1", 1, "west"), check("1"), edit("2", 1, "north"), check("3")], better)
    assert areas(better.splits["train"]) == {"2": "-nnn", "4": "wn"}
    assert areas(better.splits["dev"][-2:]) == {"1": "-www", "3": "-eee"}


def test_a_review_of_the_copy_may_change_what_the_first_one_fixed(original):
    copy = apply_review([edit("1", 1, "west")], original, save=True).summary["out"]
    assert areas(apply_review([edit("1", 2, "north", label="west")], copy).splits["train"])["1"] == "-wnn"


def test_a_line_stands_until_all_who_made_it_withdraw_it_and_an_old_export_does_not_restore_it(original, caplog):
    def exported(serial):
        return edit("1", 1, "west", serial=serial, format_version=3)

    for serial in "ab":
        apply_review([exported(serial)], original, save=True)
    for serial, left in [("a", "-www"), ("b", "-eee")]:
        apply_review([exported(serial) | {"decision": "withdrawn"}], original, save=True)
        assert stored(original)[0]["1"] == left
    apply_review([exported("a")], original, save=True)
    assert stored(original)[0]["1"] == "-eee" and "which a later export has withdrawn" in caplog.text


def test_a_mark_outlasts_the_withdrawal_of_a_fix_that_is_made_again(original):
    fix = edit("1", 1, "west", serial="a", format_version=3)
    apply_review([fix, check("1")], original, save=True)
    apply_review([fix | {"decision": "withdrawn"}, fix | {"serial": "b"}], original, save=True)
    assert stored(original)[1] == ["1"]


def test_overwrite_replaces_one_choice_of_suspects_with_another_and_keeps_what_people_decided(original):
    one, two = (edit(name, 1, None, decision=None, suggestion="west") for name in "12")
    for review in ([edit("3", 1, "north")], [one], [two]):
        apply_review(review, original, save=True)
    assert stored(original)[0] == {"1": "-www", "2": "-www", "3": "-nnn", "4": "wn"}
    apply_review([two], original, save=True, overwrite=True)
    assert stored(original)[0] == {"1": "-eee", "2": "-www", "3": "-nnn", "4": "wn"}


def test_the_original_may_grow_and_change_between_reviews(file):
    apply_review([edit("1", 1, "west"), edit("2", 1, "west")], file, save=True)
    fixed, other = TRAIN[1].relabelled([{}, *[{"area": "west"}] * 3]), TRAIN[2].relabelled([EAST] * 4)
    jsonl.write(file, [TRAIN[0], fixed, other, dialogue("5", EAST)])
    apply_review([edit("5", 0, "west")], file, save=True)
    assert stored(file)[0] == {"1": "-www", "2": "-www", "3": "eeee", "5": "w"}
    jsonl.write(file, [replace(TRAIN[2], id="1"), fixed, dialogue("5", EAST)])
    with pytest.raises(UserError, match=r"line 1 does not fit the original any more: .* dialogue 1 with another text"):
        apply_review([], file, save=True)


def test_a_copy_that_no_record_accounts_for_is_replaced_only_with_overwrite(original, tmp_path):
    apply_review([edit("1", 1, "west")], original, save=True)
    next(tmp_path.rglob("*reviewed.jsonl")).unlink()
    with pytest.raises(UserError, match="holds area=west in dialogue 1, turn 1, which neither"):
        apply_review([edit("2", 1, "west")], original, save=True)
    apply_review([edit("2", 1, "west")], original, save=True, overwrite=True)
    assert stored(original)[0] == {"1": "-eee", "2": "-www", "3": "-eee", "4": "wn"}


@pytest.mark.parametrize("splits", [{"train": TRAIN[:2]}, {"train": TRAIN[1:], "dev": DEV, "test": TRAIN[:1]}])
def test_another_prepared_corpus_is_not_taken_for_a_copy(folder, tmp_path, splits):
    write_prepared(tmp_path / "other", splits)
    with pytest.raises(UserError, match="name another with --out"):
        apply_review([edit("2", 1, "west")], folder, out=tmp_path / "other")


def test_a_copy_of_version_2_takes_a_further_review(tmp_path):
    data = shutil.copytree(V2 / "data", tmp_path / "data")
    copy = shutil.copytree(V2 / "review" / "corrected", tmp_path / "data.corrected")
    suspects = [json.loads(line) for line in (V2 / "review" / "suspects.jsonl").read_text().splitlines()]
    for audited in (Audited.of_folder(folder, "train") for folder in (data, copy)):
        is_settled = settled_in(read_history(audited).whole, audited)
        assert is_settled("generated-train-0020", 5, "hotel-area", "south")
        assert not is_settled("generated-train-0036", 0, "train-departure", None)
    with pytest.raises(UserError, match="dialogue generated-train-0006, turn 6: restaurant-people is none"):
        apply_review([suspects[0] | {"decision": "reject"}], data, save=True)
    both = [*map(json.loads, (V2 / "review" / "decisions.jsonl").read_text().splitlines()), suspects[4]]
    assert apply_review([suspects[4]], data, save=True).splits == apply_review(both, V2 / "data").splits
    assert apply_review(both[:-1], data, save=True).splits == apply_review(both, V2 / "data").splits


def test_a_line_applies_only_to_the_text_and_the_split_that_it_was_made_on(folder, file):
    [of_dev] = suspect_records([Suspect("1", 1, "area", "east", "west", 0.9)], Audited.of_folder(folder, "dev"))
    with pytest.raises(UserError, match="made on the dev split, not train; add --split=dev"):
        apply_review([of_dev], folder)
    with pytest.raises(UserError, match="made on a dialogue 1 with another text"):
        apply_review([of_dev], file)
    assert apply_review([of_dev], folder, split="dev").splits["dev"][0].states[1] == {"area": "west"}
    assert apply_review([edit("1", 1, "west", split="batch 2", serial=7)], folder).summary["labels"] == 3


def test_a_record_hides_no_suspect_in_another_dialogue_with_the_same_id(file):
    def is_settled():
        audited = Audited.of_file(file, None, TableOptions())
        return settled_in(read_history(audited).whole, audited)("1", 1, "area", "east")

    apply_review([keep("1", 1)], file, save=True)
    assert is_settled()
    jsonl.write(file, DEV)
    assert not is_settled()


def test_two_exports_in_one_file_cannot_check_labels_that_nobody_saw(file):
    with pytest.raises(UserError, match=r"checked with 0 label.s. changed, but these decisions change 3"):
        apply_review([check("1") | {"changed": 0, "format_version": 3}, edit("1", 1, "west")], file)


def test_an_export_means_the_same_as_a_data_frame(file):
    lines = [edit("1", 1, "uptown", last_turn=3, new=True), keep("1", 2) | {"under_fix": True}, check("1")]
    frame = pd.read_json(io.StringIO(json.dumps(lines)), dtype={"id": str})
    assert areas(apply_review(frame, file).splits["dev"]) == {"1": "-uuu"}
