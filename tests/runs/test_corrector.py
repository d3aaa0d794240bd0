"""The read-once tracker in a run: the corrector, copied labels, Muon, alphas, and a pipeline with no clean set."""

import json
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
from read_once_support import confidences, training_shares
from support import (
    assert_close,
    invoke,
    labelled,
    random_model,
    small_config,
    small_flags,
    small_run,
    training_data_of,
    write_prepared,
)

from assist_jax import UserError
from assist_jax.config import RunConfig, TrainingConfig
from assist_jax.corpus import demo, jsonl
from assist_jax.dialogue import Dialogue
from assist_jax.models.model import Model
from assist_jax.runs.corrector_labels import shown
from assist_jax.runs.executor import run_assist
from assist_jax.runs.plan import assist_plan
from assist_jax.runs.provenance import stage_provenance
from assist_jax.runs.pseudo_labels import PseudoLabels
from assist_jax.runs.stage import with_starts
from assist_jax.runs.tables import scores_table
from assist_jax.runs.training_data import check_training_data
from assist_jax.runtime.devices import Devices
from assist_jax.scoring.scores import score
from assist_jax.trackers.interface import tokenize
from assist_jax.trackers.read_once.inputs import ID, LABEL_SPAN, SAID
from assist_jax.trackers.read_once.value_ids import EMPTY, value_id
from assist_jax.training.meta import Meta
from assist_jax.training.trainer import Trainer

ONCE = {"primary_model": "read_once", "aux_model": "corrector", "aux_init": "baseline", "primary_init": "aux"}
TRUTH = demo.generate({"train": 100, "dev": 80, "test": 20}, noisy=False)


def swapped_areas(dialogue):
    other = {"north": "south", "south": "north"}
    turns = (
        replace(t, state={slot: other.get(value, value) for slot, value in t.state.items()}) for t in dialogue.turns
    )
    return Dialogue(dialogue.id, tuple(turns))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A whole run with a corrector, Muon and an automatic alpha, whose noisy labels have north and south swapped."""
    folder = tmp_path_factory.mktemp("corrector")
    noisy = {"train": list(map(swapped_areas, TRUTH["train"])), "noisy_dev": list(map(swapped_areas, TRUTH["dev"]))}
    write_prepared(folder / "data", TRUTH | noisy)
    flags = {"baseline_epochs": 1, "aux_epochs": 4, "primary_epochs": 1, "finetuned": True, "alpha": "auto"}
    flags |= {f"{stage}_learning_rate": 0.005 for stage in ("baseline", "aux", "primary", "finish")}
    flags |= {"optimiser": "muon", "head_rate_scale": 3.0}
    return small_run(small_config(folder / "data", folder / "run", **ONCE, **flags, batch_size=32, max_length=32))


@pytest.fixture(scope="module")
def results(run):
    return run_assist(run)


@pytest.fixture(scope="module")
def corrector(run, results):
    return Model.load(run.folder / "aux")


def test_a_corrector_sees_labels_only_when_they_are_shown_and_then_four_views_of_them(corpus):
    dialogue = max(corpus["dev"], key=lambda d: len(d.turns))
    model = random_model([dialogue], "corrector")
    tokens, slot = tokenize(model.inputs, [dialogue]), next(iter(dialogue.states[-1]))
    assert "shown" not in model.inputs.examples(tokens).per_turn
    labels = model.inputs.examples(model.inputs.show_labels(tokens, [dialogue])).per_turn["shown"]
    own = [value_id(state[slot]) if slot in state else EMPTY for state in dialogue.states]
    views = [own, [EMPTY, *own[:-1]], [*own[1:], own[-1]], [own[-1]] * len(own)]
    assert labels[:, model.schema.slots.index(slot)].T.tolist() == views


def test_a_corrector_relabels_better_than_it_tracks(run, corrector):
    labels = PseudoLabels(run, run.stages["aux"]).load(takes_any=True)
    tracked = corrector.predictor(run.devices).rollout(run.dialogues("train"))
    corrected, plain = (score(TRUTH["train"], own, run.schema.slots).summary()["jga"] for own in (labels, tracked))
    assert corrected > plain + 20


def test_a_corrector_keeps_a_label_that_nobody_said_and_trains_as_it_rolls_out(run, corrector):
    noisy = [d.relabelled(state | {"hotel-name": "The Unsaid"} for state in d.states) for d in TRUTH["test"]]
    tokens = shown(corrector, noisy, tokenize(corrector.inputs, noisy))
    corrected = corrector.predictor(run.devices).rollout(noisy, tokens)
    assert np.mean([d.states[-1].get("hotel-name") == "The Unsaid" for d in corrected]) > 0.5
    assert_close(training_shares(corrector, corrected, tokens), confidences(corrected), 0.03)


def test_an_automatic_alpha_is_found_for_each_slot(run, results):
    alphas = results["primary"]["training"]["alphas"]
    assert tuple(alphas) == run.schema.slots and all(0 <= alpha <= 1 for alpha in alphas.values())
    assert {slot for slot, alpha in alphas.items() if alpha > 0.5} == {"hotel-area", "restaurant-area"}


def test_a_meta_alpha_moves_towards_the_right_labels(corrector):
    """It has first turns only. Later on, empty labels teach a slot to keep its value, which the true ones need too."""
    model = replace(corrector, architecture=replace(corrector.architecture, kind="read_once"))
    truth = [Dialogue(d.id, d.turns[:1]) for d in TRUTH["dev"]]
    data, config = labelled(model, [d.relabelled({} for _ in d.turns) for d in truth], truth), TrainingConfig(32)
    meta = Meta("meta_s1", labelled(model, truth).examples, 32, 0.1)
    trainer = Trainer(model, data, config, 4, 1e-3, Devices(jax.devices()[:1]), meta)
    trainer.start()
    assert np.isfinite([trainer.step(trainer.batch(number)[0]) for number in range(4)]).all()
    noisy, pseudo = np.asarray(trainer.state.weight_sums).mean(1)
    assert pseudo > noisy, "labels that are all empty deserve less weight than the true ones"


def test_a_pseudo_label_that_was_copied_is_trained_on_as_it_is(run, corrector, tmp_path):
    other = small_run(run.config.changed(run_dir=str(shutil.copytree(run.folder, tmp_path / "run")), alpha=0.5))
    first, *rest = other.dialogues("train")
    words = " ".join(first.turns[0].user.split()[:3])
    jsonl.write(
        other.labels_path(other.stages["aux"]), [first.relabelled({"hotel-name": words} for _ in first.turns), *rest]
    )
    examples = training_data_of(other, "primary", Model.load(run.folder / "primary")).data.examples
    assert examples.per_turn["targets"][0, 1, run.schema.slots.index("hotel-name")] == value_id(words)
    assert examples.mentions[examples.mentions[:, ID] == value_id(words), SAID].tolist() == [LABEL_SPAN]


def test_the_table_has_the_fine_tuned_rival(results):
    results = json.loads(json.dumps(results))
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


def test_a_corrector_is_out_of_date_once_the_unchecked_labels_change(run, tmp_path):
    config = run.config.changed(data=str(shutil.copytree(run.data.folder, tmp_path / "data")))
    before = stage_provenance(small_run(config), run.stages["aux"])
    jsonl.write(tmp_path / "data" / "noisy_dev.jsonl", TRUTH["dev"])
    assert stage_provenance(small_run(config), run.stages["aux"]) != before


def test_the_fine_tuned_baseline_gets_all_the_pipelines_epochs_and_the_primary_models_encoder():
    epochs = {"baseline_epochs": 2, "primary_epochs": 3, "aux_epochs": 4, "finish_epochs": 1}
    config = RunConfig.from_flat(**ONCE, **epochs, finetuned=True, stage_flags="primary:encoder=large")
    start, tuned = list(with_starts(assist_plan(config)))[-2:]
    found = [(stage.splits, stage.epochs, stage.tracker, stage.settings.encoder) for stage in (start, tuned)]
    assert found == [(("train",), 5, "read_once", "large"), (("clean",), 5, "read_once", "large")]
    assert tuned.start is start and not (start.mixes_labels or tuned.mixes_labels)


def test_labels_from_outside_replace_the_auxiliary_model_however_they_are_cased(run, corrector, tmp_path):
    shouted = {
        d.id.upper(): [{"state": {k.upper(): v.upper() for k, v in s.items()}} for s in d.states]
        for d in TRUTH["train"]
    }
    (tmp_path / "theirs.json").write_text(json.dumps(shouted))
    flags = {
        "pseudo_labels": str(tmp_path / "theirs.json"),
        "alpha": 0.5,
        "finetuned": False,
        "primary_init": "encoder",
    }
    run = small_run(run.config.changed(run_dir=str(tmp_path), **flags))
    assert [stage.name for stage in with_starts(run.plan)] == ["primary"]
    examples = training_data_of(run, "primary", corrector).data.examples
    targets = examples.per_turn["targets"][examples.per_turn["is_last"]]
    for kind, dialogues in enumerate((run.dialogues("train"), TRUTH["train"])):
        assert np.array_equal(targets[:, kind], corrector.inputs.ids([s for d in dialogues for s in d.states]))
    for flags, words in (({"alpha": "auto"}, "give a number"), ({"pseudo_labels": "absent.json"}, "is not a file")):
        with pytest.raises(UserError, match=words):
            check_training_data(other := run.variant(**flags), other.stages["primary"])


def test_with_no_clean_set_the_pipeline_trains_on_the_noisy_labels_and_holds_some_out(corpus, tmp_path):
    write_prepared(tmp_path / "data", {"train": corpus["train"]})
    flags = ["--aux_init=baseline", "--primary_init=aux", "--primary_epochs=1", "--finish_epochs=2", "--json"]
    done = invoke("pipeline", *small_flags(tmp_path / "data", tmp_path / "run", baseline_epochs=1), *flags)
    assert done.returncode == 0 and "no clean set" in done.stderr, done.stderr
    results = json.loads(done.stdout)
    primary = results["primary"]
    assert "aux" not in results and (primary["alpha"], primary["split"], primary["dialogues"]) == (0, "heldout", 12)
    assert len(primary["training"]["validation_scores"]) == 2
    run = small_run(small_config(tmp_path / "data", tmp_path / "run", **ONCE))
    assert not {d.id for d in run.dialogues("train")} & {d.id for d in run.dialogues("heldout")}


def test_a_corrector_cannot_be_the_primary_model(data, tmp_path):
    with pytest.raises(UserError, match="only makes labels"):
        small_run(small_config(data, tmp_path, aux_model="read_once", primary_model="corrector"))
