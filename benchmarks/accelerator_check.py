"""The checks of launch/accelerator_check.sh. Each has a process of its own, as a chip serves one process at a time.

The benchmark comes first, so that its figures are there even if time runs out later.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

SECONDS = 520
COMMAND = [sys.executable, "-m", "assist_jax"]
PLATFORM = "import jax; print(jax.default_backend())"


def benchmark_arguments(recipe: str, platform: str, baselines: str = "") -> list[str]:
    """Times a recipe's model on generated turns with random weights, so that no data or download is needed."""
    if platform in ("gpu", "tpu"):
        size = ["--encoder=scratch:L-12_H-768_A-12"]
    else:
        size = ["--encoder=scratch:L-2_H-128_A-2", "--batch_size=16", "--notorch_compile"]
    # A later flag overrides an earlier one, so the recipe comes first.
    return ["benchmark", f"--recipe={recipe}", "--data=", *size, f"--baselines={baselines}", "--run_secs=1", "--json"]


def main() -> None:
    """Writes NAME.json for each check that ends in time, and summary.json. Exits with 1 if one failed."""
    out, deadline = Path(sys.argv[1]), time.monotonic() + SECONDS
    summary: dict[str, Any] = {}

    def check(name: str, argv: list[str], passes: Callable[[Any], bool], needed: bool = True) -> None:
        began, result = time.monotonic(), None
        print(f"== {name}", file=sys.stderr)
        (out / f"{name}.json").unlink(missing_ok=True)
        with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
            try:
                printed = process.communicate(timeout=max(0, deadline - began))[0]
                result = None if process.returncode else json.loads(printed)
                outcome = "passed" if result and passes(result) else "failed"
            except subprocess.TimeoutExpired:
                outcome = "failed for lack of time" if needed else "skipped for lack of time"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        if result:
            (out / f"{name}.json").write_text(printed)
        summary[name] = {"outcome": outcome, "seconds": round(time.monotonic() - began)}
        (out / "summary.json").write_text(json.dumps(summary, indent=1) + "\n")

    def timed(result: Any) -> bool:
        return all(result[task]["turns_per_second"] > 0 for task in ("train", "rollout"))

    platform = subprocess.run([sys.executable, "-c", PLATFORM], stdout=subprocess.PIPE, text=True).stdout.strip()
    print(f"== {sys.executable} runs JAX on: {platform or 'nothing'}", file=sys.stderr)
    check("benchmark", [*COMMAND, *benchmark_arguments("best_gpu", platform)], timed)
    check("kernels", [sys.executable, "benchmarks/kernel_parity.py"], lambda result: result["passed"])
    with tempfile.TemporaryDirectory() as work:
        demo = [*COMMAND, "pipeline", "--recipe=demo", f"--data={work}/data", f"--run_dir={work}/run", "--json"]
        check("demo", demo, lambda result: result["primary"]["jga"] > max(85, result["baseline"]["jga"]))
    if find_spec("torch"):
        check("baselines", [*COMMAND, *benchmark_arguments("best_gpu", platform, "tuned")], timed, needed=False)
    else:
        (out / "baselines.json").unlink(missing_ok=True)
        summary["baselines"] = {"outcome": "skipped for lack of PyTorch", "seconds": 0}
        (out / "summary.json").write_text(json.dumps(summary, indent=1) + "\n")
    check("aux_dst", [*COMMAND, *benchmark_arguments("gpu", platform)], timed, needed=False)
    print(json.dumps(summary, indent=1))
    sys.exit(any(about["outcome"].startswith("failed") for about in summary.values()))


if __name__ == "__main__":
    main()
