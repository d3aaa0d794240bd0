"""Scores a trained tracker by a rollout.

assist-jax evaluate --recipe=cpu --stage=primary --split=test
"""

import json

from assist_jax import cli


def main() -> None:
    """Prints the scores, and stores the predictions in the run folder."""
    config, stage = cli.run_config(), cli.FLAGS.stage or "primary"
    from assist_jax.reports.run_tables import scores_table
    from assist_jax.runs import evaluation, executor, results

    with executor.open_run(config, exclusive=False) as run:
        outcome = evaluation.evaluate(run, stage, cli.FLAGS.split)
        results.record(run, {stage: outcome})
    print(json.dumps(outcome.report, indent=1) if cli.FLAGS.json else scores_table({stage: outcome.report}))


if __name__ == "__main__":
    cli.run(main, many_hosts=True)
