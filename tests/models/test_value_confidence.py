"""The probability of a value, its calibration, and the model card that reports it."""

import json
import math
import random

import pytest

from assist_jax import Dialogue, Tracker, Turn, predict_states
from assist_jax.models.confidence import Calibration, calibrated_runners_up, logit
from assist_jax.models.model import Model, read_settings
from assist_jax.runs.validation import calibrate, calibration_errors


def tracked(*pairs):
    return Dialogue("d", tuple(Turn(state={"s": v} if v else {}, confidence={"s": p}) for v, p in pairs))


def test_doubt_stays_with_a_value_until_it_changes():
    turns = Calibration().annotate(tracked(("a", 0.6), ("a", 1), ("a", 0.5), ("b", 0.9), (None, 1), ("b", 0.7))).turns
    found = [turn.value_confidence.get("s") for turn in turns]
    assert found == pytest.approx([0.6, 0.6, 0.3 / 0.7, 0.9, None, 0.7], abs=1e-3)


def test_runners_up_share_the_chance_that_the_value_is_wrong():
    others = {"s": [("b", 0.3), (None, 0.05)], "unfilled": [("c", 0.4)]}
    found = calibrated_runners_up(others, {"s": 0.6, "sure": 1.0}, {"s": 0.92, "sure": 0.9})
    assert found == {"s": [("b", pytest.approx(0.06)), (None, pytest.approx(0.01))]}


def test_an_overconfident_tracker_is_calibrated_for_new_dialogues():
    rng = random.Random(0)

    def sample():
        firsts = [rng.uniform(0.5, 0.999) for _ in range(1500)]
        rights = [rng.random() < 1 / (1 + math.exp(1 - 0.5 * logit(p))) for p in firsts]
        gold = [tracked(*[("A" if right else "b", 1)] * 3) for right in rights]  # Scoring does not mind the case.
        return gold, [tracked(("a", p), ("a", 0.999), ("a", 0.999)) for p in firsts]

    calibration = calibrate(*sample(), ["s"])
    assert (calibration.bias + calibration.slot_biases["s"], calibration.when_set) == pytest.approx((-1, 0.5), abs=0.15)
    errors = calibration_errors(calibration, *sample())
    assert 0 < calibration.error < 5
    assert errors["value_confidence"] < 5
    assert errors["confidence"] == pytest.approx(100 * ((0.75 + 2) / 3 - calibration.usual), abs=4)
    assert calibrate([tracked(("a", 1))], [tracked((None, 1))], ["s"]) == Calibration()


def test_every_way_of_tracking_gives_the_same_value_confidence(finished, corpus):
    folder, dialogue = finished.folder / "primary", max(corpus["test"], key=lambda d: len(d.turns))
    tracker = Tracker.load(folder)
    turns, [written] = tracker.track([dialogue])[0].turns, predict_states(folder, [dialogue])
    assert any(abs(turn.confidence[s] - turn.value_confidence[s]) > 0.05 for turn in turns for s in turn.state)
    live, bare = tracker.start(), [Turn(turn.system, turn.user) for turn in turns]
    for count, turn in enumerate(turns, start=1):
        live = tracker.restore(live.to_json())
        live.update(turn.system, turn.user)
        readings = tracker.last_readings([bare[:count], [*turns[: count - 1], bare[count - 1]]])
        for found in (live, *readings, Turn(**written["turns"][count - 1])):
            assert found.value_confidence == pytest.approx(turn.value_confidence, abs=1e-3)

    older = {key: value for key, value in json.loads(live.to_json()).items() if key != "value_confidence"}
    usual = read_settings(folder)["calibration"]["usual"]
    assert tracker.restore(json.dumps(older)).value_confidence == dict.fromkeys(live.state, usual) != {}


def test_the_card_and_the_results_report_on_the_model(finished):
    settings, card = read_settings(finished.folder / "primary"), (finished.folder / "primary/MODEL_CARD.md").read_text()
    assert all(f"| {slot} | {len(own)} |" in card for slot, own in finished.schema.with_dontcare().values.items())
    assert "| the noisy set | trained on | 120 |" in card and "| chose the epoch | 15 |" in card
    assert f"| {max(settings['training']['validation_scores']):.2f} |" in card
    assert f"calibration error of {settings['calibration']['error']:.2f} points" in card
    assert json.loads((finished.folder / "results.json").read_text())["primary"]["calibration_error"][
        "value_confidence"
    ]


def test_our_card_is_replaced_and_an_edited_one_is_kept(run_copy):
    folder = run_copy / "primary"
    model, card = Model.load(folder), folder / "MODEL_CARD.md"
    record = {key: read_settings(folder)[key] for key in ("id", "encoder", "origin", "training")}
    model.save(folder, record, "new")
    assert card.read_text() == "new"
    card.write_text("mine")
    model.save(folder, record, "newer")
    assert card.read_text() == "mine"
