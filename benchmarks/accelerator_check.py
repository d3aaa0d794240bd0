"""The checks of launch/accelerator_check.sh. Each has a process of its own, as a chip serves one process at a time.

Each also has a time limit of its own, so one that hangs costs the others nothing.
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

LIMITS = {"start": 30, "kernels": 50, "estimates": 130, "benchmark": 110, "baselines": 120, "demo": 120, "serving": 30}
"""The seconds that each check may take on an accelerator. On a CPU it has four times as long."""
COMMAND = [sys.executable, "-m", "assist_jax"]
START = """
import json, flax.nnx, jax, optax, orbax.checkpoint, assist_jax.runs.executor
print(json.dumps({"platform": jax.default_backend(), "device": jax.devices()[0].device_kind, "jax": jax.__version__}))
"""


def size_flags(platform: str) -> list[str]:
    """Returns an encoder with random weights, so that no download is needed. An accelerator gets BERT-base's size."""
    if platform in ("gpu", "tpu"):
        return ["--encoder=scratch:L-12_H-768_A-12"]
    return ["--encoder=scratch:L-2_H-128_A-2", "--batch_size=16"]


def benchmark_arguments(recipe: str, platform: str, baselines: str = "") -> list[str]:
    """Times a recipe's model on generated turns. `torch.compile` is left out, as it alone would take minutes."""
    # A later flag overrides an earlier one, so the recipe comes first.
    own = ["--data=", *size_flags(platform), f"--baselines={baselines}", "--notorch_compile", "--run_secs=1", "--json"]
    return ["benchmark", f"--recipe={recipe}", *own]


def main() -> None:
    """Writes NAME.json for each check that ends in time, and summary.json. Exits with 1 if one failed."""
    out, on_cpu = Path(sys.argv[1]), "--cpu" in sys.argv[2:]
    summary: dict[str, Any] = {}

    def check(name: str, argv: list[str], passes: Callable[[Any], bool], needs: tuple[str, ...] = ()) -> Any:
        began, result = time.monotonic(), None
        print(f"== {name}", file=sys.stderr)
        (out / f"{name}.json").unlink(missing_ok=True)
        if missing := [package for package in needs if not find_spec(package)]:
            outcome = f"skipped for lack of {' and '.join(missing)}"
        else:
            with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
                try:
                    printed = process.communicate(timeout=LIMITS[name] * (4 if on_cpu else 1))[0]
                    result = None if process.returncode else json.loads(printed)
                    outcome = "passed" if result and passes(result) else "failed"
                except subprocess.TimeoutExpired:
                    outcome = "failed for lack of time"
                finally:
                    if process.poll() is None:
                        os.killpg(process.pid, signal.SIGKILL)
        if result:
            (out / f"{name}.json").write_text(printed)
        summary[name] = {"outcome": outcome, "seconds": round(time.monotonic() - began)}
        (out / "summary.json").write_text(json.dumps(summary, indent=1) + "\n")
        return result

    def timed(result: Any) -> bool:
        return all(result[task]["turns_per_second"] > 0 for task in ("train", "rollout"))

    start = check("start", [sys.executable, "-c", START], lambda result: on_cpu or result["platform"] != "cpu")
    if not start:
        sys.exit(f"error: {sys.executable} could not start assist-jax, for the reason above")
    if (platform := start["platform"]) == "cpu" and not on_cpu:
        sys.exit(f"error: JAX {start['jax']} in {sys.executable} found no accelerator; install its cuda or tpu extra")
    with tempfile.TemporaryDirectory() as work:
        check("kernels", [sys.executable, "benchmarks/kernel_parity.py"], lambda result: result["passed"])
        if platform != "tpu":
            estimate = [sys.executable, "benchmarks/estimate_h100.py", "--measure", "--json", *size_flags(platform)]
            check("estimates", estimate, lambda result: result["step"]["measured_ms"] > 0)
        check("benchmark", [*COMMAND, *benchmark_arguments("best_gpu", platform), f"--profile={out}/profile"], timed)
        check("baselines", [*COMMAND, *benchmark_arguments("best_gpu", platform, "tuned")], timed, ("torch",))
        demo = [*COMMAND, "pipeline", "--recipe=demo", f"--data={work}/data", f"--run_dir={work}/run", "--json"]
        check("demo", demo, lambda result: result["primary"]["jga"] > max(85, result["baseline"]["jga"]))
        serving = [sys.executable, "benchmarks/serve_once.py", f"{work}/run/primary"]
        check("serving", serving, lambda result: result["state"] == {"hotel-area": "north"}, ("fastapi", "uvicorn"))
    print(json.dumps(summary, indent=1))
    sys.exit(any(about["outcome"].startswith("failed") for about in summary.values()))


if __name__ == "__main__":
    main()
