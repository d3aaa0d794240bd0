"""Tells whether one core can build training batches as fast as eight chips take them.

    python benchmarks/host_batches.py data/multiwoz24

The batches are those of `best_gpu.cfg`, with its batch size on each chip, and with invented names. Copying them to the
chips is not timed.
"""

import sys
import time
from dataclasses import replace

from assist_jax.settings import Settings
from assist_jax.training.batches import Batches
from assist_jax_timing.workload import build_workload, timed_config

CHIPS, TOKENS_A_CHIP = 8, 600_000
TOKENIZER = "google/bert_uncased_L-2_H-128_A-2"
"""It has BERT-base's vocabulary, and is quicker to load."""


def main() -> None:
    """Prints the time to pack the training set, and the rate at which batches are then built."""
    config = replace(timed_config(Settings("best_gpu")), data=sys.argv[1], encoder=TOKENIZER)
    workload, training = build_workload(config, sys.maxsize), config.training
    began = time.process_time()
    batches = Batches(
        workload.model.architecture, workload.examples, CHIPS * training.batch_size, 0, CHIPS, training.row_tokens
    )
    packed, tokens = time.process_time(), int(workload.examples.lengths.sum())
    for number in range(5 * batches.steps):
        batches.share(number, 0, 1)
    rate = 5 * tokens / (time.process_time() - packed)
    layout = batches.padded
    print(f"{tokens:,} tokens are packed in {packed - began:.1f} s, into steps of {layout.rows} x {layout.tokens}")
    print(f"{tokens / (batches.steps * layout.rows * layout.tokens):.1%} of an epoch's tokens are real")
    print(f"one core builds {rate:,.0f} tokens/s, so {CHIPS} chips need {CHIPS * TOKENS_A_CHIP / rate:.2f} cores")


if __name__ == "__main__":
    main()
