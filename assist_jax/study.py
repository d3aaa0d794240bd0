"""Runs one of the paper's experiments, and writes its table and plot to RUN_DIR/studies/NAME.

assist-jax study --recipe=demo --study=alpha --alphas=0,0.5,1,auto --seeds=0,1
assist-jax study --recipe=cpu_study --input=multiwoz2.4 --study=main
"""

import json

from assist_jax import cli
from assist_jax.api.training import prepare_if_given
from assist_jax.commands import given_flags
from assist_jax.runtime.console import log
from assist_jax.settings import Settings
from assist_jax.studies.config import STUDIES


def main() -> None:
    """Trains the models that no earlier study has, and prints the tables."""
    name = cli.required("study", f"NAME, one of {', '.join(STUDIES)}")
    config, study = cli.run_config(), cli.study_config()
    prepare_if_given(Settings(**given_flags()), config)
    from assist_jax.runs import executor
    from assist_jax.studies.catalogue import run_study

    with executor.open_run(config) as run:
        findings, record = run_study(run, study)
    print(json.dumps(record, indent=1) if cli.FLAGS.json else findings.text())
    log.info(f"wrote table.json, table.md and plot.svg to {run.shown(run.folder / 'studies' / name)}")


if __name__ == "__main__":
    cli.run(main)
