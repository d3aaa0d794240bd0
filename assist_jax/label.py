"""Runs the auxiliary tracker over the noisy training set, and stores its predictions as pseudo labels.

assist-jax label --recipe=cpu
"""

from assist_jax import cli


def main() -> None:
    """Writes the pseudo labels, unless they are up to date."""
    config = cli.run_config()
    from assist_jax.runs import executor

    with executor.open_run(config) as run:
        agreement = executor.label(run)["agreement"]
    agreeing = f"{agreement['jga']:.2f}% of {agreement['turns']} turns"
    print(f"{run.shown(run.pseudo_path)}: {agreeing} agree with the noisy labels")


if __name__ == "__main__":
    cli.run(main, many_hosts=True)
