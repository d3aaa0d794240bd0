"""A run with no recipe chooses its settings, keeps them, and leaves a named tracker of the paper's alone."""

import json
import shutil

import pytest
from support import ROOT, SIZES, SMALL, dialogue, invoke, one_device

import assist_jax
from assist_jax import UserError
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.runs import choices
from assist_jax.runs.api import dry_run
from assist_jax.runs.choices import choose, encoder_size
from assist_jax.settings import Settings

ENGLISH, GERMAN = "what is the price for the hotel", "ich suche ein hotel im norden, was kostet es"


def splits_of(noisy, clean, text=ENGLISH):
    def some(count, name):
        return [Dialogue(f"{name}{n}", (Turn("", text, {"area": "north"}),) * 7) for n in range(count)]

    return {"train": some(noisy, "n"), "dev": some(clean, "c")}


def values(*corpus, platform="cpu", **given):
    return {name: choice.value for name, choice in choose(splits_of(*corpus), given, platform).items()}


def test_the_encoder_follows_the_device_and_the_language():
    found = [values(3000, 10, text, platform=on)["encoder"] for text in (ENGLISH, GERMAN) for on in ("cpu", "gpu")]
    assert [encoder_size(name) for name in found] == [(2, 128), (12, 768), (2, 384), (12, 768)]
    assert ["multilingual" in name or "xlm" in name for name in found] == [False, False, True, True]


def test_a_smaller_corpus_gets_more_epochs_and_keeps_few_dialogues_back():
    small, large = values(400, 60), values(8000, 1000)
    assert small["primary_epochs"] >= 3 * large["primary_epochs"]
    assert (round(60 * small["heldout_share"]), round(1000 * large["heldout_share"])) == (10, 100)
    assert all(1 <= round(clean * values(9, clean)["heldout_share"]) < clean for clean in range(2, 40))


def test_the_choices_suit_the_flags_beside_them():
    assert values(50, 10, encoder="bert-base-uncased")["primary_learning_rate"] < 2e-4
    assert values(50, 10, alpha="meta_s1")["optimiser"] == "adamw" != values(50, 10)["optimiser"]
    assert values(50, 10, aux_model="none")["alpha"] == 0
    paired = splits_of(50, 10) | {"noisy_dev": [dialogue("c0", {})]}
    assert choose(paired, {}, "cpu")["aux_model"].value == "corrector"


def test_a_large_corpus_on_accelerators_gets_their_batch_more_epochs_and_a_corrector_in_rounds():
    paired = splits_of(3000, 10) | {"noisy_dev": [dialogue("c0", {})]}
    on_cpu, one, eight = (choose(paired, {}, *devices) for devices in (("cpu", 8), ("gpu", 1), ("gpu", 8)))
    assert [own["batch_size"].value for own in (on_cpu, one, eight)] == [32, 640, 2560]
    assert on_cpu["primary_epochs"].value < one["primary_epochs"].value < eight["primary_epochs"].value
    assert (one["rounds"].value, one["aux_model"].value, one["optimiser"].value) == (2, "corrector", "muon")
    assert "rounds" not in on_cpu.keys() | choose(splits_of(3000, 10), {}, "gpu").keys()


def chosen(data, tmp_path, **flags):
    found = dry_run(data=data, run_dir=tmp_path / "run", **flags)["choices"]
    return {name: choice["value"] for name, choice in found.items()}


@pytest.mark.parametrize("flag", [{"primary_epochs": 1}, {"batch_size": 8}, {"alpha": 0.2}, {"safeguards": False}])
def test_a_flag_replaces_only_its_own_choice(flag, data, tmp_path):
    assert chosen(data, tmp_path, **flag) == chosen(data, tmp_path) | flag != chosen(data, tmp_path)


@pytest.mark.parametrize("flag", [{"primary_model": "star"}, {"aux_model": "aux_dst"}])
def test_a_run_that_names_a_tracker_of_the_papers_keeps_its_defaults(flag, data, tmp_path):
    aux, primary = assist_jax.plan_stages(data, run_dir=tmp_path, **flag)
    assert (aux["tracker"], aux["encoder"], aux["epochs"]) == ("aux_dst", "bert-base-uncased", 30)
    assert (primary["learning_rate"], primary["alpha"], "safeguards" in primary["flags"]) == (2.5e-5, 0.4, False)


def test_a_dry_run_needs_only_a_corpus_and_says_what_was_chosen_and_why(data, tmp_path):
    done = invoke("pipeline", f"--train={data / 'train.jsonl'}", "--dry_run", "--batch_size=8", cwd=tmp_path)
    lines = {line.split()[0]: line for line in done.stdout.splitlines() if line}
    assert "it already knows dialogue" in lines["--init_model=base:english"]
    assert lines["primary"].split()[2] == "base:english"
    assert "set by a flag" in lines["--batch_size=8"] and "no clean set" in lines["--alpha=0.0"]
    assert "Estimated" in lines and "aux" not in lines and not any(tmp_path.iterdir())


def test_a_users_stage_flags_add_to_a_recipes(data, tmp_path):
    def flags_of(*words):
        done = invoke("pipeline", *words, f"--data={data}", f"--run_dir={tmp_path}", "--dry_run", "--json")
        flags = {stage["stage"]: stage["flags"] for stage in json.loads(done.stdout)["plan"]}
        return flags["primary_start"]["batch_size"], flags["aux"]["word_dropout"]

    own = "--stage_flags=aux:word_dropout=0.3"
    assert flags_of("--recipe=best_cpu", own) == flags_of(own, "--recipe=best_cpu") == (80, 0.3)
    assert flags_of(f"--flagfile={ROOT / 'launch' / 'best_cpu.cfg'}", own) == (80, 0.3)
    assert flags_of("--recipe=best_cpu", own, "--stage_flags=primary:batch_size=8") == (8, 0.3)
    assert flags_of("--recipe=best_cpu", "--stage_flags=primary:batch_size=8", "--stage_flags=", own) == (32, 0.3)
    assert Settings("best_cpu", stage_flags={"aux": {"seed": 1}}).run.stage_flags.endswith("=7e-5,aux:seed=1")
    assert Settings("best_cpu", stage_flags="").run.stage_flags == ""


def test_the_tests_small_run_leaves_nothing_to_choose(corpus):
    assert choices.choose(corpus, SMALL, "cpu").keys() <= SMALL.keys()


QUICK = SIZES | {"baseline_epochs": 1, "aux_epochs": 3, "primary_epochs": 1}
QUICK |= {"aux_learning_rate": 0.005, "primary_learning_rate": 0.005}


@pytest.fixture(scope="module")
def unaided(corpus, tmp_path_factory):
    """A run from one sheet and a list of its checked dialogues, with no recipe and no folders."""
    home = tmp_path_factory.mktemp("unaided")
    lines = (
        {"id": d.id, "turns": [{"system": t.system, "user": t.user, "state": t.state} for t in d.turns]}
        for d in corpus["train"] + corpus["dev"]
    )
    (home / "turns.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (home / "checked.txt").write_text("\n".join(d.id for d in corpus["dev"]))
    words = (f"--{name}={value}" for name, value in QUICK.items())
    done = invoke("pipeline", "--input=turns.jsonl", "--clean_ids=checked.txt", *words, cwd=home)
    assert done.returncode == 0, done.stderr
    return home / "runs" / "turns", done.stdout


def test_it_learns_all_checked_dialogues_but_the_fold_and_is_scored_on_that(unaided):
    folder, printed = unaided
    primary = json.loads((folder / "results.json").read_text())["primary"]
    assert (primary["split"], primary["dialogues"], primary["trained_with"]["optimiser"]) == ("heldout", 10, "muon")
    assert len(json.loads((folder / "primary" / "learned.json").read_text())["own"].split()) == 120 + 50
    # A corrector is validated with labels shown, so its scores do not compare.
    trackers = [path for path in folder.glob("*/settings.json") if path.parent.name not in ("aux", "aux_half")]
    earlier = [json.loads(path.read_text())["training"] for path in trackers]
    assert len(earlier) == 3
    assert max(primary["training"]["validation_scores"]) == max(max(own["validation_scores"]) for own in earlier)
    assert printed.startswith("heldout: 10")


def test_a_run_goes_on_with_its_stored_choices_until_it_is_overwritten(unaided, tmp_path, monkeypatch):
    folder = shutil.copytree(unaided[0], tmp_path / "run")
    monkeypatch.setattr(choices, "_heldout", lambda _: choices.Choice(0.5, "a later rule"))

    def statuses(**flags):
        with one_device():
            return {stage["status"] for stage in assist_jax.plan_stages(folder / "data", run_dir=folder, **flags)}

    assert statuses(**QUICK) == {"done"} and "done" not in statuses(**QUICK, overwrite=True)
    (folder / "choices.json").write_text("{")
    with pytest.raises(UserError, match=r"choices\.json is not valid JSON"):
        statuses(**QUICK)


def test_a_run_from_another_model_takes_its_encoder_and_is_not_scored_on_what_that_learned(unaided, corpus, tmp_path):
    start = unaided[0] / "primary"
    flags = {"init_model": start, "run_dir": tmp_path / "run", "aux_model": "none", "batch_size": 16}
    flags |= {"primary_epochs": 1, "finish_epochs": 0}
    renamed = [Dialogue(f"other-{d.id}", d.turns) for d in corpus["train"][:7]]

    def fit(test):
        with one_device():
            own = assist_jax.load_corpus(train=corpus["train"][7:], dev=corpus["dev"], test=test)
            return assist_jax.fit(own, **flags, overwrite=True)

    with pytest.raises(UserError, match="has learned every dialogue of test"):
        fit(renamed)
    run = fit(renamed + corpus["test"])
    assert (run.scores["primary"]["dialogues"], run.scores["primary"]["seen_dialogues"]) == (30, 7)
    assert "7 dialogue(s) are not scored" in repr(run)
    later = assist_jax.evaluate_model(data=run.data, run_dir=run.run_dir, aux_model="none")
    assert later["dialogues"] == 30
