"""Every study, on a very small corpus. What is checked is what was trained and reported, not how well."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from samples import lines, ours
from support import invoke, small_config, small_flags, small_run, train

from assist_jax import UserError
from assist_jax.corpus import demo
from assist_jax.corpus.prepared import clean_subset, domains_of
from assist_jax.options import STUDIES, StudyConfig
from assist_jax.runs import executor, results
from assist_jax.studies import comparisons
from assist_jax.studies.catalogue import BY_NAME, run_study


@pytest.fixture(scope="module")
def home(finished, tmp_path_factory):
    """One run folder for all studies, as a user would have."""
    return shutil.copytree(finished.folder, tmp_path_factory.mktemp("studies") / "run")


@pytest.fixture
def study(data, home, monkeypatch):
    fit = executor.fit

    def run(name, flags=None, **settings):
        run.trained = []
        monkeypatch.setattr(
            executor,
            "fit",
            lambda model, data, job, devices: run.trained.append((job, data)) or fit(model, data, job, devices),
        )
        settings = {"trackers": "read_once", "aux_trackers": "read_once"} | settings
        _, record = run_study(small_run(small_config(data, home, **flags or {})), StudyConfig(name, **settings))
        folder = home / "studies" / name
        assert json.loads((folder / "table.json").read_text())["tables"] == record["tables"]
        assert ElementTree.parse(folder / "plot.svg").getroot().tag.endswith("svg")
        run.page = (folder / "table.md").read_text()
        return list(record["tables"].values())

    return run


def test_every_study_is_listed():
    assert tuple(BY_NAME) == STUDIES


def test_main_uses_the_runs_own_models_and_sets_published_figures_beside_multiwoz_only(
    study, finished, home, monkeypatch
):
    # The papers have no figures for the run's tracker, so it is lent some.
    monkeypatch.setitem(comparisons.MAIN, ("read_once", "ASSIST"), comparisons.MAIN["aux_dst", "ASSIST"])
    rows, [auxiliary] = study("main")
    assert [row["labels"] for row in rows] == ["noisy", "pseudo", "ASSIST"]
    stored = results.read(finished)
    assert (rows[2]["JGA"]["value"], auxiliary["JGA"]["value"]) == (stored["primary"]["jga"], stored["aux"]["jga"])
    assert rows[2]["runs"][0]["model"] == str(home / "primary")
    assert rows[2]["vs noisy"]["gain"] == pytest.approx(rows[2]["JGA"]["value"] - rows[0]["JGA"]["value"], abs=1e-3)
    assert "published" not in study.page.lower()
    monkeypatch.setattr("assist_jax.corpus.multiwoz.is_its_corpus", lambda *_: True)
    assert all(row.items() <= again.items() for row, again in zip(rows, study("main")[0], strict=True))
    assert "78.14 / 91.03 / 99.07" in study.page
    assert "BERT-base and 1,000 clean dialogues" in study.page
    assert study.trained == []


def test_alpha_goes_on_after_an_interruption_and_picks_its_reference_on_the_fold(study, monkeypatch):
    study("alpha", alphas="0,0.4,1")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "assist_jax.runs.training_data.estimated_alpha", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        study("alpha", alphas="0,0.4,0.7,auto,1")
    assert len(study.trained) == 1
    rows, by_slot = study("alpha", alphas="0,0.4,0.7,auto,1")
    assert [data.weights.shape for _, data in study.trained] == [(2, 11)]
    best = max((row for row in rows if row["alpha"] != "auto"), key=lambda row: row["score there"])
    assert [row[f"vs alpha {best['alpha']}"] is None for row in rows] == [row is best for row in rows]
    assert {row["slot"]: row["auto"] for row in by_slot} == rows[3]["runs"][0]["alphas"]


def test_seeds_are_averaged_and_a_trackers_own_flags_leave_the_auxiliary_model_alone(study):
    [row], *_ = study("alpha", alphas="0.4", seeds="0,1")
    first, second = (run["jga"] for run in row["runs"])
    assert [job.config.seed for job, _ in study.trained] == [1, 1]
    assert (row["JGA"]["value"], row["SD of seeds"]) == pytest.approx(
        ((first + second) / 2, abs(first - second) / 2**0.5), abs=1e-3
    )
    study("alpha", alphas="0.4", tracker_flags="read_once:primary_epochs=1,star:dropout=0")
    assert [(job.stage, job.epochs) for job, _ in study.trained] == [("primary", 1)]


def test_clean_size_gives_every_metric_at_each_size(study):
    [rows] = study("clean_size", clean_sizes="45,20")
    assert [row["clean dialogues"] for row in rows] == [20] * 5 + [45] * 5
    assert all({"JGA", "AGA", "RSA", "FGA", "GCA_PUBLISHED"} <= row.keys() for row in rows)
    assert rows[0]["JGA"] == rows[5]["JGA"]
    [small] = [len(data.examples) for job, data in study.trained if job.stage == "aux"]
    assert 20 * 3 < small < 20 * 10
    with pytest.raises(UserError, match="45 clean ones"):
        study("clean_size", clean_sizes="46")


def test_clean_subsets_nest_and_lack_their_domain(corpus):
    small, large = (clean_subset(corpus["dev"], size, "hotel") for size in (5, 15))
    assert (len(small), domains_of(large)) == (5, ["restaurant", "train"])
    assert all(dialogue in large for dialogue in small)
    with pytest.raises(UserError, match="it has hotel, restaurant, train"):
        clean_subset(corpus["dev"], None, "taxi")


def test_domains_leaves_out_one_at_a_time(study, home):
    [rows] = study("domains")
    assert [row["left out"] for row in rows] == ["nothing", "hotel", "restaurant", "train", "all"]
    assert all(0 < row["clean dialogues"] < 45 and row["its JGA"] is not None for row in rows[1:4])
    origins = (json.loads(file.read_text())["origin"] for file in home.glob("studies/shared/aux-*/settings.json"))
    assert {origin.get("clean_without") for origin in origins} >= {"hotel", "restaurant", "train"}
    # Two teachers this weak may write the same labels, and then share a primary model.
    whole, *others, none = (row["runs"][0]["model"] for row in rows)
    assert whole != none and len(set(others) - {whole, none}) >= 2


def test_data_mix_adds_the_clean_set_and_says_what_chose_the_epoch(study, finished):
    [rows] = study("data_mix")
    assert [(row["trained on"], row["epoch chosen on"]) for row in rows] == [
        (m, "heldout") for m in ("T", "T+C", "T+P", "T+C+P")
    ]
    turns = sum(len(d.turns) for split in ("train", "clean") for d in finished.dialogues(split))
    assert [(len(data.examples), data.weights[1, 0]) for _, data in study.trained[-2:]][-1] == (
        turns,
        pytest.approx(0.4),
    )


def test_a_clean_set_that_trains_and_chooses_is_named(data, tmp_path, caplog):
    run = small_run(small_config(data, tmp_path, train_on_clean=True, heldout_share=0.0, baseline_epochs=1))
    assert train(run, "baseline")["validation_trained_on"]
    assert "both trains this model and chooses its epoch" in caplog.text


def test_slots_and_aux_model_report_the_runs_own_scores(study, finished):
    stored = results.read(finished)
    [rows] = study("slots")
    assert {row["slot"]: row["ASSIST"] for row in rows} == pytest.approx(
        {s: 100 - x["sa"] for s, x in stored["primary"]["by_slot"].items()}
    )
    [rows] = study("aux_model")
    assert [row["JGA"]["value"] for row in rows] == [stored["aux"]["jga"], stored["primary"]["jga"]]


def test_examples_are_turns_where_the_labels_part(study, finished):
    [agreement], _, sample = study("examples", examples=7)
    assert agreement["JGA"] == results.read(finished)["label"]["agreement"]["jga"]
    noisy = {d.id: d for d in finished.dialogues("train")}
    assert len(sample) == 7
    for row in sample:
        turn = noisy[row["dialogue"]].turns[row["turn"]]
        assert (
            (turn.user, turn.state.get(row["slot"], "none"))
            == (row["user"], row["noisy"])
            != (row["user"], row["pseudo"])
        )


def test_theorem_measures_errors_where_the_truth_is_known(study, corpus, tmp_path):
    mixes, _, _ = study("theorem")
    error = {row["alpha"]: row["error of the mix"] for row in mixes}
    truth = demo.generate({"train": 120}, noisy=False)["train"]
    pairs = [pair for a, b in zip(truth, corpus["train"], strict=True) for pair in zip(a.states, b.states, strict=True)]
    wrong = sum(len({slot for slot, _ in a.items() ^ b.items()}) for a, b in pairs)
    assert error["noisy only"] == pytest.approx(100 * wrong / (11 * len(pairs)), abs=1e-3)
    assert error["best, without its assumptions"] == min(error.values())
    (tmp_path / "same.jsonl").write_text(lines(map(ours, corpus["dev"])))
    mixes, [tests], _ = study("theorem", noisy_labels=str(tmp_path / "same.jsonl"))
    assert (mixes[0]["error of the mix"], tests["dialogues"]) == (0, 15)


@pytest.mark.parametrize(
    "flag",
    [
        "seeds=a",
        "seeds=-1",
        "alphas=2",
        "alphas=",
        "tracker_flags=star:data=x",
        "tracker_flags=star:batch_size=0",
        "trackers=trade",
    ],
)
def test_a_bad_list_is_refused_before_any_training(study, flag):
    with pytest.raises(UserError):
        study("main", **dict([flag.split("=", 1)]))
    assert study.trained == []


def test_the_command_prints_one_json_object(data, home):
    done = invoke("study", *small_flags(data, home), "--study=examples", "--json")
    assert json.loads(done.stdout)["study"] == "examples"
