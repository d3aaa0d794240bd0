"""The demo as a new user gets it, and the Python functions on its models."""

import json
import os
import subprocess
import sys
import zipfile

import pandas as pd
import pytest
from support import ROOT, command, one_device, optimised

import assist_jax
from assist_jax.corpus import demo
from assist_jax.runs import executor
from assist_jax.trackers.read_once import predictor

# These two stages take most of the demo's time. The safeguards would hide a bad primary model behind its teacher.
SHORTER = {"baseline_epochs": 1, "primary_epochs": 1, "safeguards": False}
QUICK_COMPILER = "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture(scope="module")
def printed(home):
    """What the demo prints when it runs offline, from a wheel that is built from the source archive."""
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", home / "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = (home / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(home / "site")
    path = os.pathsep.join(map(str, (home / "site", ROOT / "tests" / "without_torch")))
    env = {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "JAX_COMPILATION_CACHE_DIR": str(home / "compiled")}
    flags = (f"--{name}={value}" for name, value in SHORTER.items())
    done = command("pipeline", "--recipe=demo", *flags, cwd=home, XLA_FLAGS=QUICK_COMPILER, **env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_runs_the_demo_offline_and_assist_wins(home, printed):
    assert {p.name for p in home.glob("site/assist_jax/recipes/*")} == {p.name for p in ROOT.glob("launch/*.cfg")}
    assert (home / "site" / "assist_jax" / "scoring" / "page" / "report.js").exists()
    assert (home / "site" / "assist_jax" / "serving" / "page" / "index.html").exists()
    assert all(words in printed for words in ("generated", "auxiliary", "baseline (alpha=0)", "ASSIST is ahead"))
    stored = json.loads((home / "runs" / "demo" / "results.json").read_text())
    assert stored["primary"]["jga"] > max(85, stored["baseline"]["jga"] + 5)
    assert all(stored[stage]["training"]["real_token_share"] >= 0.9 for stage in ("aux", "baseline", "primary"))
    # A rollout's row has 36 places in its 1,040 tokens, and the demo's short turns can fill only 0.59 of those.
    assert stored["label"]["real_token_share"] >= 0.5
    assert 1 <= len(list(home.glob("compiled/jit_step*"))) <= 2


def as_table(dialogues):
    return pd.DataFrame({"id": d.id, "system": t.system, "user": t.user, **t.state} for d in dialogues for t in d.turns)


def test_dataframes_lead_to_real_errors_and_a_tracker(home, printed, monkeypatch):
    """They must give exactly the demo's corpus, or the demo's models would be refused."""
    monkeypatch.chdir(home)
    monkeypatch.setattr(executor, "fit", lambda *_: pytest.fail("it was trained again"))
    step, flags = predictor.rollout_step, {"recipe": "demo", "run_dir": "runs/demo", **SHORTER}
    monkeypatch.setattr(predictor, "rollout_step", lambda *own: optimised(step(*own)))
    corpus = assist_jax.load_corpus(**{name: as_table(own) for name, own in demo.generate().items()})
    with one_device():
        run = assist_jax.fit(corpus, **flags)
        suspects = assist_jax.find_label_errors(corpus, input=as_table(corpus.splits["train"][:500]), **flags)
        assert run.tracker().start().update(user="i need a hotel in the north .") == {"hotel-area": "north"}
    truth = {dialogue.id: dialogue.states for dialogue in demo.generate(noisy=False)["train"]}
    assert sum(truth[s["id"]][s["turn"]].get(s["slot"]) == s["suggestion"] for s in suspects[:70]) >= 63
    assert repr(run) == printed.strip()
    assert assist_jax.apply_review([s for s in suspects if s["score"] > 0.8], corpus).summary["labels"] > 70
