"""`benchmark` as a function, and what it prints."""

from collections.abc import Mapping
from typing import Any

from assist_jax.config import BenchmarkConfig
from assist_jax.console import shows_progress
from assist_jax.display.table import Cell, Table
from assist_jax.settings import Location, Settings, named


@shows_progress
def measure_speed(
    *,
    recipe: Location | None = None,
    data: Location | None = None,
    encoder: str | None = None,
    batch_size: int | None = None,
    **flags: Any,
) -> dict[str, Any]:
    """Times training and rollout beside PyTorch, as `assist-jax benchmark` does.

    Each side runs in a process of its own, so a script must call this under `if __name__ == "__main__":`.

    Args:
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The flags of `benchmark`, such as `encoder`, `batch_size` and `data`.

    Returns:
        What `benchmark --json` prints.
    """
    flags |= named(data=data, encoder=encoder, batch_size=batch_size)
    from assist_jax_timing.harness import run_benchmark
    from assist_jax_timing.workload import timed_config

    settings = Settings(recipe, **flags)
    return run_benchmark(timed_config(settings), settings.of(BenchmarkConfig))


_HEADER = ("", "side", "turns/s", "tokens/s", "range", "real %", "peak %", "compile s", "GB", "our speed-up", "range")


def speed_table(results: Mapping[str, Any]) -> str:
    """Each side's medians and their ranges, for training and for the rollout."""
    rows: list[list[Cell]] = []
    notes = []
    for task in ("train", "rollout"):
        ours = results[task]
        for name, about in results["sides"].items():
            side, ratios = ours.get(name, ours), ours.get(f"speedup_vs_{name}_range")
            rows.append(
                [
                    task,
                    name.replace("_", " ") + " (compiled)" * side.get("torch_compile", False),
                    side["turns_per_second"],
                    round(side["tokens_per_second"]),
                    "{:.0f} to {:.0f}".format(*side["tokens_per_second_range"]),
                    round(100 * side["real_token_share"]),
                    round(100 * side["share_of_peak"]),
                    round(side["compile_seconds"]) if "compile_seconds" in side else None,
                    about["peak_memory_gb"],
                    ours.get(f"speedup_vs_{name}"),
                    "{:.2f} to {:.2f}".format(*ratios) if ratios else None,
                ]
            )
        if "profile" in ours:
            notes.append(
                f"{task} profile: " + ", ".join(f"{kind} {share:.0%}" for kind, share in ours["profile"].items())
            )
    turns, setup = results["workload"], results["sides"]["ours"]
    head = (
        f"{results['encoder']} on {setup['device']} ({results['cores']} cores), {setup['precision']}, batch "
        f"{results['batch_size']}, {setup['attention']['train']} attention; {results['data']}: {turns['turns']} turns "
        f"of {turns['mean_tokens']:.0f} tokens; matrix-product peak {results['peak_gflops']:.0f} GFLOP/s"
    )
    return "\n".join([head, Table(_HEADER, rows).text(), *notes])
