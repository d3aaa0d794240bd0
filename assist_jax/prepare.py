"""Turns a corpus into a prepared folder.

assist-jax prepare --input=multiwoz2.4 --out=data/multiwoz24
assist-jax prepare --train=noisy.jsonl --dev=clean.jsonl --test=test.jsonl --out=data/mine
assist-jax prepare --input=turns.csv --clean_ids=checked.txt --out=data/mine
"""

from assist_jax import commands
from assist_jax.preparing import intake_table, load_corpus
from assist_jax.settings import Settings

OWN_FLAGS: commands.FlagGroups = {
    "Common": "input train dev test clean_ids noisy_dev columns blank_rows out data overwrite json recipe plugins",
    **commands.CORPUS_FLAGS,
}


def main() -> None:
    """Reads the corpus, writes the folder, and says what it holds."""
    flags = commands.given_flags()
    flags["out"] = flags.get("out") or flags.get("data") or Settings(**flags).required("out", "DIR")
    corpus = load_corpus(**flags)
    commands.show(corpus.summary, lambda summary: f"{intake_table(summary)}\nPrepared {corpus.folder}")


if __name__ == "__main__":
    commands.run(main, own_flags=OWN_FLAGS)
