"""Turns a corpus into a prepared folder.

assist-jax prepare --input=multiwoz2.4 --out=data/multiwoz24
assist-jax prepare --train=noisy.jsonl --dev=clean.jsonl --test=test.jsonl --out=data/mine
assist-jax prepare --input=turns.csv --clean_ids=checked.txt --out=data/mine
"""

import json
from pathlib import Path
from typing import Any

from assist_jax import cli
from assist_jax.config import RunConfig
from assist_jax.console import log
from assist_jax.corpus.intake import read_corpus
from assist_jax.corpus.prepared import describe, write_prepared
from assist_jax.corpus.readers import uncollected
from assist_jax.reports.run_tables import intake_table


def main() -> None:
    """Reads the corpus, writes the folder, and says what it holds."""
    config = cli.run_config()
    if not cli.split_files():
        cli.required("input", "CORPUS, or --train=FILE and --dev=FILE")
    out = Path(cli.FLAGS.out or config.data or cli.required("out", "DIR")).expanduser()
    account = _prepare(config, out)
    print(json.dumps(account, indent=1) if cli.FLAGS.json else f"{intake_table(account)}\nPrepared {out}")


def prepare_if_given(config: RunConfig) -> None:
    """For the commands that train: prepares `--data` first, if the flags name a corpus."""
    # The demo recipe names its corpus, which must not stand in the way of a --data of the user's own.
    own_data = cli.FLAGS.input == "demo" and (Path(config.data).expanduser() / "schema.json").exists()

    def prepare() -> None:
        if cli.split_files() or (cli.FLAGS.input and not own_data):
            data = Path(cli.required("data", "DIR, where the prepared corpus goes")).expanduser()
            for line in intake_table(_prepare(config, data)).splitlines():
                log.info(line)

    if not cli.FLAGS.coordinator:
        prepare()
        return
    from assist_jax.hosts import lead

    lead(prepare)
    if not Path(config.data).expanduser().is_dir():  # This host has a disk of its own.
        prepare()


def _prepare(config: RunConfig, out: Path) -> dict[str, Any]:
    options, candidates = cli.split_options(), config.candidates or "train_dev"
    with uncollected():
        parts = read_corpus(cli.FLAGS.input, cli.split_files(), cli.table_options(), options)
        splits = {split: part.dialogues for split, part in parts.items()}
        schema = write_prepared(out, splits, candidates, cli.FLAGS.schema, config.overwrite, options.label_noise)
        return describe(parts, schema)


if __name__ == "__main__":
    cli.run(main)
