"""Predictions with a row for each turn score alike under any usual names, in any container."""

import contextlib
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import lines, source

from assist_jax import UserError
from assist_jax.scoring.api import score_predictions
from assist_jax.scoring.prediction_files import read_states

A, AB, AC = {"inn-area": "east"}, {"inn-area": "east", "inn-day": "friday"}, {"inn-area": "east", "inn-day": "monday"}
TURNS = [("a_1", 0, A, A), ("a_1", 1, AB, AC), ("a_1", 2, AB, AB), ("b_2", 0, {}, {}), ("b_2", 1, A, {})]
"""The dialogue, the turn, the gold and the prediction."""
GOLD = [{"id": name, "turns": [{"state": g} for d, _, g, _ in TURNS if d == name]} for name in ("a_1", "b_2")]
ROWS = [{"dial_id": d, "turn_id": t, "gold_state": g, "pred_state": p} for d, t, g, p in TURNS]


def written(state):
    return ", ".join(f"{slot}={value}" for slot, value in state.items())


def columns(state, title):
    return {title.format(slot): state.get(slot) for slot in AB}


WITH_GOLD = {
    "shuffled lines": lines(ROWS[::-1]),
    "wrapped": json.dumps({"jga": 0.6, "results": ROWS}),
    "a table of Python dicts": pd.DataFrame(ROWS).to_csv(),
    "texts": lines({"id": f"{d}-{t}", "label": written(g), "predict": written(p)} for d, t, g, p in TURNS),
    "an id a row": lines({"id": f"{d}-{t}", "turn": t, "target": g, "prediction": p} for d, t, g, p in TURNS),
    "no turn numbers": lines({"dialogue_id": d, "user": "hi", "state": g, "pred": p} for d, _, g, p in TURNS),
    "keyed by turn": json.dumps({f"{d}_{t}": {"gt": g, "pred": p} for d, t, g, p in TURNS}),
    "keyed by dialogue": json.dumps(
        {name: [{"user": "hi", "gold": g, "pred": p} for d, _, g, p in TURNS if d == name] for name in ("a_1", "b_2")}
    ),
    "dialogues": lines(
        {"id": name, "turns": [{"user": "hi", "state": g, "predicted_state": p} for d, _, g, p in TURNS if d == name]}
        for name in ("a_1", "b_2")
    ),
    "two columns a slot": pd.DataFrame(
        {"id": d, "turn": t, **columns(g, "{}_gold"), **columns(p, "pred_{}")} for d, t, g, p in TURNS
    ).to_csv(sep=";", index=False)
    + "Total;;3;2\n",
}
WITHOUT_GOLD = {
    "states": lines({"id": d, "turn": 2 * t, "state": p} for d, t, _, p in TURNS),
    "keyed slots": json.dumps({f"{d}_{t}": {"user": "good day", **p} for d, t, _, p in TURNS}),
    "keyed texts": json.dumps({f"{d}_{t}": {"state": written(p)} for d, t, _, p in TURNS}),
    "a column a slot": pd.DataFrame({"id": d, "turn": t + 1, **p} for d, t, _, p in TURNS).to_csv(),
}


def scored(predictions, gold=None, **flags):
    predictions = source(predictions) if isinstance(predictions, str) else predictions
    [report] = score_predictions(predictions, gold, **flags)["systems"].values()
    return tuple(report[name] for name in ("jga", "turns", "dialogues", "correct", "wrong", "missed", "overshot"))


RIGHT = (60, 5, 2, 2, 1, 1, 0)


@pytest.mark.parametrize("name", [*WITH_GOLD, *WITHOUT_GOLD])
def test_rows_score_alike(name):
    assert scored((WITH_GOLD | WITHOUT_GOLD)[name], GOLD) == RIGHT
    if name in WITH_GOLD:
        assert scored(WITH_GOLD[name]) == scored(WITH_GOLD[name], source(WITH_GOLD[name])) == RIGHT


def test_a_frame_and_a_workbook_are_scored(tmp_path):
    pd.DataFrame(ROWS).to_excel(tmp_path / "rows.xlsx")
    assert scored(pd.DataFrame(ROWS)) == scored(tmp_path / "rows.xlsx") == RIGHT


def test_other_names_are_refused_with_the_flag_that_reads_them():
    rows = [{"call": d, "step": t, "truth": g, "out": {"json": p}} for d, t, g, p in TURNS]
    with pytest.raises(UserError, match=r"its fields are 'call', 'step', 'truth', 'out'; .*--columns=id=NAME,turn="):
        scored(rows)
    assert scored(rows, columns="id=call,turn=step,gold=truth,predicted=out.json") == RIGHT


@pytest.mark.parametrize(
    "nest", [list, lambda rows: [{"id": "b_2", "turns": rows[3:]}, {"id": "a_1", "turns": rows[:3]}]]
)
def test_gold_is_not_scored_against_itself_in_silence(nest, caplog):
    rows = nest([{"id": d, "turn": t, "state": g, "answer": p} for d, t, g, p in TURNS])
    scored(rows, GOLD)
    assert "pass --columns=predicted=NAME): answer" in caplog.text
    assert scored(rows, columns="predicted=answer") == RIGHT


def test_changes_can_be_added_up():
    rows = [{"id": "d", "gold": AB if turn else A, "pred": new} for turn, new in enumerate([A, {"inn-day": "friday"}])]
    assert (scored(rows)[0], scored(rows, only_changes=True)[0]) == (50, 100)


def test_an_answer_that_is_no_state_is_named_and_counts_as_missing(caplog):
    rows = [*ROWS[:4], ROWS[4] | {"pred_state": "I cannot tell."}]
    with pytest.raises(UserError, match="lacks turn 1 of dialogue b_2; add --missing_as_empty"):
        scored(rows)
    assert "I cannot tell." in caplog.text
    assert scored(rows, missing_as_empty=True) == RIGHT


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*ROWS, ROWS[1]], "line 6: turn 1 of dialogue a_1 comes twice"),
        ([{"gold": A, "pred": A}] * 2, "line 1: the row has no dialogue id"),
        ([*ROWS, ROWS[0] | {"turn_id": "last"}], "line 6: the turn is 'last'"),
        ([*ROWS, 7], "line 6: the row is not an object"),
    ],
)
def test_rows_that_cannot_be_put_in_order_are_refused(rows, message):
    with pytest.raises(UserError, match=message):
        scored(rows)


KEYS = st.sampled_from(["id", "guid", "turn", "turns", "pred", "gold", "state", "user", "d_0", "pred_a", "gold_a"])
JSON = st.recursive(
    st.sampled_from([None, True, 0, 1, "", "d_1", "a=b", "{", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5),
    max_leaves=12,
)


@settings(max_examples=200)
@given(st.lists(st.dictionaries(KEYS, JSON, min_size=1, max_size=5), min_size=1, max_size=3), st.booleans())
def test_any_rows_are_read_or_refused(rows, as_lines):
    with contextlib.suppress(UserError):
        found = read_states(source("\n".join(map(json.dumps, rows)) if as_lines else json.dumps(rows)))
        assert "".join(found.states.ids).encode()
