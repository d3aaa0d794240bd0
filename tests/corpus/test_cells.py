"""A table's cells are read as their owner sees them, and each column in the role that its cells show."""

import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from samples import source

from assist_jax import UserError, score_predictions
from assist_jax.corpus.intake import read_split
from assist_jax.dialogue import Turn
from assist_jax.options import TableOptions


def turns(data, **flags):
    data = source(data) if isinstance(data, str) else data
    return [turn for dialogue in read_split(data, "test", TableOptions(**flags)).dialogues for turn in dialogue.turns]


@pytest.fixture
def workbook(tmp_path):
    def write(*rows, merged="", formats=(), edits=()):
        book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
        for row in rows:
            book.active.append(row)
        for cells in merged.split():
            book.active.merge_cells(cells)
        for cell, form in formats:
            book.active[cell].number_format = form
        book.save(path)
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name).decode() for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in parts.items():
                for pattern, replacement in edits:
                    text = re.sub(pattern, replacement, text)
                archive.writestr(name, text)
        return path

    return write


def test_a_half_is_rounded_away_from_zero_as_excel_shows_it(workbook):
    cases = [(2.5, "0", "3"), (-2.5, "0", "-3"), (0.125, "0.00", "0.13"), (1.005, "0.00", "1.01"), (-7, "000", "-007")]
    cases += [(0.145, "0%", "15%"), (0.00125, "0.00%", "0.13%"), (-0.001, "0.00", "0.00"), (2.4999, "0", "2")]
    rows = [[f"d{number}", "hi", value] for number, (value, _, _) in enumerate(cases)]
    path = workbook(["id", "user", "n"], *rows, formats=[(f"C{2 + n}", case[1]) for n, case in enumerate(cases)])
    assert [turn.state["n"] for turn in turns(path, near_values="keep")] == [shown for _, _, shown in cases]


def test_merged_cells_give_their_label_to_every_turn_and_their_text_to_one(workbook):
    path = workbook(
        ["id", "agent", "customer", "inn", None],
        [None, None, None, "area", "day"],
        ["Morning shift"],
        ["d", "Hello.", "anywhere, any day", "dontcare"],
        [None, None, "hello?"],
        [None, "Sure?", "no, east", "east"],
        [],
        merged="A1:A2 B1:B2 C1:C2 D1:E1 A3:E3 A4:A7 B4:B5 D4:E5 B6:B7 C6:C7 D6:D7",
    )
    anything = {"inn-area": "dontcare", "inn-day": "dontcare"}
    assert turns(path) == [
        Turn("Hello.", "anywhere, any day", anything),
        Turn("", "hello?", anything),
        Turn("Sure?", "no, east", {"inn-area": "east"}),
    ]


def test_predictions_in_merged_cells_are_scored(workbook):
    path = workbook(["id", "turn", "area"], ["d", 0, "east"], [None, 1], merged="A2:A3 C2:C3")
    gold = [{"id": "d", "turns": 2 * [{"state": {"area": "east"}}]}]
    assert score_predictions(path, gold)["systems"]["book"]["jga"] == 100


def test_a_formula_is_refused_only_if_its_result_is_needed_and_missing(workbook):
    rows = [
        ["id", "user", "area", "n"],
        ["d", "hi", "east", 1],
        ["d", "bye", "=C2", 1],
        ["Total", None, None, "=SUM(D2:D3)"],
    ]
    computed, cell = ('fullCalcOnLoad="1"', ""), r'<c r="C3"><f>C2</f><v ?/?>(</v>)?'

    def result(attributes, value):
        return cell, f'<c r="C3"{attributes}><f>C2</f><v>{value}</v>'

    for edits in ([], [(r"<v ?/>|<v></v>", "<v>0</v>")]):  # XlsxWriter stores a 0.
        with pytest.raises(UserError, match="cell C3"):
            turns(workbook(*rows, edits=edits))
    assert [turn.state for turn in turns(workbook(*rows), ignore_columns="area")] == 2 * [{"n": "1"}]
    for attributes, value, area in ((' t="str"', "east", "east"), (' t="str"', "", None), ("", "0", "0")):
        assert turns(workbook(*rows, edits=[computed, result(attributes, value)]))[1].state.get("area") == area


def test_narrow_floats_and_bytes_are_read_as_they_were_typed(tmp_path):
    state = pa.array([{"price": 0.1, "area": b"caf\xc3\xa9"}], pa.struct({"price": pa.float32(), "area": pa.binary()}))
    columns = {"id": [b"d"], "user": [b"hi"], "state": state, "stars": np.float16([4.1]), "audio": [b"RIFF\0\xff"]}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "rows.parquet")
    right = [Turn("", "hi", {"price": "0.1", "area": "café", "stars": "4.1"})]
    flat = pd.DataFrame(columns | {"state": "", "price": np.float32([0.1]), "area": ["café".encode()]})
    assert turns(tmp_path / "rows.parquet") == turns(flat) == turns(flat.astype({"price": "Float32"})) == right
    for kind in ("float32[pyarrow]", "category"):
        assert turns(flat.astype({"price": kind})) == right
    flat.assign(area=["café".encode("cp1252")]).to_parquet(tmp_path / "old.parquet")
    with pytest.raises(UserError, match=r"old.parquet: the column 'area' holds b'caf\\xe9', which is not UTF-8"):
        turns(tmp_path / "old.parquet")


def test_a_column_of_lists_is_a_slot_unless_they_are_tokens():
    said, lists = ["leek and corn, please", "yes"], [["leek", "corn"], []]
    frame = pd.DataFrame({"id": "d", "user": said, "tokens": map(str.split, said), "toppings": lists})
    with pytest.raises(UserError, match="toppings holds the list"):
        turns(frame)
    assert [turn.state for turn in turns(frame, lists="values")] == [{"toppings": "leek|corn"}, {}]
    assert [turn.state for turn in turns(frame, lists="values", only_changes=True)] == 2 * [{"toppings": "leek|corn"}]


@pytest.mark.parametrize(
    ("table", "system", "user", "state"),
    [
        ("id,user,text\nd,u17,a room for two please\n", "", "a room for two please", {"user": "u17"}),
        (
            "id,customer,message\nd,Ann Marie Lee,It is Ann Marie Lee\n",
            "",
            "It is Ann Marie Lee",
            {"customer": "Ann Marie Lee"},
        ),
        ("id,customer,text\nd,王伟,我想找一家便宜的餐馆\n", "", "我想找一家便宜的餐馆", {"customer": "王伟"}),
        ("id,agent,user,system\nd,,my Linux is slow,linux\n", "", "my Linux is slow", {"system": "linux"}),
        ("id,bot,user,assistant\nd,Which one is it?,hers,Alexa\n", "Which one is it?", "hers", {"assistant": "Alexa"}),
    ],
)
def test_a_text_is_told_from_a_slot_with_a_texts_name(table, system, user, state):
    assert turns(table) == [Turn(system, user, state)]


@pytest.mark.parametrize(
    ("table", "message", "flags"),
    [
        (
            "id,user,system\nd,hi,mac\ne,it will not boot,linux\n",
            "'system' has the name of",
            {"slot_columns": "system"},
        ),
        (
            "id,customer,utterance\nd,Ann,hi\n",
            "'customer' and 'utterance' could each hold",
            {"columns": "user=utterance"},
        ),
        (
            "id,user,system\nd,hi,\ne,my Mac,Mac\nf,on Linux,Linux\n",
            "'system' has the name of",
            {"slot_columns": "system"},
        ),
    ],
)
def test_columns_whose_cells_do_not_tell_are_refused_by_name(table, message, flags):
    with pytest.raises(UserError, match=message):
        turns(table)
    assert (turns(table, **flags)[0].user, turns(table, **flags)[-1].system) == ("hi", "")
