"""Runs one of the paper's experiments, and writes its tables and plot to RUN_DIR/studies/NAME.

assist-jax study --recipe=demo --study=alpha --alphas=0,0.5,1,auto --seeds=0,1
assist-jax study --recipe=cpu_study --input=multiwoz2.4 --study=main
"""

from assist_jax import commands
from assist_jax.options import StudyConfig
from assist_jax.studies.api import run_study

OWN_FLAGS: commands.FlagGroups = {
    "Common": "study seeds alphas trackers recipe input data run_dir json plugins",
    "Studies": StudyConfig,
    **commands.STAGE_FLAGS,
    **commands.CORPUS_FLAGS,
}


def main() -> None:
    """Trains the models that no earlier study has, and prints the tables."""
    study = run_study(**commands.given_flags())
    commands.show(study.record, lambda _: study.text)


if __name__ == "__main__":
    commands.run(main, own_flags=OWN_FLAGS, compiles=True)
