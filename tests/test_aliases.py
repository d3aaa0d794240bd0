"""Released names still do what they did. test_released.py checks that all of them exist."""

import jax.numpy as jnp
import numpy as np
import pytest
from assist_jax.inference.rollout import Predictor
from assist_jax.models.attention import self_attention
from assist_jax.models.aux_dst import AuxDst
from assist_jax.models.dropout import NO_DROPOUT
from assist_jax.models.interface import TrackerKind
from assist_jax.models.model import Model
from assist_jax.models.trackers import TRACKERS
from assist_jax.runs.lessons import plan_lesson
from assist_jax.runs.origins import stage_origin
from support import assert_close, labelled, random_model, small_config, small_run, states_of

from assist_jax import UserError
from assist_jax.batching.packing import Layout, gather, pack
from assist_jax.runs import pseudo_labels, stages
from assist_jax.runs.evaluation import evaluate
from assist_jax.storage import digest, read_json
from assist_jax.studies.config import StudyConfig
from assist_jax.studies.trials import Lab, Pupil


def test_a_renamed_argument_is_taken_under_either_name(tmp_path):
    for name in ("cure", "advice"):
        with pytest.raises(UserError, match="does not exist; try again"):
            read_json(tmp_path / "nope", "model", **{name: "try again"})
    q, ids = jnp.arange(8.0).reshape(1, 4, 1, 2), jnp.array([[0, 0, 1, 1]])
    old, new = (
        self_attention(q, q, q, dropout=NO_DROPOUT, dtype=q.dtype, **{n: ids}) for n in ("place", "segment_ids")
    )
    assert_close(old, new, 0)


def test_stages_are_still_named_by_strings(finished, data, run_copy):
    run = small_run(small_config(data, run_copy))
    assert stages.train(run, "aux")["best_epoch"] and stages.label(run) == pseudo_labels.read_record(run)
    assert len(stages.embed(run).slots) == 11
    assert evaluate(run, stage="aux", split="heldout").report["model_id"] == digest(stage_origin(run, "aux"))
    lesson = plan_lesson(run, "primary", Model.load(run.model_folder("aux")))
    assert lesson.data.weights.ravel().tolist() == pytest.approx([0.6, 0.4])
    assert len(pseudo_labels.load(run)) == len(run.dialogues("train")) and run.pseudo_path.exists()


def test_the_clones_of_a_run_name_the_same_models(finished):
    run = finished.variant(aux_init="baseline", aux_flags="history_turns=1", finish_epochs=2, aux_batch_size=4)
    assert (run.teacher().config.model.history_turns, run.config.stage_training("aux").batch_size) == (1, 4)
    assert (run.aux_start().place("baseline"), run.before_finish().place("primary")) == ("aux_start", "primary_start")
    assert digest(stage_origin(run.aux_start(), "baseline")) == stage_origin(run, "aux")["baseline_id"]
    assert stage_origin(run.before_finish(), "primary") == stage_origin(finished, "primary")
    assert run.config.finishes and finished.aux_start() is finished
    lab = Lab(finished, StudyConfig("main"))
    pupil = Pupil(lab.run.variant(aux_epochs=9), lab.teachers()[0])
    assert (pupil.pseudo_path, pupil.model_folder("primary")) == (finished.pseudo_path, finished.folder / "primary")


def test_a_tracker_that_was_written_against_the_released_interface_trains_and_tracks(corpus, finished, monkeypatch):
    class Inputs:
        def __init__(self, *arguments):
            ours = TRACKERS["aux_dst"].inputs(*arguments)
            vars(self).update(
                {n: getattr(ours, n) for n in ("key", "constants", "tokenize", "examples", "targets", "decode")}
            )

    class Network(AuxDst):
        def predict(self, batch, constants):
            assert "place" in batch
            return super().predict({name: batch[name] for name in batch if name != "segment_ids"}, constants)

    monkeypatch.setitem(TRACKERS, "older", TrackerKind(Inputs, Network, decays_head=False))
    dialogues = corpus["test"][:3]
    models = [random_model(dialogues, kind) for kind in ("older", "aux_dst")]
    theirs, ours = (states_of(Predictor(model, finished.devices).rollout(dialogues)) for model in models)
    assert theirs == ours
    examples, layout = labelled(models[0], dialogues).examples, Layout(8, 256, 8)
    assert np.unique(gather(examples, pack(examples.lengths, layout), layout)["place"])[0] == -1
