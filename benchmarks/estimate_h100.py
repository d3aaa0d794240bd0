"""Compiles a recipe's training step and rollout for H100s, with no GPU, and estimates their times part by part.

    python benchmarks/estimate_h100.py --recipe=best_gpu --data=data/multiwoz24 --hlo=step.hlo [--gpus=8]

Further flags, such as --optimiser=adamw, override the recipe's. Without --data, dialogues with MultiWOZ's lengths are
generated. h100_costs.py says how a time is estimated.
"""

import argparse
import json
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from h100_compiler import OPTIONS, enter_environment, h100s, lowered
from h100_costs import Cost, costs

_PARTS = {
    "muon": "Muon",
    "adamw": "AdamW, and Muon's updates",
    "add_and_norm": "residual sums, dropout, LayerNorm",
    "activation": "bias and activation",
    "attention": "attention",
    "encoder": "the rest of the encoder",
    "slot_attention": "slot attention and spans",
}
"""The part of the model that each of the code's `jax.named_scope`s stands for. The first that is found counts."""
_TIMED_CALLS = 10


def part_of(cost: Cost) -> str:
    """Returns the part of the model that a kernel belongs to."""
    scopes = cost.source.replace("(", "/").replace(")", "/").split("/")
    scope = "attention" if cost.kind == "attention" else next((name for name in _PARTS if name in scopes), "")
    if cost.kind == "collective":
        return "traffic between GPUs"
    if cost.kind == "product" and scope in ("encoder", "activation"):
        return "the encoder's products"
    return _PARTS.get(scope, "the head, and the rest")


def totals(found: list[Cost]) -> dict[str, float]:
    """Adds up the costs of some kernels."""
    return {
        "kernels": sum(cost.launches for cost in found),
        "gb_moved": sum(cost.bytes for cost in found) / 1e9,
        "tflop": sum(cost.flops for cost in found) / 1e12,
        "estimated_ms": sum(cost.seconds for cost in found) * 1e3,
    }


def analysed(program: Any, gpus: int, measure: bool, hlo: Path | None = None) -> dict[str, Any]:
    """Compiles a program, and returns what it costs on each GPU. With `measure`, it is also run and timed."""
    began = time.process_time()
    compiled = lowered(program.function.lower, program.arguments, program.shardings).compile({} if measure else OPTIONS)
    seconds, text, memory = time.process_time() - began, compiled.as_text(), compiled.memory_analysis()
    if hlo:
        hlo.write_text(text, encoding="utf-8")
    found, parts = costs(text, gpus), defaultdict(list)
    for cost in found:
        parts[part_of(cost)].append(cost)
    kept = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    result = totals(found) | {
        "work": program.work,
        "memory_gb": (kept + memory.temp_size_in_bytes) / 1e9,
        "compiling_cpu_seconds": seconds,
        "parts": {name: totals(own) for name, own in parts.items()},
    }
    return result | ({"measured_ms": _milliseconds(compiled, program)} if measure else {})


def _milliseconds(compiled: Any, program: Any) -> float:
    import jax

    arguments, times = list(map(jax.device_put, program.arguments, program.shardings)), []
    for _ in range(_TIMED_CALLS):
        first = jax.block_until_ready(jax.tree.map(lambda x: x.copy(), arguments[0]))  # A step uses up its state.
        began = time.perf_counter()
        jax.block_until_ready(compiled(first, *arguments[1:]))
        times.append(1e3 * (time.perf_counter() - began))
    return median(times)


def show(title: str, unit: str, call: str, result: dict[str, Any]) -> None:
    """Prints what `analysed` found. `unit` is what the program's work in one `call` is counted in."""
    print(f"\n{title}: {result['work']:.0f} {unit} a {call}, in {result['memory_gb']:.1f} GB of memory on each GPU.")
    print(f"It compiled in {result['compiling_cpu_seconds']:.0f} CPU seconds.")
    print(f"{'':36}{'kernels':>8}{'GB moved':>10}{'TFLOP':>8}{'estimated ms':>14}")
    for name, own in [*sorted(result["parts"].items(), key=lambda part: -part[1]["estimated_ms"]), ("all", result)]:
        print(f"{name:36}{own['kernels']:8}{own['gb_moved']:10.1f}{own['tflop']:8.2f}{own['estimated_ms']:14.2f}")
    for kind in ("estimated", "measured"):
        if milliseconds := result.get(f"{kind}_ms"):
            print(f"{kind}: {milliseconds:.2f} ms, or {1e3 * result['work'] / milliseconds:,.0f} {unit}/s")


def main() -> None:
    """Prints the costs of the step and of the rollout, and the rates that their estimated times would give."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recipe", default="best_gpu", help="a recipe of the read-once tracker")
    parser.add_argument("--data", default="", help="a prepared folder")
    parser.add_argument("--hlo", type=Path, help="a file for the training step's HLO")
    parser.add_argument("--gpus", type=int, default=1, choices=(1, 2, 4, 8))
    parser.add_argument("--only", choices=("step", "rollout"))
    parser.add_argument("--measure", action="store_true", help="compile for this machine's devices, and time them too")
    parser.add_argument("--json", action="store_true")
    flags, rest = parser.parse_known_args()
    if not flags.measure:
        enter_environment()
    import jax
    from h100_programs import recipe_workload, rollout_program, step_program

    from assist_jax.runtime.devices import Devices

    gpus = Devices(jax.devices()[: flags.gpus]) if flags.measure else h100s(flags.gpus)
    workload, results = recipe_workload(flags.recipe, flags.data, rest, gpus.count), {}
    if flags.only != "rollout":
        results["step"] = analysed(step_program(workload, gpus), gpus.count, flags.measure, flags.hlo)
    if flags.only != "step":  # The GPUs share nothing in a rollout, so one stands for all.
        results["rollout"] = analysed(rollout_program(workload, Devices([*gpus.mesh.devices[:1]])), 1, flags.measure)
    if flags.json:
        print(json.dumps({"devices": gpus.describe(), **results}, indent=1))
        return
    print(f"{gpus.describe()}. Kernels, bytes and FLOPs are counted in the compiled programs.")
    titles = {
        "step": (f"Training with {workload.config.optimiser}", "turns", "step"),
        "rollout": ("A rollout on one GPU", "tokens", "batch"),
    }
    for name, result in results.items():
        show(*titles[name], result)


if __name__ == "__main__":
    main()
