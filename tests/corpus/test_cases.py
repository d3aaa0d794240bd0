"""Made-up files in the structure of those that users hold. `NAME.expected.jsonl` is the right reading of `NAME.*`."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import pytest

from assist_jax import UserError
from assist_jax.corpus.intake import read_split
from assist_jax.corpus.readers import read_file
from assist_jax.options import TableOptions
from assist_jax.preparing import intake_table, load_corpus
from assist_jax.scoring.api import score_predictions

CASES = Path(__file__).parents[1] / "cases"
CORPORA = {
    "woz2.json": "WOZ 2.0",
    "speaker_rows.csv": "spreadsheet",
    "tag_columns.tsv": "spreadsheet",
    "convlab_sgd.json": "ConvLab-3",
    "multiwoz_zh.json": "raw MultiWOZ",
    "spokenwoz.json": "raw MultiWOZ",
    "multiwoz23_dials.json": "TRADE",
    "hf_columns.jsonl": "Hugging Face",
    "hf_table.parquet": "Hugging Face",
    "crosswoz.json": "CrossWOZ",
    "rasa_events.jsonl": "Rasa events",
    "chat_two_prompts.jsonl": "chat log",
    "chat_function_calls.jsonl": "chat log",
    "chat_tool_results.jsonl": "chat log",
    "workbook.xlsx": "workbook",
    "unknown_key.jsonl": "JSON turns",
    "near_values.csv": "spreadsheet",
    "merged_cells.xlsx": "workbook",
    "typed_columns.parquet": "rows",
    "customer_slot.csv": "spreadsheet",
    "system_slot.csv": "spreadsheet",
    "thought_parts.jsonl": "chat log",
    "value_blocks.jsonl": "chat log",
    "rasa_reset.jsonl": "Rasa events",
    "rasa_table.csv": "Rasa events",
    "text_with_spans.json": "RiSAWOZ",
    "relation_events.json": "chat log",
    "several_values.jsonl": "JSON Lines",
}
FLAGS = {
    "relation_events.json": {"columns": "id=Dialogue_id,turns=Events,speaker=Agent,text=Text,state=state"},
    "several_values.jsonl": {"lists": "values"},
}


def expected(name):
    return (CASES / name).with_suffix(".expected.jsonl")


def prepared(name, **flags):
    return load_corpus(train=CASES / name, dev=CASES / "dev.jsonl", **flags)


def scores(predictions, gold=None, **flags):
    [report] = score_predictions(CASES / predictions, gold and CASES / gold, **flags)["systems"].values()
    return report


@pytest.mark.parametrize("name", CORPORA)
def test_a_corpus_is_read_as_expected_and_scores_100_against_that(name):
    flags = FLAGS.get(name, {})
    corpus, right = prepared(name, **flags), read_file(expected(name))
    assert (corpus.summary["splits"]["train"]["format"], corpus.splits["train"]) == (CORPORA[name], right)
    unlabelled = read_split(CASES / name, "test", TableOptions(**flags), uses_labels=False).dialogues
    assert [[replace(turn, state=None, alternatives=None) for turn in d.turns] for d in unlabelled] == [
        [replace(turn, state=None, alternatives=None) for turn in d.turns] for d in right
    ]
    for report in (scores(expected(name), name, **flags), scores(name, name, **flags)):
        assert (report["jga"], report["gca"]) == (100, 100)


def test_prepare_shows_the_fields_and_a_dialogue():
    text = intake_table(prepared("speaker_rows.csv").summary)
    assert "id=dialogue_id, turn=turn, text=utterance, speaker=speaker, slots=the other columns" in text
    assert "  system  For how many days?\n  user    Two, please.\n  state   bike=tandem, days=2\n" in text


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("tag_columns.tsv", ["utteranceId", "slot-labels", "--ignore_columns"]),
        ("near_values.csv", ["Cheap with cheap", "2.0 with 2", "2,0 with 2", "#N/A", "NULL", "nan"]),
        ("near_slots.jsonl", ["Area with area", "--near_values=merge"]),
    ],
)
def test_what_is_doubtful_is_named_in_a_warning(name, named, caplog):
    prepared(name)
    warnings = " ".join(record.message for record in caplog.records if record.levelno == logging.WARNING)
    assert [words for words in named if words not in warnings] == []


def test_flags_overrule_the_checks():
    assert prepared("near_slots.jsonl", near_values="merge").splits["train"] == read_file(expected("near_slots.jsonl"))
    assert {"Area", "area"} <= set(prepared("near_slots.jsonl").schema.slots)
    assert {"2", "2.0", "2,0", "#N/A"} <= set(prepared("near_values.csv", near_values="keep").schema.values["people"])
    assert list(prepared("tag_columns.tsv", slot_columns="slot-labels").splits["train"][0].states[0]) == ["slot-labels"]


def test_a_stray_quote_is_refused_by_its_line():
    with pytest.raises(UserError, match=r"stray_quote.csv, line 3: a quote .* down to line 6"):
        prepared("stray_quote.csv")


@pytest.mark.parametrize(
    "name", ["gpt_dst_running_log.json", "assist_preds_3.json", "convlab_predictions.json", "trippy_pred_res.json"]
)
def test_a_row_a_turn_is_scored(name):
    report = scores(name)
    assert (report["jga"], report["turns"], report["dialogues"]) == (60, 5, 2)
    assert (report["correct"], report["wrong"], report["missed"], report["overshot"]) == (7, 1, 1, 0)


def test_any_of_sgds_spellings_is_right_in_convlabs_format():
    assert scores("convlab_sgd.predicted.jsonl", "convlab_sgd.json")["jga"] == 100


def test_slot_accuracy_stays_in_range_however_many_slots_are_invented():
    report = scores("extra_slots.predicted.jsonl", "gold.jsonl")
    assert (report["jga"], report["sa"], report["intervals"]["sa"]) == (0, 0, [0, 0])
    assert {turn["sa"] for turn in report["by_turn"].values()} == {0}


def test_lenient_is_suggested_only_where_it_matters(caplog):
    scores("extra_slots.predicted.jsonl", "gold.jsonl")
    assert scores("loose_spellings.predicted.jsonl", "gold.jsonl", lenient=True)["jga"] == 100
    assert "--lenient" not in caplog.text
    assert scores("loose_spellings.predicted.jsonl", "gold.jsonl")["jga"] == 20
    assert "with --lenient it would be 100.00" in caplog.text


@pytest.mark.parametrize(
    ("predictions", "gold", "flags", "jga"),
    [
        ("raw_gold.predicted.jsonl", "raw_gold.json", {}, 100),
        ("raw_gold.predicted.jsonl", "raw_gold.json", {"as_typed": True}, 100),
        ("raw_gold.json", "raw_gold.predicted.jsonl", {}, 100),
        ("sheet_gold.predicted.jsonl", "sheet_gold.csv", {}, 100),
        ("sheet_gold.predicted.jsonl", "sheet_gold.csv", {"as_typed": True}, 100),
        ("decimal_zero.jsonl", None, {"lenient": True}, 100),
        ("signs.jsonl", None, {"lenient": True}, 0),
        ("vowel_signs.jsonl", None, {"lenient": True}, 0),
        ("final_states.csv", "final_states.gold.jsonl", {}, 100),
        ("final_states.json", "final_states.gold.jsonl", {}, 100),
        ("bare_states.json", "bare_states.gold.json", {}, 50),
        ("several_values.predicted.jsonl", "several_values.jsonl", {"lists": "values"}, 0),
        ("several_values.predicted.jsonl", "several_values.jsonl", {"lists": "spellings"}, 100),
    ],
)
def test_a_pair_of_files_gets_its_score(predictions, gold, flags, jga):
    assert scores(predictions, gold, **flags)["jga"] == jga


@pytest.mark.parametrize("name", ["decimal_zero.jsonl", "signs.jsonl", "vowel_signs.jsonl"])
def test_lenient_is_suggested_for_equal_numbers_and_not_for_different_values(name, caplog):
    assert scores(name)["jga"] == 0
    assert ("--lenient" in caplog.text) == (name == "decimal_zero.jsonl")


def test_lists_of_several_values_are_refused_with_the_flag_that_reads_them():
    message = r"several_values.jsonl: toppings holds the list \['leek', 'corn'\].*--lists=values"
    with pytest.raises(UserError, match=message):
        prepared("several_values.jsonl")
    with pytest.raises(UserError, match=message):
        scores("several_values.predicted.jsonl", "several_values.jsonl")


def test_a_formula_without_a_result_is_refused_by_its_cell():
    with pytest.raises(UserError, match=r"formula.xlsx, sheet Sheet, cell D3: .* formula but not its result"):
        prepared("formula.xlsx")


def test_rasas_dialogues_end_without_what_was_taken_back():
    last = {dialogue.id: dialogue.states[-1] for dialogue in prepared("rasa_back.jsonl").splits["train"]}
    assert last == json.loads((CASES / "rasa_back.last_states.json").read_text())
