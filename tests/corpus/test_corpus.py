"""Readers, the prepared folder and the held-out fold."""

import contextlib
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import dialogue, read_splits, write_prepared

from assist_jax import UserError
from assist_jax.corpus import demo, jsonl
from assist_jax.corpus.files import sources
from assist_jax.corpus.prepared import Prepared, run_schema, split_clean
from assist_jax.corpus.readers import read_file, read_source
from assist_jax.dialogue import Dialogue, Turn, count_turns

TSV = (
    "# Dialogue ID\tTurn Index\tLast Turn\tSystem Response\tUser Utterance\thotel-type\thotel-parking\tnote-ok\t\n"
    "d1\t0\tFalse\t\ta café , please\tfalse\tnone\tnone\n"
    "d1\t1\tTrue\tparking ?\tany\ttrue\tdo not care\ttrue\n"
)
LINE = '{"id": "d1", "turns": [{"system": "", "user": "a café", "state": {"a": "x"}}]}\n'


def parse(content):
    content = content.encode() if isinstance(content, str) else content
    return read_source(sources.Source("file", len(content), lambda: io.BytesIO(content)))


def test_star_values_become_readable():
    [read] = parse(TSV)
    assert read.turns == (
        Turn("", "a café , please", {"hotel-type": "guest house"}),
        Turn("parking ?", "any", {"hotel-type": "hotel", "hotel-parking": "dontcare", "note-ok": "true"}),
    )


def test_multiwoz_is_read_whole(multiwoz):
    sizes = {split: (len(dialogues), count_turns(dialogues)) for split, dialogues in multiwoz.items()}
    assert sizes == {"train": (7904, 54984), "dev": (437, 3422), "test": (999, 7368)}


@pytest.mark.parametrize("text", [TSV, LINE], ids=["tsv", "jsonl"])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("cp1252"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", "\n \n"),
        lambda text: text.rstrip(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(text, save):
    assert parse(save(text)) == parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "My dialogues\n\n" + TSV,
        TSV.replace("a café , please", '"a café , please"').replace("\t", ","),
        TSV.replace("a café , please", '"a café , please"').replace("\tfalse", "\tFALSE"),
        TSV.replace("\t", ";"),
        TSV + "Total\t1" + "\t" * 6,
        "\n".join("\t".join(line.split("\t")[7::-1]) for line in TSV.splitlines()),
        "".join(TSV.splitlines(keepends=True)[i] for i in (0, 2, 0, 1)),
    ],
)
def test_a_table_reads_the_same_after_a_spreadsheet(text):
    assert parse(text) == parse(TSV)


def test_multiwoz_columns_are_known_by_any_spelling():
    text = TSV.replace("d1", "MUL0001.json")
    assert parse(text.replace("hotel-type", "Hotel Type")) == parse(text)


def test_a_plain_quote_in_a_table_is_text():
    assert parse(TSV.replace("any", '"any" will do'))[0].turns[1].user == '"any" will do'


def test_values_are_kept_as_written(tmp_path):
    state = (
        '{"a": 12.50, "b": true, "c": " Co-op ", "d": "北京", "e": null, "f": "None", "g": ["6 pm", "18:00"], "h": []}'
    )
    [read] = parse(f'{{"id": 7, "turns": [{{"user": "a\u2028b", "state": {state}}}]}}')
    expected = {"a": "12.50", "b": "true", "c": "Co-op", "d": "北京", "g": "6 pm"}
    assert read == Dialogue("7", (Turn("", "a\u2028b", expected, {"g": ("6 pm", "18:00")}),))
    jsonl.write(tmp_path / "again.jsonl", [read])
    assert read_file(tmp_path / "again.jsonl") == [read]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "file is empty"),
        ("hello", "no known format"),
        (LINE + LINE[:40], "line 2: not valid JSON"),
        (LINE + LINE.replace('"x"', '"y"'), "two different dialogues have the id d1"),
        (LINE.replace('"x"', '{"y": 1}'), "line 1, dialogue d1, turn 0: the value of a is nested"),
        (LINE.replace('"id"', '"name"'), 'no "id"'),
        (LINE.replace("é", "\\ud83d"), "surrogate"),
        ('{"a":' + "[" * 200_000, "nested too deeply"),
        (bytes(range(256)), "file is not valid text"),
        (TSV + "d2\t0\tTrue\t\thi\n", "line 4, dialogue d2: 5 cells, but the header has 8"),
        (TSV.replace("d1\t1", "d1\tone"), "line 3, dialogue d1: the turn index is 'one'"),
        (TSV.replace("d1\t1", "d1\t0"), "two different dialogues"),
        (TSV.replace("note-ok", "hotel-type"), "'hotel-type' comes twice"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_broken_file_is_refused_by_place_and_cause(content, message):
    with pytest.raises(UserError, match=message):
        parse(content)


@given(
    st.sampled_from([TSV, LINE]),
    st.integers(0, 200),
    st.integers(0, 9),
    st.binary(max_size=3) | st.sampled_from([b"\t", b'"', b"\n", b"[]"]),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(text, start, length, filler):
    content = text.encode()
    start %= len(content)
    with contextlib.suppress(UserError):
        assert all(read.id and read.turns for read in parse(content[:start] + filler + content[start + length :]))


def test_an_oversized_file_is_refused_unread():
    with pytest.raises(UserError, match="limit of 2 GiB"):
        read_source(sources.Source("huge", sources.MAX_FILE_BYTES + 1, lambda: pytest.fail("it was read")))


def test_a_zip_is_read_past_its_litter_and_refused_when_cut_short(tmp_path):
    path = tmp_path / "corpus.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {"c/train.tsv": TSV, "c/dev.jsonl": LINE, "__MACOSX/c/train.tsv": "x"}.items():
            archive.writestr(name, content)
    assert read_splits(str(path), {}) == {"train": parse(TSV), "dev": parse(LINE)}
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match="not a whole zip"):
        read_splits(str(path), {})


def test_the_demo_never_mixes_with_a_users_files(tmp_path):
    (tmp_path / "mine.jsonl").write_text(LINE)
    files = dict.fromkeys(("train", "dev"), str(tmp_path / "mine.jsonl"))
    assert read_splits("demo", files) == {"train": parse(LINE), "dev": parse(LINE)}


def test_repeats_empty_dialogues_and_overlap_are_named(tmp_path, caplog):
    read = parse(LINE + LINE + '{"id": "hollow", "turns": []}')
    assert [d.id for d in read] == ["d1"]
    write_prepared(tmp_path / "out", {"train": read, "dev": [dialogue("d2", {})], "test": read})
    for words in ("repeat(s) left out: d1", "without turns left out: hollow", "in both train and test: d1"):
        assert words in caplog.text


SPLITS = {
    "train": [dialogue("t", {"s": "train"})],
    "dev": [dialogue(name, {"s": name}) for name in "abcd"],
    "test": [dialogue("x", {"s": "train"}, {"s": "test", "new": "test"})],
}


def test_prepare_replaces_nothing_unasked(tmp_path):
    out = tmp_path / "out"
    write_prepared(out, SPLITS)
    write_prepared(out, SPLITS)
    other = SPLITS | {"train": [dialogue("t", {"s": "other"})]}
    with pytest.raises(UserError, match="holds another corpus"):
        write_prepared(out, other)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert Prepared(out).split("train") == SPLITS["train"]
    write_prepared(out, other, overwrite=True)
    assert Prepared(out).split("train") == other["train"]
    (out / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="something other than a prepared corpus"):
        write_prepared(out, SPLITS, overwrite=True)


@pytest.mark.parametrize("prepared_with", ["train_dev", "all"])
def test_candidates_give_away_neither_the_fold_nor_the_test_split(tmp_path, prepared_with):
    write_prepared(tmp_path / "out", SPLITS, prepared_with)
    data = Prepared(tmp_path / "out")
    clean, heldout = split_clean(SPLITS["dev"], 0.25)
    assert len(heldout) == 1
    assert split_clean(SPLITS["dev"][::-1], 0.25)[1] == heldout
    schema = run_schema(data, 0.25, "train_dev")
    assert schema.values == {"s": ("train", *(d.id for d in clean))}
    assert schema.unreachable_share(SPLITS["test"]) == 50
    assert run_schema(data, 0, "all").values == {"new": ("test",), "s": ("train", "a", "b", "c", "d", "test")}
    assert run_schema(data, 0, None).candidates == prepared_with


def test_a_users_schema_adds_slots_and_candidates(tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps({"s": ["unused", *"abcd"], "open": []}))
    write_prepared(tmp_path / "out", SPLITS, schema_file=str(tmp_path / "mine.json"))
    assert run_schema(Prepared(tmp_path / "out"), 0.5, None).values == {"open": (), "s": ("train", *"abcd", "unused")}


def test_a_later_format_is_refused(tmp_path):
    write_prepared(tmp_path / "out", SPLITS)
    path = tmp_path / "out" / "schema.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match=r"format version 99.*upgrade"):
        Prepared(tmp_path / "out")


def test_the_demo_has_missed_late_and_wrong_labels_in_training_only():
    noisy, true = demo.generate(), demo.generate(noisy=False)
    assert (noisy["dev"], noisy["test"]) == (true["dev"], true["test"])
    faults = set()
    for labelled, truth in zip(noisy["train"], true["train"], strict=True):
        for turn, state in enumerate(truth.states[:-1]):
            for slot, value in state.items() - labelled.states[turn].items():
                now, later = (labelled.states[t].get(slot) for t in (turn, turn + 1))
                faults.add("late" if later == value else "missed" if now is None else "wrong")
    assert faults == {"missed", "late", "wrong"}
