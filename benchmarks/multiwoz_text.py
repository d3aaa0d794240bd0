"""Compares `normalise_text` with the published preprocessing of MultiWOZ, and prints JSON.

    python benchmarks/multiwoz_text.py RAW PROCESSED

RAW is a file of raw dialogues, and PROCESSED is a preprocessed corpus, with its splits, that has some of the same ones.
Two utterances count as equal if `bert-base-uncased` gives them the same tokens.
"""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from assist_jax.corpus.intake import read_corpus
from assist_jax.corpus.readers import read_file
from assist_jax.dialogue import Dialogue
from assist_jax.encoders.loading import load_encoder
from assist_jax.text.multiwoz_text import normalise_text


def utterances(dialogues: Iterable[Dialogue]) -> list[str]:
    """Returns what was said, in order, without the system's silence before each first turn."""
    return [text for d in dialogues for text in [text for turn in d.turns for text in (turn.system, turn.user)][1:]]


def count_equal(encode: Callable[[Sequence[str]], list[list[int]]], ours: list[str], theirs: list[str]) -> int:
    """Returns the number of places at which two lists of texts have the same tokens."""
    return sum(a == b for a, b in zip(encode(ours), encode(theirs), strict=True))


def main() -> None:
    """Counts the raw utterances that equal their processed copies, and the processed ones that stay unchanged."""
    parts = read_corpus(sys.argv[2], {}).values()
    processed = {d.id.removesuffix(".json"): d for part in parts for d in part.dialogues}
    pairs = [(d, processed.get(d.id.removesuffix(".json"))) for d in read_file(Path(sys.argv[1]))]
    both = [(raw, done) for raw, done in pairs if done and len(raw.turns) == len(done.turns)]
    raw, wanted = (utterances(side) for side in zip(*both, strict=True))
    encode, everything = load_encoder("bert-base-uncased").tokenizer.encode, utterances(processed.values())
    counts = {
        "raw_utterances": len(raw),
        "equal_before": count_equal(encode, raw, wanted),
        "equal_after": count_equal(encode, list(map(normalise_text, raw)), wanted),
        "processed_utterances": len(everything),
        "unchanged": count_equal(encode, list(map(normalise_text, everything)), everything),
    }
    print(json.dumps(counts, indent=1))


if __name__ == "__main__":
    main()
