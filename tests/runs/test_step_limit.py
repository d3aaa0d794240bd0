"""`--max_steps` makes a short run, which nothing takes for the full one."""

import json

from support import invoke, small_flags

from assist_jax import Tracker
from assist_jax.corpus.readers import read_file


def test_a_trial_is_short_and_never_passes_for_the_full_run(finished, data, tmp_path, caplog):
    flags = small_flags(data, tmp_path)
    done = invoke("pipeline", *flags, "--max_steps=7")
    assert "A trial of --max_steps=7" in done.stdout
    results = json.loads((tmp_path / "results.json").read_text())
    for report in (results["aux"], results["primary"]):
        assert (report["max_steps"], report["training"]["steps"], report["dialogues"]) == (7, 7, 7)
        assert len(report["training"]["validation_scores"]) == 1
    assert len(read_file(tmp_path / "pseudo_labels.jsonl")) == 70

    for command in (["pipeline"], ["label"], ["train", "--stage=primary", "--overwrite"]):
        refused = invoke(*command, *flags)
        assert (refused.returncode, "--max_steps=7" in refused.stderr) == (2, True), command
    assert "A trial of --max_steps=7" in invoke("evaluate", *flags).stdout
    Tracker.load(tmp_path / "primary")
    assert "is a trial of --max_steps=7" in caplog.text


def test_a_trial_leaves_a_full_runs_labels_alone(data, run_copy):
    (run_copy / "pseudo_labels.jsonl").unlink()
    refused = invoke("label", *small_flags(data, run_copy), "--max_steps=7")
    assert (refused.returncode, "was trained without --max_steps" in refused.stderr) == (2, True)
    assert not (run_copy / "pseudo_labels.jsonl").exists()
