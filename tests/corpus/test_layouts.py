"""Every layout gives the same dialogues, however it was saved; and no damage to a file crashes its reader."""

import contextlib
import gzip
import json
import logging
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import LAYOUTS, OWN, chat, layout_of, lines, ours, parse, pretty, sgd, table

from assist_jax import UserError
from assist_jax.config import ScoringConfig
from assist_jax.corpus import jsonl
from assist_jax.corpus.files import records as json_stream
from assist_jax.corpus.files import sources
from assist_jax.corpus.intake import read_split
from assist_jax.corpus.multiwoz import SLOTS, tidy_value
from assist_jax.corpus.readers import read_file
from assist_jax.dialogue import Dialogue, Turn, count_turns
from assist_jax.options import TableOptions
from assist_jax.scoring.systems import score_files

JSON_LAYOUTS = [name for name in LAYOUTS if name != "spreadsheet"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_is_recognised_and_keeps_a_users_text(name):
    text = LAYOUTS[name]
    assert layout_of(text) == name
    for saved in (text, text.encode("utf-8-sig"), text.encode("utf-16"), text.replace("\n", "\r\n"), f"\n{text}\n\n"):
        assert parse(saved) == OWN


@pytest.mark.parametrize("name", LAYOUTS)
def test_gold_scores_100_against_itself_through_every_reader(name, tmp_path):
    (tmp_path / "gold").write_text(LAYOUTS[name], encoding="utf-8")
    jsonl.write(tmp_path / "predicted", OWN)
    [system] = score_files([tmp_path / "predicted"], tmp_path / "gold", ScoringConfig())
    assert [system.scores.summary()[key] for key in ("jga", "gca", "turns")] == [100, 100, 4]


@pytest.mark.parametrize("record", [ours, chat])
@pytest.mark.parametrize(
    "wrap",
    [
        json.dumps,
        lambda records: pretty({"version": 1, "dialogues": records}),
        lambda records: "".join(map(pretty, records)),
        lambda records: "".join(map(json.dumps, records)),
        lambda records: json.dumps({record.pop("id"): record for record in records}),
    ],
)
def test_json_may_be_wrapped_in_any_usual_way(record, wrap, monkeypatch):
    monkeypatch.setattr(json_stream, "_CHUNK", 7)
    assert parse(wrap(list(map(record, OWN)))) == OWN


def test_further_keys_and_an_empty_first_dialogue_do_not_hide_the_layout():
    assert parse(lines(ours(d) | {"log": [], "messages": [], "dialogue_idx": 1} for d in OWN)) == OWN
    assert parse(pretty([{"dialogue_id": "hollow", "turns": []}, *map(sgd, OWN)])) == OWN


def test_a_chat_log_becomes_turns_and_says_what_it_joined_or_left_out(caplog):
    caplog.set_level(logging.INFO, "assist_jax")
    messages = [
        {"role": "system", "content": "You are a clerk."},
        {"role": "assistant", "content": "Hello."},
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "tool", "content": "{}"},
        {"role": "assistant", "content": [{"type": "text", "text": "Yes?"}, {"type": "image"}]},
        {"role": "user", "content": "hi"},
        {"role": "User", "content": "two seats", "state": {"seats": 2, "paid": False}},
        {"role": "user", "content": "no, 3", "state": {"seats": 3}},
        {"role": "assistant", "content": "Done."},
    ]
    turns = (Turn("Hello. Yes?", "hi two seats", {"seats": "2", "paid": "false"}), Turn("", "no, 3", {"seats": "3"}))
    assert parse(lines([{"messages": messages}])) == [Dialogue("file-1", turns)]
    for words in ("2 instruction(s) and tool", "2 system message(s) joined", "1 user message(s)", "1 closing system"):
        assert words in caplog.text


def test_system_is_a_speaker_in_a_log_without_an_assistant():
    text = (
        LAYOUTS["chat log"].replace('{"role": "system", "content": "Be brief."}, ', "").replace("assistant", "system")
    )
    assert parse(text) == OWN


def test_an_sgd_service_keeps_its_state_and_its_first_spelling():
    def turn(service, **values):
        return {"speaker": "USER", "utterance": "", "frames": [{"service": service, "state": {"slot_values": values}}]}

    turns = [turn("A_1", time=["six"]), turn("B_1", n=["2"]), turn("A_1", time=["6 pm", "six"])]
    last = parse(json.dumps([{"dialogue_id": "1", "turns": turns}]))[0].turns[-1]
    assert (last.state, last.alternatives) == ({"A_1-time": "six", "B_1-n": "2"}, {"A_1-time": ("six", "6 pm")})


CSV = table()


@pytest.mark.parametrize(
    "text",
    [
        table(delimiter=";"),
        table(delimiter="\t"),
        table(titles=("dialogue_id", "turn_idx", "SYSTEM", " User ")),
        "[draft] Support chats, March\n,,,\n" + CSV.replace("\nd2", "\n,,,,,,,\nd2"),
        "sep=,\n" + CSV,
        CSV.replace("d1,1", "-,-,-,-,-,h,EUR,-\nd1,1") + "Total,7,,,,,12.50,\n",
        CSV.replace(",true", ",TRUE"),
        CSV.replace("d1,2", ",2").replace("d1,3", ",3"),
        "\n".join(line.rstrip(",") for line in CSV.splitlines()),
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(CSV.splitlines())),
        "".join(CSV.splitlines(keepends=True)[i] for i in (0, 3, 4, 1, 2)),
        "\n".join(",".join(line.split(",", 2)[::2]) for line in CSV.splitlines()),
    ],
)
def test_a_spreadsheet_reads_the_same_however_it_was_kept(text):
    assert parse(text) == OWN


def test_a_cell_may_hold_lines_and_a_slot_may_have_a_columns_name():
    [read] = parse('dialogue id,user,id,text\nd,"a\nb",7,Hi\n')
    assert read.turns == (Turn("", "a\nb", {"id": "7", "text": "Hi"}),)


def test_flags_name_a_spreadsheets_columns_and_its_way_of_labelling():
    text = "Nr;Kunde;Notiz;Ort;Tag\n1;nach Köln;prüfen;Köln;\n1;morgen;;;morgen\n1;doch nicht;;none;\n"
    with pytest.raises(UserError, match="--columns"):
        parse(text)
    [read] = parse(text, options=TableOptions("id=Nr,user=Kunde", "notiz", only_changes=True))
    assert read.states == [{"Ort": "Köln"}, {"Ort": "Köln", "Tag": "morgen"}, {"Tag": "morgen"}]
    with pytest.raises(UserError, match="ROLE=TITLE"):
        TableOptions("voice=Kunde")


def test_multiwoz_rules_need_more_than_a_like_name():
    assert parse("id,user,hotel-parking\nd1,hi,true\n")[0].states == [{"hotel-parking": "true"}]
    assert parse("id,user,size\nmul1,hi,X-L\n") == [Dialogue("mul1", (Turn("", "hi", {"size": "X-L"}),))]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LAYOUTS["JSON"].replace('"d2"', "d2"), r"file, line 31: not valid JSON"),
        (LAYOUTS["JSON"][:-40], r"line \d+: not valid JSON"),
        (LAYOUTS["JSON"].replace('"true"', "{}"), "line 30, dialogue d2, turn 0: the value of Shop-open is nested"),
        (LAYOUTS["JSON Lines"][:-9], "line 2: not valid JSON .* in dialogue d2"),
        (LAYOUTS["chat log"].replace('"assistant"', '"clerk"'), "line 1, dialogue d1, message 2: the role 'clerk'"),
        (LAYOUTS["TRADE"].replace('"transcript"', '"text"'), 'line 2, dialogue d1, turn 0: "transcript" is missing'),
        (LAYOUTS["raw MultiWOZ"].replace('"text": "bye"', '"text": []'), 'line 2, dialogue d1, message 5: "text"'),
        (LAYOUTS["ConvLab-3"].replace('"system"', '"wizard"'), "dialogue d1, message 1: the speaker is 'wizard'"),
        (pretty([sgd(OWN[0]), 7]), r'line \d+: an object with "turns"'),
        (CSV.replace("Price?", '"Price?'), "line 4: a quote is never closed"),
        (CSV.replace("Price?", "Price, then?"), "line 4, dialogue d1: 9 cells, but the header has 8"),
        (CSV.replace("d2,1", ",1"), "line 5: the dialogue id is empty"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "no known format"),
        ("```json\n" + LAYOUTS["JSON"], "its first line is not JSON"),
        (CSV + "d3;1;;hi;;;;", "line 6: its separator is not the header's"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_broken_file_is_refused_by_file_line_and_dialogue(content, message):
    with pytest.raises(UserError, match=message):
        parse(content)


def read_or_refused(content):
    with contextlib.suppress(UserError):
        for dialogue in parse(content):
            assert dialogue.id and dialogue.turns
            assert all(isinstance(v, str) and v.encode() for state in dialogue.states for v in state.values())
            json.dumps([jsonl.turn_record(turn) for turn in dialogue.turns], ensure_ascii=False).encode()


@settings(max_examples=400)
@given(
    st.sampled_from(sorted(LAYOUTS)),
    st.integers(0, 5000),
    st.integers(0, 30),
    st.binary(max_size=3) | st.sampled_from([b",", b'"', b"\n", b"[", b"}", b"\\ud800", b"\r", b"\0"]),
)
def test_damaged_bytes_are_read_or_refused(name, start, length, filler):
    content = LAYOUTS[name].encode()
    start %= len(content)
    read_or_refused(content[:start] + filler + content[start + length :])


@settings(max_examples=500)
@given(
    st.sampled_from(JSON_LAYOUTS),
    st.lists(st.integers(0, 11), min_size=1, max_size=8),
    st.sampled_from([None, True, 3, "", "x", "\ud800", [], {}, [[]], [None], [{}], {"a": {}}, [["a", []]], ...]),
)
def test_any_part_of_another_type_or_missing_is_read_or_refused(name, path, value):
    text = LAYOUTS[name]
    owner = content = json.loads(text) if "\n " in text else list(map(json.loads, text.splitlines()))
    for depth, choice in enumerate(path, start=1):
        key = list(owner)[choice % len(owner)] if isinstance(owner, dict) else choice % len(owner)
        if depth == len(path) or not (isinstance(owner[key], dict | list) and owner[key]):
            break
        owner = owner[key]
    owner[key] = value
    if value is ...:
        del owner[key]
    read_or_refused(json.dumps(content))


@given(
    st.lists(st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from('",;\t\n|')), max_size=3),
    st.sampled_from(",;\t"),
)
def test_any_text_comes_back_from_a_spreadsheet(texts, delimiter):
    written = [Dialogue("d", tuple(Turn("", f"<{text}>", {"s": "v"}) for text in ["", *texts]))]
    assert parse(table(written, delimiter=delimiter, slots=["s"])) == written


def test_limits_are_met_with_a_refusal(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "many.zip", "w") as archive:
        for name in "abc":
            archive.writestr(name, "x" * 100)
    (tmp_path / "bomb.jsonl.gz").write_bytes(gzip.compress(b" " * 2**21))
    (tmp_path / "wide.csv").write_text(CSV + "d3,1,," + "x" * 500, encoding="utf-8")
    for limit, value, name in (
        ("MAX_FILES", 2, "many.zip"),
        ("MAX_ARCHIVE_BYTES", 299, "many.zip"),
        ("MAX_FILE_BYTES", 2**20, "bomb.jsonl.gz"),
        ("MAX_LINE_CHARACTERS", 400, "wide.csv"),
    ):
        with monkeypatch.context() as patch, pytest.raises(UserError, match="the limit of"):
            patch.setattr(sources, limit, value)
            read_file(tmp_path / name)


def test_a_gzip_is_read_and_a_workbook_is_explained(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(LAYOUTS["JSON Lines"].encode()))
    assert read_file(tmp_path / "a.jsonl.gz") == OWN
    (tmp_path / "a.xlsx").write_bytes(b"PK")
    with pytest.raises(UserError, match=r"a\.xlsx is not a whole workbook"):
        read_file(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("slot", "typed", "tidy"),
    [
        ("hotel-name", "Rosa's B and B|Alpha-Milton guesthouse", "rosas bed and breakfast|alpha milton guest house"),
        ("train-leaveat", "after 5:45 pm", "after 17:45"),
        ("taxi-arriveby", "24:30", "00:30"),
        ("restaurant-book time", "12pm", "12:00"),
        ("hotel-area", "east>north", "east|north"),
        ("hotel-parking", "free", "yes"),
        ("hotel-stars", "4", "4"),
    ],
)
def test_multiwoz_values_are_tidied(slot, typed, tidy):
    assert tidy_value(slot, typed) == tidy


@pytest.mark.parametrize(
    ("name", "split", "layout", "dialogues"),
    [
        ("raw_multiwoz20_dev.zip", "dev", "raw MultiWOZ", 999),
        ("raw_multiwoz21_sample.json", "train", "raw MultiWOZ", 5),
        ("sumbt_multiwoz20_dev.tsv", "dev", "SUMBT TSV", 1000),
        ("multiwoz22", "train", "MultiWOZ 2.2", 5),
        ("convlab_multiwoz21_sample.json", "train", "ConvLab-3", 10),
        ("convlab_woz.zip", "dev", "ConvLab-3", 200),
        ("sgd", "dev", "SGD", 238),
    ],
)
def test_public_corpora_are_recognised_unaided(real_data, name, split, layout, dialogues):
    part = read_split(str(real_data / "formats" / name), split)
    assert (part.layout, len(part.dialogues)) == (layout, dialogues)
    slots = {slot for dialogue in part.dialogues for state in dialogue.states for slot in state}
    assert slots and (slots <= set(SLOTS) or "multiwoz" not in name)
    assert part.dialogues[0].turns[0].system == "" != part.dialogues[0].turns[1].system


@pytest.mark.parametrize("name", ["trade_multiwoz24_test.zip", "assist_multiwoz24_test.zip"])
def test_trade_files_give_the_states_that_the_paper_trained_on(real_data, multiwoz, name):
    read = {d.id: d.states for d in read_split(str(real_data / "formats" / name), "test").dialogues}
    equal = sum(a == b for d in multiwoz["test"] for a, b in zip(d.states, read[d.id], strict=True))
    assert equal / count_turns(multiwoz["test"]) >= 0.995


def test_raw_multiwoz_holds_every_label_of_stars_copy(real_data):
    raw = {d.id: d.states for d in read_split(str(real_data / "formats" / "raw_multiwoz21_dev.zip"), "dev").dialogues}
    star = [
        d
        for d in read_split(str(real_data / "multiwoz21.zip"), "dev").dialogues
        if len(raw.get(d.id, ())) == len(d.turns)
    ]
    lacking = {
        value for d in star for a, b in zip(d.states, raw[d.id], strict=True) for _, value in a.items() - b.items()
    }
    assert (len(star), lacking) == (996, {"caf\x8e jello galery"})
