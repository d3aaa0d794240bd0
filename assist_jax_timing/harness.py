"""Runs the benchmark, in which a side is our tracker, a PyTorch baseline, or our own AUX-DST.

The sides are timed in turns, so that a change in the machine's speed affects all of them alike.
"""

import importlib.util
import os
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from assist_jax.config import BenchmarkConfig, ModelConfig, RunConfig
from assist_jax.console import log
from assist_jax.errors import UserError
from assist_jax_timing.workers import JAX_SIDES, Worker

TASKS = ("train", "rollout")
BASELINES = ("reference_style", "tuned")
_PRODUCT_SIZES = {"cpu": 2048}
"""The side of the square matrices whose product shows the peak, where it is not an accelerator's."""
_LOSS_TURNS, _LOSS_TOLERANCE = 4, 1e-4
_SHORTER = 4
"""Beside `read_once`, AUX-DST takes this many times fewer turns in a step and a rollout, for about as many tokens."""
_FEWEST = {"train": 3, "rollout": 12}
"""The fewest training steps, and the fewest dialogues, in a timed run."""
_TRIAL = {"train": 1, "rollout": 3}


def run_benchmark(config: RunConfig, settings: BenchmarkConfig) -> dict[str, Any]:
    """Times training and rollout on every side, and returns what `benchmark --json` prints.

    Args:
        config: The encoder, the data, the primary tracker, and the model and training flags. Our side follows them all.
            The baselines are the paper's AUX-DST, without additions. Only `read_once` has a tuned side of its own.
        settings: Which baselines to time, for how long, and whether to write a profile.
    """
    configs = _side_configs(config, settings.baseline_list)
    with ExitStack() as stack:
        sides = {name: stack.enter_context(closing(Worker(name, own))) for name, own in configs.items()}
        notes = {name: side("notes")[0] for name, side in sides.items()}
        for name in [name for name in sides if notes[name]["platform"] != notes["ours"]["platform"]]:
            log.warning(f"PyTorch cannot use the {notes['ours']['platform']} here, so the {name} side is left out")
            sides.pop(name).close()
        workloads = {name: side("describe")[0] for name, side in sides.items()}
        workload = workloads["ours"]
        losses = _all_losses(sides, configs, min(_LOSS_TURNS, workload["turns"]))
        shares = {
            name: _SHORTER if configs[name].primary_model != "read_once" == config.primary_model else 1
            for name in sides
        }
        size, products = _PRODUCT_SIZES.get(notes["ours"]["platform"], 8192), []
        runs: dict[str, dict[str, list[Any]]] = {}
        results: dict[str, Any] = {}
        for task in TASKS:
            amount, details = _warm_up(
                sides, task, settings, workload["dialogues"], config.primary_model == "read_once"
            )
            runs[task] = {name: [] for name in sides}
            for repeat in range(settings.repeats):
                for name in list(sides)[:: -1 if repeat % 2 else 1]:
                    products.append(sides[name]("products", size)[0])
                    own = amount if task == "train" else max(1, amount // shares[name])
                    runs[task][name].append(sides[name](task, own))
                log.info(f"{task}: run {repeat + 1} of {settings.repeats}")
            results[task] = {"steps" if task == "train" else "dialogues": amount, "details": details}
            if settings.profile:
                folder = str(Path(settings.profile).expanduser() / task)
                results[task]["profile"] = sides["ours"]("trace", folder, task, _FEWEST[task])[0]
        for name, side in sides.items():
            peak = side("device_bytes")[0] or side("host_bytes")[0]
            notes[name] |= {"loss": losses.get(name), "peak_memory_gb": round(peak / 1e9, 2)}
    peak_flops = 2 * size**3 / min(products)
    for task in TASKS:
        passes = 3 if task == "train" else 1
        results[task] = _summary(runs[task], results[task], workloads, peak_flops / passes)
    training = config.training
    return results | {
        "encoder": config.encoder,
        "tracker": config.primary_model,
        "model": config.model.read_by(config.primary_model),
        "data": config.data or "generated",
        "batch_size": training.batch_size,
        "history_turns": config.model.history_turns,
        "dropout": {"hidden": training.dropout, "attention": training.attention_dropout, "word": training.word_dropout},
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "peak_gflops": round(peak_flops / 1e9, 1),
        "workload": workload,
        "sides": {name: notes[name] for name in sides},
    }


def _side_configs(config: RunConfig, names: list[str]) -> dict[str, RunConfig]:
    """Returns the settings of our side, and of those among the named ones that can be timed beside it."""
    tracker, own = config.primary_model, [name for name in names if name in JAX_SIDES]
    if names != own and not importlib.util.find_spec("torch"):
        log.warning("PyTorch is not installed, so only our side is timed; add it with pip install '.[benchmark]'")
        names = own
    if names != own and tracker not in ("aux_dst", "read_once"):
        log.warning(f"the PyTorch sides have only AUX-DST and read_once, so {tracker} is timed alone")
        names = own
    if tracker == "read_once":
        smaller = replace(config.training, batch_size=max(1, config.training.batch_size // _SHORTER), row_tokens=None)
        published = replace(config, primary_model="aux_dst", model=ModelConfig(), training=smaller)
        return {"ours": config} | {name: config if name == "tuned" else published for name in names}
    inputs = ModelConfig(history_turns=config.model.history_turns, max_length=config.model.max_length)
    if names != own and config.model != inputs:
        log.warning("the PyTorch sides have only the paper's AUX-DST, so ours alone pays for the model's additions")
    return {"ours": config} | dict.fromkeys(names, replace(config, primary_model="aux_dst", model=inputs))


def _all_losses(sides: dict[str, Worker], configs: dict[str, RunConfig], turns: int) -> dict[str, float]:
    """Checks each PyTorch side against our own implementation of its model, and returns the sides' losses."""
    losses: dict[str, float] = {}
    for config in dict.fromkeys(configs[name] for name in sides if name not in JAX_SIDES):
        alike = {name: side for name, side in sides.items() if configs[name] == config}
        ours = next((name for name in JAX_SIDES if name in alike), None)
        with nullcontext(alike[ours]) if ours else closing(Worker("ours", config)) as judge:
            found = _check_losses(alike | {"ours": judge}, turns)
        losses |= {name: found[name] for name in alike}
    return losses


def _check_losses(sides: dict[str, Worker], turns: int) -> dict[str, float]:
    """Returns each side's loss on the first `turns` turns, and refuses a side whose loss differs from ours."""
    losses = {name: side("loss", turns)[0] for name, side in sides.items()}
    for name, loss in losses.items():
        if not abs(loss - losses["ours"]) <= _LOSS_TOLERANCE * losses["ours"]:
            raise UserError(
                f"the {name} side gives a loss of {loss} from the weights that give ours {losses['ours']}, so their "
                "times cannot be compared; time our side alone with --baselines="
            )
    return losses


def _warm_up(
    sides: dict[str, Worker], task: str, settings: BenchmarkConfig, dialogues: int, reads_once: bool
) -> tuple[int, Any]:
    """Compiles every side. Returns the steps or dialogues in a timed run, and notes on each side's compiling."""
    scale = _SHORTER if reads_once and task == "rollout" else 1
    trial = _TRIAL[task] * scale
    details: dict[str, Any] = {name: {} for name in sides}
    for name in [name for name in reversed(JAX_SIDES) if name in sides]:
        first, warm = (sides[name](task, trial if name == "ours" else _TRIAL[task])[1] for _ in range(2))
        details[name]["compile_seconds"] = round(max(0, first - warm), 1)
    amount = max(_FEWEST[task] * scale, round(trial * settings.run_secs / warm))
    if task == "rollout" and amount > 10 * trial:  # A few dialogues say little about the speed of many.
        amount = min(dialogues, max(amount, round(amount * settings.run_secs / sides["ours"](task, amount)[1])))
    if "reference_style" in sides:
        sides["reference_style"](task, _TRIAL[task])
    if tuned := sides.get("tuned"):
        tuned("use_compile", False)
        tuned(task, trial)
        if settings.torch_compile:
            details["tuned"] = _try_compile(tuned, task, amount)
    return min(amount, dialogues) if task == "rollout" else amount, details


def _try_compile(tuned: Worker, task: str, amount: int) -> dict[str, Any]:
    """Leaves the tuned side in whichever mode is faster, judged by the better of two runs each."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    try:
        for compiled in (True, False, True, False, True):
            tuned("use_compile", compiled)
            seconds[compiled].append(tuned(task, max(2, amount // 2))[1])
    except UserError:
        raise
    except Exception as error:  # It needs a C++ compiler, or Triton.
        log.warning(f"torch.compile failed ({type(error).__name__}), so the tuned side runs without it")
        tuned("use_compile", False)
        return {"torch_compile": False}
    gain = min(seconds[False]) / min(seconds[True])
    tuned("use_compile", gain > 1)
    tuned(task, amount if gain > 1 else 1)  # A shape that the trial lacked may be compiled still.
    compile_seconds = round(seconds[True][0] - min(seconds[True]), 1)
    return {"torch_compile": gain > 1, "torch_compile_gain": round(gain, 2), "compile_seconds": compile_seconds}


def _summary(
    runs: dict[str, list[Any]], task: dict[str, Any], workloads: dict[str, Any], peak: float
) -> dict[str, Any]:
    """Returns our figures, and the other sides' under their names. `peak` is in forward operations a second."""
    rates = {name: [work.real_tokens / seconds for work, seconds in timed] for name, timed in runs.items()}
    turns = {name: [each / workloads[name]["mean_tokens"] for each in rate] for name, rate in rates.items()}
    details, sides = task.pop("details"), {}
    for name, rate in rates.items():
        work = runs[name][0][0]
        sides[name] = details[name] | {
            "turns_per_second": round(median(turns[name]), 2),
            "tokens_per_second": round(median(rate), 1),
            "tokens_per_second_range": [round(min(rate), 1), round(max(rate), 1)],
            "real_token_share": round(work.real_tokens / work.computed_tokens, 4),
            "share_of_peak": round(median(rate) * workloads[name]["forward_flops_a_token"] / peak, 3),
        }
    summary = sides.pop("ours") | task
    for name in (*BASELINES, "aux_dst"):
        ratios = [ours / theirs for ours, theirs in zip(turns["ours"], turns.get(name, ()), strict=False)]
        summary[f"speedup_vs_{name}"] = round(median(ratios), 2) if ratios else None
        summary[f"speedup_vs_{name}_range"] = [round(min(ratios), 2), round(max(ratios), 2)] if ratios else None
    return dict(summary | sides)
