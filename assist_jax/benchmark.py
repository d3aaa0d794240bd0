"""Times training and rollout of the paper's AUX-DST, beside two PyTorch baselines.

assist-jax benchmark --encoder=google/bert_uncased_L-2_H-128_A-2 --batch_size=32 --data=data/multiwoz24
assist-jax benchmark --encoder=scratch:L-12_H-768_A-12 --baselines= --profile
"""

import json

from assist_jax import cli
from assist_jax.reports.speed_tables import speed_table
from assist_jax.timing.harness import run_benchmark


def main() -> None:
    """Prints the speeds."""
    results = run_benchmark(cli.run_config(), cli.benchmark_config())
    print(json.dumps(results, indent=1) if cli.FLAGS.json else speed_table(results))


if __name__ == "__main__":
    cli.run(main)
