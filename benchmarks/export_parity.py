"""Whether an exported tracker gives the states of `predict` on a whole test set, and how long it takes for a turn.

python benchmarks/export_parity.py data/multiwoz24 runs/fast/primary [PYTHON]

PYTHON runs the exported tracker. Name that of an environment which has only an export's requirements.txt.
"""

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
        reading = tracker.step(turn["system"], turn["user"], memory)
        memory = reading.memory
        print(json.dumps([reading.state, reading.confidence, reading.is_cut, time.perf_counter() - start]))
"""


def main() -> None:
    """Exports the model, tracks the test set both ways, and fails if a state differs."""
    data, model, *python = sys.argv[1:]
    dialogues = predict_states(model, data, split="test")
    with tempfile.TemporaryDirectory() as scratch:
        folder = export_model(model, scratch)
        size = sum(path.stat().st_size for path in folder.rglob("*"))
        command = [str(Path(python[0]).absolute()) if python else sys.executable, "-E", "-c", _PROGRAM]
        printed = subprocess.check_output(command, input=json.dumps(dialogues), text=True, cwd=folder)
    states, confidences, cuts, seconds = zip(*map(json.loads, printed.splitlines()), strict=True)
    turns = [turn for dialogue in dialogues for turn in dialogue["turns"]]
    same = [(t["confidence"], c) for t, s, c in zip(turns, states, confidences, strict=True) if t["state"] == s]
    gap = max(abs(theirs[slot] - ours[slot]) for theirs, ours in same for slot in ours)
    print(f"{len(same)} of {len(turns)} states are the same, in {len(dialogues)} dialogues; {sum(cuts)} turns were cut")
    print(f"probabilities differ by at most {gap:.1e}, of which 5e-05 may be predict's rounding")
    print(f"a turn takes a median of {1000 * median(seconds):.1f} ms on one thread; the folder has {size / 1e6:.0f} MB")
    sys.exit(len(same) < len(turns))


if __name__ == "__main__":
    main()
