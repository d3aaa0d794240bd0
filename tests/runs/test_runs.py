"""What a run folder reuses, rebuilds and refuses."""

import json
import logging

import pytest
from support import (
    assert_close,
    embed,
    label,
    labelled,
    provenance,
    scores,
    small_config,
    small_run,
    states_of,
    train,
    training_data_of,
    write_prepared,
)

from assist_jax import UserError
from assist_jax.corpus import jsonl
from assist_jax.corpus.readers import read_file
from assist_jax.dialogue import Dialogue, Turn, count_turns
from assist_jax.models.model import Model
from assist_jax.runs import executor, initial_model, pseudo_labels, results
from assist_jax.runs.executor import run_assist
from assist_jax.runs.run_folder import open_run
from assist_jax.trackers.interface import Predictor
from assist_jax.trackers.read_once.turns import TurnReader


@pytest.fixture
def reopen(data, run_copy, caplog):
    caplog.set_level(logging.INFO, "assist_jax")
    return lambda data=data, **changes: small_run(small_config(data, run_copy, **changes))


def weights(run, stage):
    return Model.load(run.folder / stage).params


def test_results_hold_scores_settings_versions_and_the_data(finished, corpus):
    stored = json.loads((finished.folder / "results.json").read_text())
    assert stored["primary"]["turns"] == stored["aux"]["turns"] == count_turns(corpus["test"])
    assert stored["settings"] == finished.config.flat()
    assert stored["data"]["splits"]["train"] == finished.data.fingerprint("train")
    assert stored["versions"].keys() >= {"assist-jax", "jax", "flax"}
    assert stored["primary"]["training"]["validation"] == "heldout"
    events = b"".join(file.read_bytes() for file in (finished.folder / "logs" / "primary").iterdir())
    assert b"train/loss" in events
    assert b"validation/jga" in events


def test_a_repeated_pipeline_computes_nothing(finished, reopen, monkeypatch):
    for owner, name in ((executor, "fit"), (initial_model, "build_cache"), (Predictor, "track")):
        monkeypatch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"{name} ran again"))
    again, stored = run_assist(reopen(log_steps=7)), results.read(finished)
    assert (again["aux"], again["primary"]) == (stored["aux"], stored["primary"])


def test_scrambled_test_labels_change_no_weight_or_prediction(finished, corpus, tmp_path, monkeypatch):
    state = {"hotel-area": "never seen", "new-slot": "x"}
    test = [Dialogue(d.id, tuple(Turn(t.system, t.user, state) for t in d.turns)) for d in corpus["test"]]
    write_prepared(tmp_path / "data", corpus | {"test": test})
    tokenised, read = [], TurnReader.read
    monkeypatch.setattr(TurnReader, "read", lambda self, own, *rest: tokenised.extend(own) or read(self, own, *rest))
    run = small_run(small_config(tmp_path / "data", tmp_path / "run"))
    report = run_assist(run)["primary"]
    assert (report["jga"], report["unreachable_share"]) == (0, 100)
    assert_close(weights(run, "primary"), weights(finished, "primary"), 0)
    ours, theirs = (read_file(r.folder / "predictions" / "primary_test.jsonl") for r in (run, finished))
    assert states_of(ours) == states_of(theirs)
    # The checked dialogues are also read to count the candidates, to size the step and to judge the teacher.
    once, checked = sum(map(count_turns, corpus.values())), count_turns(corpus["dev"])
    assert once <= len(tokenised) <= once + 2 * checked, "the other turns are tokenised once in a whole run"


def test_evaluating_again_gives_the_same_scores(finished, reopen):
    run = reopen(batch_size=3)
    report, stored = scores(run, "primary", "test").report, results.read(finished)["primary"]
    assert report | {"rollout_seconds": 0} == stored | {"rollout_seconds": 0}
    assert scores(run, "primary", "heldout").report["jga"] == max(stored["training"]["validation_scores"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": 0.9}, r"primary was made with --alpha=0.4 \(now 0.9\).*--overwrite"),
        ({"seed": 1}, "aux was made with --seed=0"),
        ({"encoder": "scratch:L-1_H-16_A-2"}, "another encoder"),
        ({"history_turns": 2}, "--history_turns=0"),
    ],
)
def test_other_settings_are_refused(reopen, change, message):
    with pytest.raises(UserError, match=message):
        run_assist(reopen(**change))


def test_other_data_is_refused_by_every_stage(reopen, corpus, tmp_path):
    write_prepared(tmp_path / "other", corpus | {"train": corpus["train"][1:]})
    run = reopen(tmp_path / "other")
    for stage in (
        run_assist,
        label,
        lambda r: train(r, "primary"),
        lambda r: scores(r, "aux", "test"),
    ):
        with pytest.raises(UserError, match=r"other (training )?data"):
            stage(run)


def test_a_new_auxiliary_model_outdates_what_came_from_the_old(finished, reopen):
    run = reopen(aux_epochs=1, overwrite=True)
    train(run, "aux")
    with pytest.raises(UserError, match="earlier auxiliary model"):
        train(run, "primary")
    label(run)
    with pytest.raises(UserError, match="other pseudo labels"):
        train(reopen(), "primary")
    assert run_assist(run)["primary"]["model_id"] != results.read(finished)["primary"]["model_id"]


def test_a_model_used_under_other_flags_says_so(reopen, caplog):
    scores(reopen(), "aux", "heldout")
    assert "as it was trained" not in caplog.text
    scores(reopen(encoder="other", history_turns=3), "aux", "heldout")
    assert "as it was trained, with --history_turns=0 (now 3), --encoder=scratch" in caplog.text


def test_the_cache_is_rebuilt_only_when_it_must_be(reopen, corpus, tmp_path, caplog):
    first = embed(reopen())
    assert "embed" not in caplog.text
    (tmp_path / "schema.json").write_text('{"hotel-area": ["east", "north east"]}')
    write_prepared(tmp_path / "wider", corpus, schema_file=str(tmp_path / "schema.json"))
    assert len(embed(reopen(tmp_path / "wider")).values) == len(first.values) + 1
    assert embed(reopen(encoder="scratch:L-1_H-16_A-2")).values.shape[1] == 16
    reopen().cache_path.write_bytes(b"broken")
    assert_close(embed(reopen()).values, first.values, 0)


def test_the_baseline_is_alpha_zero_and_needs_no_pseudo_labels(finished, data, tmp_path, reopen):
    alone = small_run(small_config(data, tmp_path / "alone", alpha=0.0))
    train(alone, "primary")
    both = run_assist(reopen(baseline=True))
    assert_close(weights(reopen(), "baseline"), weights(alone, "primary"), 0)
    assert (weights(finished, "primary")["project"]["kernel"] != weights(alone, "primary")["project"]["kernel"]).any()
    assert both["assist_gain"]["gain"] == pytest.approx(both["primary"]["jga"] - both["baseline"]["jga"], abs=1e-3)


def test_the_auxiliary_model_can_start_from_the_baseline(data, tmp_path):
    run = small_run(small_config(data, tmp_path, aux_init="baseline", aux_epochs=1, aux_learning_rate=0.0))
    train(run, "aux")
    assert_close(weights(run, "aux"), weights(run, "baseline"), 0)


def test_any_metric_can_choose_the_epoch(data, tmp_path):
    run = small_run(small_config(data, tmp_path, select_metric="fga", fga_lambda=2.0))
    best = max(train(run, "aux")["validation_scores"])
    report = scores(run, "aux", "heldout").report
    assert best == report["fga"] > report["jga"]


def test_without_a_fold_epochs_are_chosen_as_in_the_paper(corpus, tmp_path, caplog):
    write_prepared(tmp_path / "data", {"train": corpus["train"][:10], "dev": corpus["dev"][:1]})
    outcome = run_assist(small_run(small_config(tmp_path / "data", tmp_path / "run", heldout_share=0.0)))
    assert [outcome[stage]["training"]["validation"] for stage in ("aux", "primary")] == ["train", "dev"]
    assert outcome["primary"]["split"] == "dev"
    assert "no test split" in caplog.text


def test_edited_pseudo_labels_are_kept_and_checked(reopen):
    run = reopen()
    edited = read_file(run.folder / "pseudo_labels.jsonl")[1:]
    jsonl.write((run.folder / "pseudo_labels.jsonl"), edited)
    label(run)
    assert read_file(run.folder / "pseudo_labels.jsonl") == edited
    with pytest.raises(UserError, match="lacks dialogue generated-train-0000"):
        train(reopen(overwrite=True), "primary")
    train(reopen(aux_epochs=1, overwrite=True), "aux")
    with pytest.raises(UserError, match="labels of your own"):
        label(reopen(aux_epochs=1))
    label(reopen(aux_epochs=1, overwrite=True))
    [kept] = run.folder.glob("pseudo_labels.yours-*.jsonl")
    assert read_file(kept) == edited != read_file(run.folder / "pseudo_labels.jsonl")


def test_a_language_that_the_encoder_lacks_is_named(finished, caplog):
    model = Model.load(finished.folder / "aux")
    for text, warned in (("i need a hotel", False), ("我想找一家酒店", True)):
        examples = labelled(model, [Dialogue("d", (Turn("", text, {}),))]).examples
        executor._warn_of_inputs(examples, model, "mine")
        assert ("unknown to --encoder=mine" in caplog.text) == warned


def test_stopped_labelling_goes_on_to_the_same_file(reopen, monkeypatch, caplog):
    monkeypatch.setitem(pseudo_labels.DIALOGUES_A_STEP, "cpu", 50)
    run, track, calls = reopen(), Predictor.track, []

    def relabel():
        (run.folder / "pseudo_labels.jsonl").unlink(missing_ok=True)
        label(run)
        return (run.folder / "pseudo_labels.jsonl").read_bytes()

    def stopping(self, tokens, done):
        calls.append(len(tokens))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return track(self, tokens, done)

    unbroken = relabel()
    monkeypatch.setattr(Predictor, "track", stopping)
    with pytest.raises(KeyboardInterrupt):
        relabel()
    assert relabel() == unbroken
    assert calls == [50, 50, 20, 20]
    assert "label: resumed at step 2" in caplog.text
    assert not list(run.folder.glob("checkpoints/*"))


def test_the_primary_model_can_start_from_the_auxiliary_one_and_finish_on_the_clean_set(reopen):
    flags = {"primary_init": "aux", "primary_learning_rate": 0.0, "finish_epochs": 8, "overwrite": True}
    run = reopen(**flags)
    training = train(run, "primary")
    assert_close(weights(run, "primary_start"), weights(run, "aux"), 0)
    assert (weights(run, "primary")["project"]["kernel"] != weights(run, "aux")["project"]["kernel"]).any()
    assert max(training["validation_scores"]) == scores(run, "primary", "heldout").report["jga"]
    no_better = training["finish"] | {"validation_scores": [1.0, max(training["validation_scores"])], "best_epoch": 2}
    assert executor._after_finish("start", training, "finished", no_better)[0] == "start"
    assert provenance(reopen(**flags, alpha=0.0), "primary") == provenance(
        reopen(primary_learning_rate=0.0, alpha=0.0), "primary"
    )
    assert "aux_id" not in provenance(reopen(**flags, primary_model="star"), "primary")


def test_aux_flags_reach_the_auxiliary_model_alone(finished, reopen):
    run = reopen(
        encoder="scratch:L-1_H-16_A-2", history_turns=1, aux_flags="encoder=scratch:L-1_H-32_A-2, history_turns=0"
    )
    assert provenance(run, "aux") == provenance(finished, "aux")
    assert provenance(run, "primary")["encoder_content"] != finished.encoder_of(finished.config).fingerprint
    assert run.variant(aux_init="baseline").stages["aux"].start.name == "aux_start"
    with pytest.raises(UserError, match="--aux_flags cannot hold 'rounds=2'"):
        train(reopen(aux_flags="rounds=2"), "aux")


def test_ways_of_computing_are_no_part_of_a_models_identity(finished):
    other = finished.variant(accumulate=4, remat=True, attention="plain")
    assert provenance(other, "primary") == provenance(finished, "primary")


def test_inputs_can_hold_the_pseudo_labels_previous_state(finished):
    model = Model.load(finished.folder / "aux")
    shown = training_data_of(finished.variant(pseudo_state_share=1.0), "primary", model).data.examples.per_turn
    assert_close(
        shown["previous"],
        labelled(model, read_file(finished.folder / "pseudo_labels.jsonl")).examples.per_turn["previous"],
        0,
    )
    assert_close(shown["targets"], training_data_of(finished, "primary", model).data.examples.per_turn["targets"], 0)


def test_a_second_writer_is_refused(data, run_copy):
    config = small_config(data, run_copy)
    with open_run(config), pytest.raises(UserError, match="another process"), open_run(config):
        pass
