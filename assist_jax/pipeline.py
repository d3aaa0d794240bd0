"""Runs all of ASSIST: embed, aux, label, primary, evaluate. Finished stages are skipped.

assist-jax pipeline --recipe=demo
assist-jax pipeline --recipe=cpu --input=multiwoz24.zip
"""

import json
from pathlib import Path

from assist_jax import cli
from assist_jax.corpus.prepared import read_splits, write_prepared


def main() -> None:
    """Prepares the corpus if one is given, runs the stages, and prints the closing table."""
    config, files = cli.run_config(), cli.split_files()
    # The demo recipe names its corpus, which must not stand in the way of a --data of the user's own.
    own_data = cli.FLAGS.input == "demo" and not files and (Path(config.data).expanduser() / "schema.json").exists()
    if (cli.FLAGS.input or files) and not own_data:
        data = Path(cli.required("data", "DIR, where the prepared corpus goes")).expanduser()
        splits = read_splits(cli.FLAGS.input, files)
        write_prepared(data, splits, config.candidates or "train_dev", cli.FLAGS.schema, config.overwrite)
    from assist_jax.reports.run_tables import scores_table
    from assist_jax.runs import assist, stages

    with stages.open_run(config) as run:
        results = assist.run_assist(run)
    print(json.dumps(results, indent=1) if cli.FLAGS.json else scores_table(results))


if __name__ == "__main__":
    cli.run(main)
