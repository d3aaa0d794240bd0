"""`--profile`: a trace for TensorBoard or Perfetto, and where its time goes."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

_CONTAINERS = ("while", "conditional", "call")
_SHOWN = 8


def trace(folder: str, work: Callable[[], Any]) -> dict[str, float]:
    """Traces `work` into `folder`, and returns the shares of the kinds of operation that took longest."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, create_perfetto_trace=True, profiler_options=options):
        work()
    newest = max(Path(folder).rglob("*.xplane.pb"), key=lambda file: file.stat().st_mtime)
    spent: Counter[str] = Counter()
    for plane in jax.profiler.ProfileData.from_file(str(newest)).planes:
        for line in plane.lines:
            for event in line.events:
                kind = re.sub(r"[._]\d+|\.clone", "", event.name.split()[0].lstrip("%")) if event.name else ""
                if kind not in _CONTAINERS and (line.name == "XLA Ops" or "hlo_op" in dict(event.stats)):
                    spent[kind] += int(event.duration_ns)
    return {kind: round(time / spent.total(), 3) for kind, time in spent.most_common(_SHOWN)}
