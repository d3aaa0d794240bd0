"""`--rounds`: relabelling the corpus again, with an auxiliary model that goes on from the primary one."""

import jax
import numpy as np
import pytest
from support import small_config, small_run

from assist_jax import UserError
from assist_jax.auditing.judges import audit_models
from assist_jax.config import RunConfig
from assist_jax.models.model import Model
from assist_jax.runs.dry_run import describe_plan
from assist_jax.runs.executor import run_assist, train_stage
from assist_jax.runs.initial_model import starting_model
from assist_jax.runs.plan import assist_plan, without_clean_set
from assist_jax.runs.stage import with_starts


def links(**flags):
    stages = with_starts(assist_plan(RunConfig.from_flat(**flags)))
    return [(s.name, s.start and s.start.name, s.teacher and s.teacher.name) for s in stages]


def test_each_round_goes_on_from_the_primary_model_of_the_one_before():
    assert links(rounds=3, aux_init="baseline", primary_init="aux", finish_epochs=1) == [
        ("baseline", None, None),
        ("aux_1", "baseline", None),
        ("primary_1", "aux_1", "aux_1"),
        ("aux_2", "primary_1", None),
        ("primary_2", "primary_1", "aux_2"),
        ("aux", "primary_2", None),
        ("primary_start", "primary_2", "aux"),
        ("primary", "primary_start", None),
    ]


def test_a_run_without_a_teacher_has_one_round():
    assert links(rounds=2, alpha=0.0) == links(alpha=0.0)
    assert links(rounds=2, pseudo_labels="theirs.jsonl") == links(pseudo_labels="theirs.jsonl")
    assert without_clean_set(RunConfig(rounds=2, primary_epochs=3), 1000).primary_epochs == 3


def test_the_fine_tuned_rival_gets_the_epochs_of_every_round():
    config = RunConfig(rounds=2, primary_epochs=3, aux_epochs=4, finetuned=True)
    assert [stage.epochs for stage in with_starts(assist_plan(config))][-2:] == [6, 8]


def test_one_round_can_have_an_encoder_of_its_own():
    def plan(stage_flags):
        config = RunConfig.from_flat(rounds=2, encoder="small", primary_epochs=3, stage_flags=stage_flags)
        stages = with_starts(assist_plan(config))
        return [(s.name, s.start and s.start.name, s.settings.encoder, s.epochs) for s in stages][1:]

    assert plan("primary:encoder=large,aux_2:encoder=large,aux_2:epochs=2,primary_2:epochs=1") == [
        ("primary_1", None, "large", 3),
        ("aux", "primary_1", "large", 2),
        ("primary", "primary_1", "large", 1),
    ]
    first, _, last = plan("primary_2:encoder=large")
    assert (first, last) == (("primary_1", None, "small", 3), ("primary", None, "large", 3))
    with pytest.raises(UserError, match="aux_2:encoder=NAME"):
        plan("primary:encoder=large")


def test_two_rounds_run_stage_by_stage_and_are_then_done(data, tmp_path):
    run = small_run(small_config(data, tmp_path, rounds=2, aux_epochs=1, primary_epochs=1))
    train_stage(run, run.stages["aux"])
    assert [stage["status"] for stage in describe_plan(run.plan, run)][-4:] == ["done", "done", "done", "to do"]
    first, begun = Model.load(tmp_path / "primary_1"), starting_model(run, run.stages["aux"])
    assert jax.tree.all(jax.tree.map(np.array_equal, first.params, begun.params))

    results = run_assist(run)
    assert results["primary"]["trained_with"]["rounds"] == 2
    assert {path.name for path in tmp_path.glob("*.jsonl")} == {"pseudo_labels_1.jsonl", "pseudo_labels.jsonl"}
    judges = [Model.load(tmp_path / name).params for name in ("primary", "aux", "aux_1")]
    assert jax.tree.all(jax.tree.map(np.array_equal, [model.params for model in audit_models(run)[0]], judges))
    (tmp_path / "pseudo_labels_1.jsonl").unlink()
    assert train_stage(run, run.stages["primary"]) == results["primary"]["training"]
    with pytest.raises(UserError, match=r"--rounds=2 \(now 1\)"):
        run_assist(run.variant(rounds=1))
