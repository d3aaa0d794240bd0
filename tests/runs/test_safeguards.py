"""What a run says, and under `--safeguards` does, when a teacher or a later stage does harm."""

import json

import jax
import numpy as np
import pytest
from support import dialogue, scores, small_config, small_run, train, training_data_of

from assist_jax.models.model import Model
from assist_jax.runs import training_data
from assist_jax.runs.evaluation import unlearned_slots
from assist_jax.runs.safeguards import better_stage, is_weak_teacher
from assist_jax.runs.tables import scores_table
from assist_jax.runs.validation import soft_jta
from assist_jax.trackers.interface import Reading


def emptied(dialogues):
    return [d.relabelled([{}] * len(d.turns)) for d in dialogues]


def test_a_teacher_is_weak_if_it_errs_more_than_the_noisy_labels(finished):
    clean, noisy, teacher = finished.dialogues("heldout"), finished.dialogues("train"), finished.stages["aux"]
    assert is_weak_teacher(finished, teacher, clean, emptied(clean), emptied(noisy))
    assert not is_weak_teacher(finished, teacher, clean, clean, emptied(noisy))


def test_a_teacher_that_has_learned_the_noisy_set_is_weak_if_it_errs_more_than_it_disagrees(finished):
    run = finished.variant(aux_init="baseline")
    clean, noisy, teacher = run.dialogues("heldout"), run.dialogues("train"), run.stages["aux"]

    def spoiled(dialogues, share):
        count = round(share * len(dialogues))
        return emptied(dialogues[:count]) + dialogues[count:]

    assert is_weak_teacher(run, teacher, clean, spoiled(clean, 0.4), spoiled(noisy, 0.1))
    assert not is_weak_teacher(run, teacher, clean, spoiled(clean, 0.4), spoiled(noisy, 1))


@pytest.mark.parametrize(("safeguards", "verdict", "alpha"), [(True, "left out", 0), (False, "mixed in", 0.4)])
def test_only_safeguards_leave_a_weak_teacher_out(safeguards, verdict, alpha, finished, monkeypatch):
    monkeypatch.setattr(training_data, "is_weak_teacher", lambda *_: True)
    material = training_data_of(finished.variant(safeguards=safeguards), "primary", Model.load(finished.folder / "aux"))
    targets = material.data.examples.per_turn["targets"]
    assert (material.weak_teacher, material.data.weights[1, 0]) == (verdict, pytest.approx(alpha))
    assert np.array_equal(targets[:, 0], targets[:, 1]) == safeguards


@pytest.mark.parametrize("safeguards", [True, False])
def test_only_safeguards_ship_an_earlier_stage_that_validated_better(safeguards, data, run_copy):
    run = small_run(small_config(data, run_copy, primary_learning_rate=0.0, overwrite=True, safeguards=safeguards))
    training, teacher = train(run, "primary"), json.loads((run_copy / "aux" / "settings.json").read_text())["training"]
    aux, primary = (Model.load(run_copy / name).params for name in ("aux", "primary"))
    assert training["lost_to"] == "aux"
    assert jax.tree.all(jax.tree.map(np.array_equal, aux, primary)) == safeguards
    assert (training["validation_scores"] == teacher["validation_scores"]) == safeguards
    printed = scores_table({"primary": scores(run, "primary", "test").report})
    assert ("so primary is that model" if safeguards else "the method lost") in printed
    assert ("Not learned" in printed) or safeguards


@pytest.mark.parametrize(("lead", "is_beaten"), [(-1, True), (0, False)])
def test_only_a_stage_with_a_higher_jga_is_a_rival_whatever_its_score(lead, is_beaten, finished):
    teacher = json.loads((finished.folder / "aux" / "settings.json").read_text())["training"]
    student = teacher | {
        "validation_scores": [-1.0],
        "best_epoch": 1,
        "validation_jga": teacher["validation_jga"] + lead,
    }
    assert bool(better_stage(finished, finished.stages["primary"], student)) == is_beaten


def test_a_slot_is_unlearned_if_under_half_of_its_values_are_right():
    gold = [dialogue("d", {"a": "x", "b": "x"}, {"a": "x", "b": "y"}, {"a": "x", "b": "y"})]
    predicted = [dialogue("d", {"a": "x", "b": "x"}, {"a": "x", "b": "x"}, {"c": "x"})]
    assert unlearned_slots(gold, predicted, ["a", "b", "c"]) == {"b": 33.3}


def test_soft_jta_is_the_mean_probability_of_the_true_state():
    gold = [dialogue("d", {"a": "x"}, {"a": "x"}, {})]
    rankings = [{"a": [("y", 0.6), ("X", 0.4)], "b": [(None, 0.5), ("x", 0.5)]}, {}, {}]
    assert soft_jta(gold, [[Reading({}, {}, own) for own in rankings]]) == pytest.approx(100 * (0.2 + 0 + 1) / 3)


def test_a_corrector_is_not_left_out_for_one_bad_dialogue(finished, monkeypatch):
    clean, noisy, teacher = finished.dialogues("heldout"), finished.dialogues("train"), finished.stages["aux"]
    monkeypatch.setattr("assist_jax.runs.safeguards.unchecked_labels", lambda _: {d.id: d for d in clean})
    assert not is_weak_teacher(finished, teacher, clean, emptied(clean[:1]) + list(clean[1:]), noisy)
    assert is_weak_teacher(finished, teacher, clean, emptied(clean), noisy)
