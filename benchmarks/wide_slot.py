"""Times the rollout of `fast.cfg`'s tracker as it is, and with 20,000 candidates in one slot.

python benchmarks/wide_slot.py data/multiwoz24
"""

import itertools
import sys
import time
from dataclasses import replace
from statistics import median

from assist_jax.runtime.devices import Devices
from assist_jax.runtime.process import keep_freed_memory
from assist_jax.settings import Settings
from assist_jax.trackers.interface import tokenize
from assist_jax_timing.workload import build_workload, plain_words, random_cache

CANDIDATES, DIALOGUES = 20_000, 200


def main() -> None:
    """Prints both rates, and the median ratio of five pairs of runs."""
    keep_freed_memory()
    workload = build_workload(replace(Settings("fast").run, data=sys.argv[1]), DIALOGUES)
    plain = workload.model
    slot, values = max(plain.schema.values.items(), key=lambda pair: len(pair[1]))
    invented = map(" ".join, itertools.permutations(plain_words()[:200], 2))
    schema = replace(plain.schema, values={**plain.schema.values, slot: (*values, *invented)[:CANDIDATES]})
    wide = replace(plain, schema=schema, cache=random_cache(plain.architecture.shape.hidden_size, schema))
    sides = [(model.predictor(Devices()), tokenize(model.inputs, workload.dialogues)) for model in (plain, wide)]
    seconds: list[list[float]] = [[], []]
    for _ in range(6):
        for own, (predictor, tokens) in zip(seconds, sides, strict=True):
            began = time.perf_counter()
            predictor.track(tokens)
            own.append(time.perf_counter() - began)
    for count, own in zip((len(values), CANDIDATES), seconds, strict=True):  # The first run compiled.
        print(f"{count:,} candidates in {slot}: {len(workload.turn_lengths) / median(own[1:]):.0f} turns/s")
    print(f"{median(b / a for a, b in zip(seconds[0][1:], seconds[1][1:], strict=True)):.2f} times as long")


if __name__ == "__main__":
    main()
