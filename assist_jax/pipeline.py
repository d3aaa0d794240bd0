"""Runs all of ASSIST: embed, aux, label, primary, evaluate. Finished stages are skipped.

assist-jax pipeline --recipe=demo
assist-jax pipeline --recipe=cpu --input=multiwoz2.4
"""

import json

from assist_jax import cli
from assist_jax.api.training import prepare_if_given
from assist_jax.commands import given_flags
from assist_jax.settings import Settings


def main() -> None:
    """Prepares the corpus if one is given, runs the stages, and prints the closing table."""
    config = cli.run_config()
    prepare_if_given(Settings(**given_flags()), config)
    from assist_jax.reports.run_tables import scores_table
    from assist_jax.runs import assist, executor

    with executor.open_run(config) as run:
        results = assist.run_assist(run)
    print(json.dumps(results, indent=1) if cli.FLAGS.json else scores_table(results))


if __name__ == "__main__":
    cli.run(main, many_hosts=True)
