"""Whether an exported tracker gives the states of `predict` on a whole test set, and how long it takes for a turn.

python benchmarks/export_parity.py data/multiwoz24 runs/fast/primary [--catalogue=names.json]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from assist_jax import export_model, predict_states

_PROGRAM = """
import json, sys, time
import onnxruntime
from onnx_tracker import OnnxTracker

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
tracker = OnnxTracker(".", sess_options=options)
for dialogue in json.load(sys.stdin):
    memory = None
    for turn in dialogue["turns"]:
        start = time.perf_counter()
        reading = tracker.step(turn["system"], turn["user"], memory, services=turn.get("services"))
        memory = reading.memory
        print(json.dumps([reading.state, reading.confidence, time.perf_counter() - start]))
"""


def main() -> None:
    """Exports the model, tracks the test set both ways, and fails if a state differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a corpus with a test split")
    parser.add_argument("model", help="a model folder")
    parser.add_argument("--catalogue", help="a JSON file of values, which both trackers are given")
    parser.add_argument("--schema", help="a JSON file of further slots, which both trackers are given")
    parser.add_argument("--python", default=sys.executable, help="what runs the export; it needs only requirements.txt")
    flags = parser.parse_args()
    added = {"catalogue": flags.catalogue, "schema": flags.schema}
    dialogues = predict_states(flags.model, flags.data, split="test", **added)
    with tempfile.TemporaryDirectory() as scratch:
        folder = export_model(flags.model, scratch, **added)
        size = sum(path.stat().st_size for path in folder.rglob("*"))
        command = [str(Path(flags.python).absolute()), "-E", "-c", _PROGRAM]
        printed = subprocess.check_output(command, input=json.dumps(dialogues), text=True, cwd=folder)
    states, confidences, seconds = zip(*map(json.loads, printed.splitlines()), strict=True)
    turns = [turn for dialogue in dialogues for turn in dialogue["turns"]]
    same = [(t["confidence"], c) for t, s, c in zip(turns, states, confidences, strict=True) if t["state"] == s]
    gap = max((abs(theirs[slot] - ours[slot]) for theirs, ours in same for slot in ours), default=0)
    print(f"{len(same)} of {len(turns)} states are the same, in {len(dialogues)} dialogues")
    print(f"probabilities differ by at most {gap:.1e}, of which 5e-05 may be predict's rounding")
    print(f"a turn takes a median of {1000 * median(seconds):.1f} ms on one thread; the folder has {size / 1e6:.0f} MB")
    sys.exit(len(same) < len(turns))


if __name__ == "__main__":
    main()
