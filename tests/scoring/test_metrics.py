import json
import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plain_metrics import harmonic, plain_scores, plain_traits
from support import dialogue, read_splits

from assist_jax import score_states
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.scoring.scores import TRAITS, Bootstrap, correlations, per_dialogue, score

THIRTY = [f"slot {number}" for number in range(30)]


def scores_of(gold, predicted, slots=THIRTY, fga_lambda=0.5):
    return score([dialogue("d", *d) for d in gold], [dialogue("d", *d) for d in predicted], slots, fga_lambda)


def summary(*sides, **options):
    return scores_of(*sides, **options).summary()


SLOTS = ["hotel-area", "hotel-book day", "taxi-day"]
STATE = st.dictionaries(st.sampled_from(SLOTS), st.sampled_from(["x", "y-z", "dontcare"]))
TURNS = st.lists(st.tuples(STATE, STATE) | STATE.map(lambda state: (state, state)), min_size=1, max_size=7)
SIDES = st.lists(TURNS, min_size=1, max_size=5).map(lambda ds: [[[t[side] for t in d] for d in ds] for side in (0, 1)])


def picked(scores, expected):
    return {name: scores[name] for name in expected}


@given(SIDES, st.sampled_from([0.0, 0.25, 0.5, 2.0]))
def test_every_metric_follows_its_definition(sides, fga_lambda):
    expected = plain_scores(*sides, 30, fga_lambda)
    assert summary(*sides, fga_lambda=fga_lambda) == pytest.approx(expected, abs=1e-3)


@given(SIDES)
def test_the_breakdowns_and_traits_follow_their_definitions(sides):
    report = score_states(*sides, slots=SLOTS)
    expected = plain_scores(*sides, 3)
    assert picked(report, expected) == pytest.approx(expected, abs=1e-3)

    def only(prefix):
        return [
            [[{s: v for s, v in state.items() if s.startswith(prefix)} for state in d] for d in side] for side in sides
        ]

    for slot, scores in report["by_slot"].items():
        assert scores == pytest.approx(picked(plain_scores(*only(slot), 1), scores), abs=1e-3)
    for domain, width in (("hotel", 2), ("taxi", 1)):
        active = [pair for pair in zip(*only(domain), strict=True) if any(pair[0])]
        expected = pytest.approx(plain_scores(*zip(*active, strict=True), width), abs=1e-3) if active else None
        assert report["by_domain"].get(domain) == expected
    for turn, scores in enumerate(report["by_turn"].values()):
        # What a turn adds is the difference between the dialogues cut after it and before it.
        after, before = ([[d[:end] for d in side] for side in sides] for end in (turn + 1, turn))
        after, before = plain_scores(*after, 3), plain_scores(*before, 3) if turn else dict.fromkeys(scores, 0)
        assert scores["missed"] == after["missed"] - before["missed"]
        for name in ("jga", "fga", "jta"):
            added = after[name] * after["turns"] - before[name] * before["turns"]
            assert scores[name] == pytest.approx(added / scores["turns"], abs=1e-3)
    values = per_dialogue(scores_of(*sides))
    traits = [plain_traits(*pair) for pair in zip(*sides, strict=True)]
    np.testing.assert_allclose(np.stack([values[name] for name in TRAITS], 1), traits, atol=1e-4)


def test_blocks_change_no_score(monkeypatch):
    rng = random.Random(0)
    lengths = [rng.randint(1, 12) for _ in range(150)] + [700, 3]
    sides = [
        [[{s: rng.choice("xy") for s in SLOTS if rng.random() < 0.6} for _ in range(n)] for n in lengths] for _ in "gp"
    ]
    monkeypatch.setattr("assist_jax.scoring.comparison._BLOCK_CELLS", 1)
    report, expected = score_states(*sides), plain_scores(*sides, 3)
    assert picked(report, expected) == pytest.approx(expected, abs=1e-3)
    assert sum(turn["wrong"] for turn in report["by_turn"].values()) == expected["wrong"]
    assert sum(slot["wrong"] for slot in report["by_slot"].values()) == expected["wrong"]


def test_the_published_count_takes_a_cleared_slot_twice():
    gold, predicted = [[{"a": "x"}, {}]], [[{"a": "x"}, {"a": "y"}]]
    scores = summary(gold, predicted)
    assert scores["gca"] == pytest.approx(100 * harmonic(1, 0, 0, 1), abs=1e-3)
    assert scores["gca_published"] == pytest.approx(100 * harmonic(1, 1, 0, 1), abs=1e-3)


def test_the_worked_example():
    gold = [dict.fromkeys(THIRTY[:count], "right") for count in (1, 2, 7)]
    first = [{slot: "wrong" if slot in THIRTY[:2] else "right" for slot in state} for state in gold]
    second = [{slot: "right" if slot == THIRTY[0] else "wrong" for slot in state} for state in gold]
    for predicted, expected in (
        (first, (0, 94.44, 23.81, 13.12, 73.33)),
        (second, (33.33, 92.22, 54.76, 33.33, 15.49)),
    ):
        scores = summary([gold], [predicted])
        assert [scores[name] for name in ("jga", "sa", "aga", "fga", "gca")] == pytest.approx(expected, abs=0.01)


def test_real_noisy_labels_get_the_expected_scores(real_data, multiwoz):
    noisy = {d.id: d for d in read_splits(str(real_data / "multiwoz21.zip"), {})["test"]}
    slots = sorted({slot for d in multiwoz["train"] for state in d.states for slot in state})
    scores = score(multiwoz["test"], [noisy[d.id] for d in multiwoz["test"]], slots).summary()
    expected = json.loads((real_data / "expected" / "metrics.json").read_text())
    expected = expected["multiwoz21.zip test labels as predictions, multiwoz24.zip test as gold"]
    assert picked(scores, expected) == pytest.approx(expected, abs=0.01)


def test_a_slot_outside_the_schema_is_an_error():
    scores = summary([[{"a": "x"}]], [[{"a": "x", "invented": "y"}]], slots=["a", "b"])
    assert (scores["jga"], scores["sa"]) == (0, 50)


def test_an_undefined_metric_is_null():
    scores = summary([[{}, {}]], [[{}, {}]])
    assert (scores["jga"], scores["aga"], scores["gca"]) == (100, None, None)


@pytest.mark.parametrize(
    ("gold", "predicted", "jga", "jta"),
    [
        (["a|b", "b|a|c", "c"], ["b", "a", "c"], 100, 100),
        (["a|b", "c", "c"], ["b", "b", "b"], 100 / 3, 200 / 3),
        (["a|b", "b", "b"], ["a", "a", "b"], 200 / 3, 100 / 3),
        (["c", "a|b", "a|b"], ["b", "b", "b"], 200 / 3, 100 / 3),
    ],
)
def test_any_listed_spelling_is_right_and_is_no_change(gold, predicted, jga, jta):
    turns = tuple(Turn("", "", {"s": v.split("|")[0]}, {"s": tuple(v.split("|"))}) for v in gold)
    scores = score([Dialogue("d", turns)], [dialogue("d", *({"s": v} for v in predicted))], ["s"]).summary()
    assert (scores["jga"], scores["jta"]) == pytest.approx((jga, jta), abs=1e-3)


def right_on(numbers, count=400):
    gold, predicted = ([[{"s": "x" if side or n in numbers else "y"}] for n in range(count)] for side in (1, 0))
    return Bootstrap(scores_of(gold, predicted))


@pytest.mark.parametrize("count", [400, 30_000])
def test_the_interval_has_the_binomial_width(count):
    margin = 100 * 1.96 * math.sqrt(0.25 / count)
    assert right_on(range(count // 2), count).intervals()["jga"] == pytest.approx(
        [50 - margin, 50 + margin], abs=margin / 8
    )


def test_the_paired_test_tells_a_gain_from_a_tie():
    margin = 100 * 1.96 * math.sqrt(0.1 * 0.9 / 400)
    gain = right_on(range(240)).gain_over(right_on(range(200)))
    assert gain.pop("p") < 0.002
    assert gain == pytest.approx({"gain": 10, "low": 10 - margin, "high": 10 + margin}, abs=0.4)
    tie = right_on(range(204)).gain_over(right_on(range(200, 400)))
    assert tie["low"] < 0 < tie["gain"] < tie["high"]
    assert tie["p"] > 0.5
    assert right_on(range(9)).gain_over(right_on(range(9))) == {"gain": 0, "low": 0, "high": 0, "p": 1}
    assert right_on([0], 1).intervals()["jga"] == [None, None]


def test_zous_interval_holds_the_true_difference_95_times_in_100():
    rng, held = np.random.default_rng(0), 0
    truth = [[1, 0.6, 0.3], [0.6, 1, 0.7], [0.3, 0.7, 1]]
    for sample in rng.multivariate_normal(np.zeros(3), truth, (3000, 60)):
        values = {
            "tail_orientedness": sample[:, 0],
            "non_uniformity": sample[:, 0],
            "fga": sample[:, 1],
            "gca": sample[:, 2],
        }
        found = correlations(values, "fga", "gca")["non_uniformity"]
        held += found["low"] <= 0.3 <= found["high"]
    assert held / 3000 == pytest.approx(0.95, abs=0.012)


def test_the_widest_disagreement_comes_first():
    gold = [[{"a": "x"}] * 6, [{"a": "x"}] * 6, [dict.fromkeys("abcdefgh", "x")]]
    predicted = [gold[0], [{"a": "x"}] * 5 + [{"a": "y"}], [gold[2][0] | {"a": "y"}]]
    assert [found["id"] for found in score_states(gold, predicted)["disagreements"]] == ["2", "1"]
