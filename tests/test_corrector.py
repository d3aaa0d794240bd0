"""The corrector, the fine-tuned baseline, labels from outside, and a pipeline that has no clean set."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import (
    invoke,
    random_model,
    small_config,
    small_flags,
    small_run,
    states_of,
    training_data_of,
    write_prepared,
)

from assist_jax import UserError
from assist_jax.config import RunConfig
from assist_jax.corpus import demo, jsonl
from assist_jax.corpus.dialogue import Dialogue
from assist_jax.metrics.scores import score
from assist_jax.reports.run_tables import scores_table
from assist_jax.runs.assist import run_assist
from assist_jax.runs.plan import assist_plan, with_starts
from assist_jax.runs.provenance import stage_provenance
from assist_jax.runs.pseudo_labels import PseudoLabels
from assist_jax.runs.training_data import check_training_data
from assist_jax.trackers.interface import tokenize
from assist_jax.trackers.model import Model

ONCE = {"primary_model": "read_once", "aux_model": "corrector", "aux_init": "baseline", "primary_init": "aux"}


def swapped_areas(dialogue):
    other = {"north": "south", "south": "north"}
    turns = (
        replace(t, state={slot: other.get(value, value) for slot, value in t.state.items()}) for t in dialogue.turns
    )
    return Dialogue(dialogue.id, tuple(turns))


def test_a_corrector_sees_labels_only_when_they_are_shown_and_then_four_views_of_them(corpus):
    dialogue = max(corpus["dev"], key=lambda d: len(d.turns))
    model = random_model([dialogue], "corrector")
    tokens, slot = tokenize(model.inputs, [dialogue]), next(iter(dialogue.states[-1]))
    assert (model.inputs.examples(tokens).per_turn["labels"] < -1).all()
    labels = model.inputs.examples(model.inputs.show_labels(tokens, [dialogue])).per_turn["labels"]
    own = [model.schema.index[slot, state[slot]][1] if slot in state else 0 for state in dialogue.states]
    views = [own, [0, *own[:-1]], [*own[1:], own[-1]], [own[-1]] * len(own)]
    assert labels[:, model.schema.slots.index(slot)].T.tolist() == views


def test_a_corrector_relabels_better_than_it_tracks_and_the_table_has_the_fine_tuned_rival(tmp_path):
    truth = demo.generate({"train": 100, "dev": 80, "test": 20}, noisy=False)
    noisy = {"train": list(map(swapped_areas, truth["train"])), "noisy_dev": list(map(swapped_areas, truth["dev"]))}
    write_prepared(tmp_path / "data", truth | noisy)
    flags = ONCE | {"primary_epochs": 1, "aux_epochs": 2, "batch_size": 32, "finetuned": True}
    run = small_run(small_config(tmp_path / "data", tmp_path / "run", **flags))
    results = run_assist(run)
    labels = PseudoLabels(run, run.stages["aux"]).load()
    tracked = Model.load(run.folder / "aux").predictor(run.devices).rollout(run.dialogues("train"))
    corrected, plain = (score(truth["train"], own, run.schema.slots).summary()["jga"] for own in (labels, tracked))
    assert corrected > plain + 20
    assert set(Model.load(run.folder / "aux").params) - set(Model.load(run.folder / "primary").params) == {
        "label_signs",
        "label_gates",
    }
    assert results["gain_over_finetuned"]["gain"] == pytest.approx(
        results["primary"]["jga"] - results["finetuned"]["jga"], abs=0.02
    )
    seconds = sum(results[stage]["training"]["seconds"] for stage in ("baseline", "aux", "primary"))
    assert results["primary"]["seconds_in_all"] == pytest.approx(seconds, abs=0.1)
    assert "primary - noisy, then clean" in scores_table(results)
    alone = {key: value for key, value in results.items() if "finetuned" not in key}
    assert "then clean" not in scores_table(alone), "a corrector that is shown nothing is no fair rival"
    alone["aux"]["trained_with"]["aux_model"] = "read_once"
    assert "primary - auxiliary (noisy, then clean)" in scores_table(alone)
    before = stage_provenance(run, run.stages["aux"])
    jsonl.write(tmp_path / "data" / "noisy_dev.jsonl", truth["dev"])
    assert stage_provenance(small_run(run.config), run.stages["aux"]) != before


def test_the_fine_tuned_baseline_gets_all_the_pipelines_epochs_and_the_primary_models_encoder():
    epochs = {"baseline_epochs": 2, "primary_epochs": 3, "aux_epochs": 4, "finish_epochs": 1}
    config = RunConfig.from_flat(**ONCE, **epochs, finetuned=True, stage_flags="primary:encoder=large")
    start, tuned = list(with_starts(assist_plan(config)))[-2:]
    found = [(stage.splits, stage.epochs, stage.tracker, stage.settings.encoder) for stage in (start, tuned)]
    assert found == [(("train",), 5, "read_once", "large"), (("clean",), 5, "read_once", "large")]
    assert tuned.start is start and not (start.mixes_labels or tuned.mixes_labels)


def test_labels_from_outside_replace_the_auxiliary_model_however_they_are_cased(data, corpus, finished, tmp_path):
    theirs = list(map(swapped_areas, corpus["train"]))
    shouted = {
        d.id.upper(): [{"state": {k.upper(): v.upper() for k, v in s.items()}} for s in d.states] for d in theirs
    }
    (tmp_path / "theirs.json").write_text(json.dumps(shouted))
    run = small_run(small_config(data, tmp_path / "run", pseudo_labels=str(tmp_path / "theirs.json")))
    assert [stage.name for stage in with_starts(run.plan)] == ["primary"]
    model = Model.load(finished.folder / "primary")
    targets = training_data_of(run, "primary", model).data.examples.per_turn["targets"]
    for kind, dialogues in enumerate((corpus["train"], theirs)):
        states = [state for turns in states_of(dialogues) for state in turns]
        numbers = [
            [run.schema.index[s, state[s]][1] if s in state else 0 for s in run.schema.slots] for state in states
        ]
        assert np.array_equal(targets[:, kind], numbers)
    for flags, words in (({"alpha": "auto"}, "give a number"), ({"pseudo_labels": "absent.json"}, "is not a file")):
        with pytest.raises(UserError, match=words):
            check_training_data(other := run.variant(**flags), other.stages["primary"])


def test_with_no_clean_set_the_pipeline_trains_on_the_noisy_labels_and_holds_some_out(corpus, tmp_path):
    write_prepared(tmp_path / "data", {"train": corpus["train"]})
    flags = ["--aux_init=baseline", "--primary_init=aux", "--primary_epochs=1", "--finish_epochs=2", "--json"]
    done = invoke("pipeline", *small_flags(tmp_path / "data", tmp_path / "run"), *flags)
    assert done.returncode == 0 and "no clean set" in done.stderr, done.stderr
    results = json.loads(done.stdout)
    primary = results["primary"]
    assert "aux" not in results and (primary["alpha"], primary["split"], primary["dialogues"]) == (0, "heldout", 12)
    assert len(primary["training"]["validation_scores"]) == 2
    run = small_run(small_config(tmp_path / "data", tmp_path / "run"))
    assert not {d.id for d in run.dialogues("train")} & {d.id for d in run.dialogues("heldout")}


def test_a_corrector_cannot_be_the_primary_model(data, tmp_path):
    with pytest.raises(UserError, match="only makes labels"):
        small_run(small_config(data, tmp_path, primary_model="corrector"))
