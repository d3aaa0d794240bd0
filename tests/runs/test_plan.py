"""Settings become a plan, `--stage_flags` reach one stage, and a dry run says what is done."""

import json
import shutil
from dataclasses import make_dataclass, replace

import pytest
from support import invoke, provenance, small_config, small_flags, small_run, train

from assist_jax import UserError
from assist_jax.config import ModelConfig, RunConfig
from assist_jax.encoders.bert import BertShape
from assist_jax.runs import executor
from assist_jax.runs.plan import assist_plan, assist_stages
from assist_jax.runs.provenance import outdated
from assist_jax.runs.run_folder import as_begun
from assist_jax.runs.stage import with_starts
from assist_jax.storage import digest


def stages(**flags):
    return {stage.name: stage for stage in with_starts(assist_plan(RunConfig.from_flat(**flags)))}


def test_assist_is_two_stages_and_its_options_add_more():
    aux, primary = assist_plan(RunConfig())
    assert (aux.splits, aux.writes_labels, primary.splits, primary.teacher) == (("clean",), True, ("train",), aux)
    assert list(stages(aux_init="baseline")) == ["baseline", "aux", "primary"]
    longest = stages(aux_init="baseline", aux_model="star", baseline=True, finish_epochs=1)
    assert list(longest) == ["baseline", "aux_start", "aux", "primary_start", "primary"]
    assert (longest["aux_start"].tracker, longest["primary"].teachers) == ("star", [longest["aux"]])
    assert stages(alpha=0.0, finish_epochs=1)["primary"].teachers == []


@pytest.mark.parametrize(
    ("older", "stage_flags"),
    [
        ({"aux_batch_size": 4, "aux_head_rate_scale": 2.0}, "aux:batch_size=4,aux:head_rate_scale=2"),
        ({"aux_epochs": 2, "primary_learning_rate": 0.1}, "aux:epochs=2, primary:learning_rate=0.1"),
        ({"aux_flags": "history_turns=1,dropout=0"}, "aux:history_turns=1,aux:dropout=0"),
        ({"finish_epochs": 2, "finish_learning_rate": 0.1}, "finish:epochs=2,finish:learning_rate=0.1"),
        ({"baseline_epochs": 3, "aux_init": "baseline"}, "baseline:epochs=3,aux:aux_init=baseline"),
    ],
)
def test_the_older_flags_for_one_stage_are_stage_flags(older, stage_flags):
    first, second = (
        {name: s.flags for name, s in stages(**flags).items()} for flags in (older, {"stage_flags": stage_flags})
    )
    assert first == second != {name: stage.flags for name, stage in stages().items()}


def test_a_stages_flag_beats_a_trackers_and_reaches_no_other_stage():
    found = stages(baseline=True, aux_model="star", stage_flags="primary:batch_size=2,aux_dst:batch_size=4")
    assert {name: s.settings.training.batch_size for name, s in found.items()} == {
        "baseline": 4,
        "aux": 8,
        "primary": 2,
    }


def test_a_stage_starts_from_a_model_of_its_own_architecture():
    found = stages(aux_init="baseline", encoder_revision="abc", stage_flags="aux:encoder=other,aux:history_turns=1")
    start = found["aux_start"].settings
    assert (start.encoder, start.encoder_revision, start.model.history_turns) == ("other", "", 1)
    assert found["primary"].settings.encoder_revision == "abc"
    with pytest.raises(UserError, match="finish another encoder"):
        stages(finish_epochs=1, stage_flags="finish:history_turns=1")


def test_a_flag_for_the_finish_outdates_it_and_not_its_start():
    plain, own = stages(finish_epochs=1), stages(finish_epochs=1, stage_flags="finish:batch_size=2")
    assert plain["primary_start"].flags == own["primary_start"].flags
    assert own["primary"].settings.training.batch_size == 2
    assert outdated(dict(plain["primary"].flags), dict(own["primary"].flags)) == ["--finish:batch_size=None (now 2)"]
    assert outdated(dict(own["primary"].flags), dict(plain["primary"].flags)) == ["--finish:batch_size=2 (now None)"]


def test_without_an_auxiliary_model_the_primary_one_can_still_finish_on_the_clean_set():
    found = stages(aux_model="none", alpha=0.0, finish_epochs=2)
    assert {name: stage.splits for name, stage in found.items()} == {"primary_start": ("train",), "primary": ("clean",)}
    assert list(stages(alpha=0.0, finish_epochs=2)) == ["aux", "primary"]


def test_a_new_setting_at_its_default_changes_no_id(monkeypatch):
    before, read_by = assist_stages(RunConfig(primary_model="star"))["primary"].flags, ModelConfig.read_by
    monkeypatch.setattr(ModelConfig, "read_by", lambda *arguments: read_by(*arguments) | {"open_values": False})
    assert assist_stages(RunConfig(primary_model="star"))["primary"].flags == before


def test_a_new_field_of_the_encoders_shape_at_its_default_changes_no_id():
    wider, sizes = make_dataclass("Wider", [("rotary", bool, False)], bases=(BertShape,), frozen=True), (9, 8, 1, 2, 32)
    assert BertShape(*sizes).described() == wider(*sizes).described() != wider(*sizes, rotary=True).described()


def test_the_executor_runs_a_plan_that_is_not_assist(data, run_copy):
    run = small_run(small_config(data, run_copy))
    primary, aux = run.stages["primary"], run.stages["aux"]
    tuned = replace(aux, name="tuned", start=primary, epochs=1, writes_labels=False)
    executor.execute(run, [tuned])
    settings = json.loads((run_copy / "tuned" / "settings.json").read_text())
    assert settings["origin"]["primary_id"] == digest(provenance(run, "primary"))
    assert len(settings["training"]["validation_scores"]) == 1


def test_a_dry_run_says_what_is_done_and_writes_nothing(data, run_copy, tmp_path):
    def statuses(*flags):
        done = invoke("pipeline", *small_flags(data, run_copy), "--dry_run", "--json", *flags)
        return {s["stage"]: (s["status"], s["labels"]) for s in json.loads(done.stdout)["plan"]}

    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert statuses("--baseline") == {"baseline": ("to do", None), "aux": ("done", "done"), "primary": ("done", None)}
    assert statuses("--alpha=0.9")["primary"][0] == "out of date: made with --alpha=0.4 (now 0.9)"
    assert statuses("--aux_epochs=9")["primary"][0] == "waits for new pseudo labels"
    fresh = invoke("pipeline", "--recipe=cpu_long", "--input=corpus.zip", "--dry_run", cwd=tmp_path).stdout.splitlines()
    assert [line.split()[0] for line in fresh] == ["stage", "aux_start", "aux", "label", "primary_start", "primary"]
    assert all(line.endswith("to do") for line in fresh[1:]) and "aux's labels (alpha=0.5)" in fresh[4]
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_run_goes_on_without_a_flag_that_its_recipe_gained(finished, data, run_copy, caplog):
    def begun(**flags):
        config = small_config(data, run_copy, multiwoz_text=True, added_flags="multiwoz_text", **flags)
        return as_begun(small_run(config))

    assert train(begun(), "aux") == json.loads((run_copy / "aux" / "settings.json").read_text())["training"]
    assert "begun without --multiwoz_text" in caplog.text
    assert begun(overwrite=True).config.model.multiwoz_text
    for name in ("aux", "primary"):
        shutil.rmtree(run_copy / name)
    assert begun().config.model.multiwoz_text
    (run_copy / "checkpoints" / f"aux-{digest(provenance(finished, 'aux'))}").mkdir(parents=True)
    assert not begun().config.model.multiwoz_text
