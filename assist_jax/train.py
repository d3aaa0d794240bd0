"""Trains one tracker: the auxiliary one on the clean set, or the primary one on noisy and pseudo labels.

assist-jax train --recipe=cpu --stage=aux
assist-jax train --recipe=cpu --stage=primary --alpha=0.4
"""

from assist_jax import cli


def main() -> None:
    """Trains the stage, unless it is done."""
    config, stage = cli.run_config(), cli.required("stage", "aux or --stage=primary")
    from assist_jax.runs import executor

    with executor.open_run(config) as run:
        training = executor.train(run, stage)
    best = f"{training['validation_metric'].upper()} {max(training['validation_scores']):.2f}"
    print(f"{run.shown(run.folder / stage)}: {training['validation']} {best} at epoch {training['best_epoch']}")


if __name__ == "__main__":
    cli.run(main, many_hosts=True)
