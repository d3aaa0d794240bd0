"""Scoring files: layouts, matching, and what counts as the same value."""

import contextlib
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import command

from assist_jax import UserError, score_states
from assist_jax.config import METRICS, ScoringConfig
from assist_jax.corpus.files import records
from assist_jax.corpus.files.sources import Source
from assist_jax.scoring import prediction_files
from assist_jax.scoring.systems import leaderboard, score_files

GOLD = {
    "MUL0001.json": [{"hotel-name": "alpha-milton"}, {"hotel-name": "alpha-milton", "hotel-book day": "friday"}, {}],
    "SNG0002.json": [{"taxi-leaveat": "18:00"}, {"taxi-leaveat": "dontcare"}],
}
GUESS = GOLD | {"SNG0002.json": [{"taxi-leaveat": "18:00"}, {}]}


def nested(state):
    domains = {}
    for slot, value in state.items():
        domains.setdefault(slot.split("-")[0], {})[slot.split("-")[1]] = value
    return domains


def listed(state):
    return [f"{slot}-{value}" for slot, value in state.items()]


def keyed(predicted, turn):
    return {d: {str(t): turn(g, p) for t, (g, p) in enumerate(zip(GOLD[d], predicted[d], strict=True))} for d in GOLD}


def lines(predicted):
    return "\n".join(json.dumps({"id": d, "turns": [{"state": s} for s in states]}) for d, states in predicted.items())


def table(predicted):
    slots = ["hotel-name", "hotel-book day", "taxi-leaveat"]
    rows = [
        [d, str(t), "", "hi", *(s.get(x, "none") for x in slots)] for d in predicted for t, s in enumerate(predicted[d])
    ]
    return "\n".join(
        map("\t".join, [["# Dialogue ID", "Turn Index", "System Response", "User Utterance", *slots], *rows])
    )


WITH_GOLD = {
    "FGA/GCA": lambda x: keyed(x, lambda g, p: {"gt": nested(g), "pr": nested(p)}),
    "TRADE": lambda x: keyed(x, lambda g, p: {"turn_belief": listed(g), "pred_bs_ptr": listed(p)}),
    "T5DST": lambda x: {
        d: {"domain": "hotel", "turns": turns}
        for d, turns in keyed(x, lambda g, p: {"turn_belief": listed(g), "pred_belief": listed(p)}).items()
    },
    "SOM-DST": lambda x: {
        f"{d}_{t}": pair
        for d, turns in keyed(x, lambda g, p: [listed(p), listed(g)]).items()
        for t, pair in turns.items()
    },
}
LAYOUTS = WITH_GOLD | {
    "MultiWOZ_Evaluation": lambda x: {d.lower()[:-5]: [{"state": nested(s), "response": ""} for s in x[d]] for d in x},
    "JSON Lines": lines,
    "STAR TSV": table,
}


@pytest.fixture
def scored(tmp_path):
    def write(name, content):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return tmp_path / name

    def run(*predictions, gold=None, **flags):
        paths = [write(f"system{number}.json", content) for number, content in enumerate(predictions)]
        systems = score_files(paths, gold and write("gold", gold), ScoringConfig(**flags))
        return systems[0].report if len(systems) == 1 else leaderboard(systems)

    return run


def main_scores(report):
    return {name: report[name] for name in (*METRICS, "turns", "dialogues")}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_scores_alike_and_gold_scores_100_against_itself(scored, layout):
    write = LAYOUTS[layout]
    perfect = scored(write(GOLD), gold=write(GOLD))
    assert (perfect["layout"], perfect["jga"], perfect["gca"], perfect["correct"]) == (layout, 100, 100, 6)
    expected = main_scores(score_states(list(GOLD.values()), list(GUESS.values()), num_slots=30))
    assert expected["jga"] == 80
    assert main_scores(scored(write(GUESS), gold=lines(GOLD))) == expected
    assert main_scores(scored(lines(GUESS), gold=write(GOLD))) == expected
    if layout in WITH_GOLD:
        assert main_scores(scored(write(GUESS))) == expected


def is_right(gold, predicted, slot="hotel-time", **flags):
    return score_states([{slot: gold}], [{slot: predicted}], **flags)["jga"] == 100


@pytest.mark.parametrize(
    ("gold", "predicted"),
    [
        ("dontcare", "east"),
        ("dontcare", None),
        ("pizza hut city", "pizza hut"),
        ("a|b", "a"),
        ("a", ["b", "a"]),
        ("12.50", "1250"),
        ("北京", "南京"),
        ("?", "!"),
    ],
)
def test_different_values_are_wrong_even_when_lenient(gold, predicted):
    assert not is_right(gold, predicted, "price")
    assert not is_right(gold, predicted, "price", lenient=True)


@pytest.mark.parametrize(
    ("gold", "predicted"),
    [
        ("cambridge", " Cambridge"),
        ("18:00", "18 : 00"),
        ("dontcare", "do n't care"),
        ("a|b", "b|a"),
        ("café", "cafe\u0301"),
    ],
)
def test_spellings_are_equal_unless_compared_as_typed(gold, predicted):
    assert is_right(gold, predicted)
    assert not is_right(gold, predicted, as_typed=True)
    assert score_states([{"s": gold}], [{"s": predicted}])["normalised"]["values"]


@pytest.mark.parametrize(
    ("gold", "predicted"),
    [
        ("guest house", "guesthouse"),
        ("kings college", "the king 's college"),
        ("2", "two"),
        ("09:30", "9:30 am"),
        ("19:00", "7pm"),
    ],
)
def test_leniency_is_a_flag_that_shows_in_the_result(gold, predicted):
    assert not is_right(gold, predicted)
    report = score_states([{"time": gold}], [{"time": predicted}], lenient=True)
    assert (report["jga"], report["lenient"]) == (100, True)
    assert "lenient" in report["normalised"]["values"]


@pytest.mark.parametrize("none", ["none", "not mentioned", "", None, [], float("nan")])
@pytest.mark.parametrize("as_typed", [False, True])
def test_none_written_out_scores_as_none_left_out(none, as_typed):
    sides = [list(side.values()) for side in (GOLD, GUESS)]
    full = [[[{"hotel-name": none, "unused": none} | state for state in d] for d in side] for side in sides]
    assert main_scores(score_states(*full, as_typed=as_typed)) == main_scores(score_states(*sides))


def test_numbers_booleans_alternatives_and_sixty_slots():
    assert is_right(2, "2")
    assert is_right("true", True)
    assert is_right(["6 pm", "18:00"], "18:00")
    state = {f"slot{number}": "x" for number in range(60)}
    assert score_states([state], [state | {"slot59": "y"}])["sa"] == pytest.approx(100 * 59 / 60, abs=1e-3)


def test_multiwoz_conventions_apply_to_multiwoz_alone(scored):
    gold = {"hotel-book day": "friday", "taxi-leaveat": "9", "hotel-pricerange": "cheap", "hotel-type": "guest house"}
    guess = {"hotel-day": "friday", "taxi-leave": "9", "Hotel-price range": "cheap", "hotel-type": "false"}
    report = scored(lines({"mul1": [guess]}), gold=lines({"MUL1.json": [gold]}))
    assert (report["jga"], report["num_slots"], report["normalised"]["ids"]) == (100, 30, 1)
    assert report["normalised"]["slots"]["taxi-leave"] == "taxi-leaveat"
    own = scored(lines({"d": [guess]}), gold=lines({"d": [gold]}))
    assert (own["correct"], own["num_slots"], own["unknown_slots"]) == (1, 4, ["hotel-day", "taxi-leave"])


def test_two_values_for_one_slot_are_not_right(scored):
    for values in (["a-b-x", "a-b-y"], ["a-b-y", "a-b-x"]):
        assert scored({"d": {"0": {"turn_belief": ["a-b-x"], "pred_belief": values}}})["wrong"] == 1


def test_turn_keys_may_skip_and_come_in_any_order(scored):
    turns = {str(2 * t): {"pr": {"s": str(t)}} for t in reversed(range(12))}
    assert scored({"d": turns}, gold=lines({"d": [{"s": t} for t in range(12)]}))["jga"] == 100


def test_all_empty_gold_gives_nulls_in_strict_json(scored):
    report = scored({"d": {"0": {"gt": {}, "pr": {}}}})
    assert (report["jga"], report["gca"], report["sa"]) == (100, None, None)
    json.dumps(report, allow_nan=False)


def test_extra_slots_and_dialogues_are_named(scored, caplog):
    guess = GOLD | {
        "PMUL1455.json": [{"x": "y"}],
        "SNG0002.json": [s | {"taxi-colour": "red"} for s in GOLD["SNG0002.json"]],
    }
    report = scored(lines(guess), gold=lines(GOLD))
    assert (report["jga"], report["dialogues"], report["overshot"]) == (60, 2, 1)
    assert "left out: PMUL1455.json" in caplog.text
    assert "count as errors: taxi-colour" in caplog.text


def without(dialogue, turn=None, step=1):
    content = {d: {str(step * t): {"pr": state} for t, state in enumerate(GOLD[d])} for d in GOLD}
    del (content if turn is None else content[dialogue])[dialogue if turn is None else str(step * turn)]
    return content


@pytest.mark.parametrize(
    ("content", "missing", "jga"),
    [
        (without("SNG0002.json"), "dialogue SNG0002.json", 60),
        (without("MUL0001.json", 1), "turn 1 of dialogue MUL0001.json", 80),
        (without("MUL0001.json", 2, step=2), "turn 4 of dialogue MUL0001.json", 100),
        (lines(GOLD | {"SNG0002.json": [None, GOLD["SNG0002.json"][1]]}), "turn 0 of dialogue SNG0002.json", 80),
    ],
)
def test_what_is_missing_is_refused_by_name_or_scored_as_empty(scored, content, missing, jga):
    with pytest.raises(UserError, match=f"lacks {missing}; add --missing_as_empty"):
        scored(content, gold=lines(GOLD))
    report = scored(content, gold=lines(GOLD), missing_as_empty=True)
    assert (report["jga"], report["missing"], report["turns"]) == (jga, [missing], 5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("{}", "holds no states"),
        ("[1, 2]", "no known layout"),
        ({"d": 3}, "dialogue d: the turns are neither"),
        ({"d": {"first": {"pr": {}}}}, "'first' is not a turn number"),
        ({"d": [{"response": "hi"}]}, "no turn has pr"),
        ({"d": {"0": {"pr": "hotel"}}}, "dialogue d, turn 0: the state is not an object"),
        ({"d": {"4": {"pred_belief": ["east"]}}}, "turn 4: 'east' is not domain-slot-value"),
        (json.dumps(LAYOUTS["TRADE"](GOLD), indent=1)[:-30], r"line \d\d: not valid JSON"),
        (lines(GOLD) + "\n" + lines(GUESS), "MUL0001.json comes twice"),
        (lines({"other": [{}]}), "shares no dialogue"),
        (lines(GOLD | {"SNG0002.json": [{}, {}, {}]}), "its 3 turns do not fit the gold's 2"),
        ('{"d":' + "[" * 200_000, "nested too deeply"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_by_place_and_cause(scored, content, message):
    with pytest.raises(UserError, match=message):
        scored(content, gold=lines(GOLD))


def source(text):
    return Source("file", len(text), lambda: io.BytesIO(text.encode()))


JSON = st.recursive(
    st.none() | st.booleans() | st.text(max_size=30),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["0", "1", "gt", "pr", "turns", "a_1"]), inner)
    ),
    max_leaves=12,
)


@given(st.dictionaries(st.text(max_size=5), JSON, max_size=4), st.sampled_from([None, 2]), st.integers(1, 40))
def test_any_json_streams_as_it_parses_and_is_read_or_refused(content, indent, chunk):
    text = json.dumps(content, indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_CHUNK", chunk)
        assert dict(records.json_items(source(text))) == content
    with contextlib.suppress(UserError):
        prediction_files._read_keyed(source(text))


def test_a_leaderboard_shows_where_metrics_rank_differently(scored):
    gold = [dict.fromkeys("abcdefg"[:count], "x") for count in (1, 2, 7)]
    first = [{slot: "y" if slot in "ab" else "x" for slot in state} for state in gold]
    second = [{slot: "x" if slot == "a" else "y" for slot in state} for state in gold]
    board = scored(
        *(lines(dict.fromkeys("123", states)) for states in (first, second)), gold=lines(dict.fromkeys("123", gold))
    )
    assert list(board["systems"]) == ["system1", "system0"]
    assert (board["ranks"]["jga"]["system0"], board["ranks"]["gca"]["system0"]) == (2, 1)
    [dispute] = board["rank_disagreements"]
    assert ("fga" in dispute["first_ahead"], "gca" in dispute["second_ahead"]) == (True, True)
    assert board["paired"][0]["gca"]["gain"] == pytest.approx(15.49 - 73.33, abs=0.01)


def test_only_files_with_the_same_gold_are_paired(scored, caplog):
    board = scored(WITH_GOLD["TRADE"](GOLD), WITH_GOLD["FGA/GCA"](GUESS), lines(GUESS))
    assert len(board["paired"]) == 3
    other = json.dumps(WITH_GOLD["TRADE"](GOLD)).replace("friday", "monday")
    assert scored(WITH_GOLD["TRADE"](GOLD), other)["paired"] == []
    assert "hold different gold" in caplog.text


def test_real_files_get_the_expected_scores(real_data):
    expected = json.loads((real_data / "expected" / "metrics.json").read_text())
    expected = {name: scores for name, scores in expected.items() if name.endswith(".json")}
    assert len(expected) == 6
    for name, scores in expected.items():
        for as_typed in (False, True):
            [system] = score_files([real_data / "predictions" / name], None, ScoringConfig(as_typed=as_typed))
            assert {key: system.report[key] for key in scores} == pytest.approx(scores, abs=0.01)
    for as_typed, jga in ((True, 24.54), (False, 36.77)):
        [system] = score_files([real_data / "predictions" / "trippy.json"], None, ScoringConfig(as_typed=as_typed))
        assert system.report["jga"] == pytest.approx(jga, abs=0.01)


def test_real_files_without_gold_match_multiwoz(real_data):
    files = [real_data / "predictions" / name for name in ("pptod.json", "augpt.json")]
    pptod, augpt = score_files(files, real_data / "multiwoz24.zip", ScoringConfig(missing_as_empty=True))
    assert (len(pptod.report["missing"]), len(pptod.report["unknown_slots"])) == (1, 3)
    assert (augpt.report["missing"], augpt.report["unknown_slots"], augpt.report["left_out"]) == ([], [], ["pmul1455"])


def test_the_command_agrees_with_evaluate_and_exports(finished, tmp_path):
    predictions = finished.folder / "predictions" / "primary_test.jsonl"
    flags = [f"--predictions={predictions}", f"--gold={finished.data.folder}", "--export=t.csv,t.md,t.tex"]
    done = command("score", *flags, "--json", cwd=tmp_path, HF_HUB_OFFLINE="1")
    report, stored = json.loads(done.stdout), json.loads((finished.folder / "results.json").read_text())["primary"]
    for name in (*METRICS, "turns", "intervals", "by_domain", "by_slot", "by_turn"):
        assert report[name] == stored[name]
    assert all(f"{report['gca']:.2f}" in (tmp_path / f"t.{ending}").read_text() for ending in ("csv", "md", "tex"))
