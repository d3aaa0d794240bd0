"""Times training and rollout of a tracker. The paper's AUX-DST is timed beside two PyTorch baselines.

assist-jax benchmark --encoder=google/bert_uncased_L-2_H-128_A-2 --batch_size=32 --data=data/multiwoz24
assist-jax benchmark --encoder=scratch:L-12_H-768_A-12 --baselines= --profile
"""

from assist_jax import commands
from assist_jax.config import BenchmarkConfig, ModelConfig, TrainingConfig
from assist_jax_timing.api import measure_speed, speed_table

OWN_FLAGS: commands.FlagGroups = {
    "Common": "recipe encoder batch_size data baselines run_secs profile json",
    "Timing": BenchmarkConfig,
    "Training": TrainingConfig,
    "The tracker": ModelConfig,
}


def main() -> None:
    """Prints the speeds."""
    commands.show(measure_speed(**commands.given_flags()), speed_table)


if __name__ == "__main__":
    commands.run(main, own_flags=OWN_FLAGS)
