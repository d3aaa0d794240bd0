"""Turns a corpus into a prepared folder.

assist-jax prepare --input=multiwoz24.zip --out=data/multiwoz24
assist-jax prepare --train=noisy.jsonl --dev=clean.jsonl --test=test.jsonl --out=data/mine
"""

from pathlib import Path

from assist_jax import cli
from assist_jax.corpus.prepared import read_splits, write_prepared
from assist_jax.reports.run_tables import corpus_table


def main() -> None:
    """Reads the corpus, writes the folder, and says what it holds."""
    config, files = cli.run_config(), cli.split_files()
    corpus = cli.FLAGS.input if files else cli.required("input", "FOLDER_OR_ZIP, or --train=FILE and --dev=FILE")
    out = Path(cli.FLAGS.out or config.data or cli.required("out", "DIR")).expanduser()
    splits = read_splits(corpus, files)
    schema = write_prepared(out, splits, config.candidates or "train_dev", cli.FLAGS.schema, config.overwrite)
    print(corpus_table(splits, schema), f"Prepared {out}", sep="\n")


if __name__ == "__main__":
    cli.run(main)
