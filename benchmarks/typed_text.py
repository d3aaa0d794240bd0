"""Scores a MultiWOZ tracker on the same dev dialogues as people typed them, and as the corpus normalised them.

    python benchmarks/typed_text.py runs/multiwoz24 multiwoz21.zip RAW

RAW holds the raw dev dialogues, of which only the text is used. Those that the run has in its clean set are left out.
"""

import sys
from dataclasses import replace
from pathlib import Path

from assist_jax import Dialogue, Tracker
from assist_jax.corpus.intake import read_corpus
from assist_jax.corpus.multiwoz import usual_id
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.readers import read_file
from assist_jax.scoring.scores import score


def with_text(labelled: Dialogue, typed: Dialogue) -> Dialogue:
    """Returns one dialogue's labels with the other's text."""
    pairs = zip(labelled.turns, typed.turns, strict=True)
    return replace(labelled, turns=tuple(replace(turn, system=own.system, user=own.user) for turn, own in pairs))


def main(run: str, normalised: str, raw: str) -> None:
    """Prints the two scores."""
    seen = {usual_id(dialogue.id) for dialogue in Prepared(Path(run, "data")).split("dev")}
    typed = {usual_id(d.id): d for d in read_file(Path(raw)) if usual_id(d.id) not in seen}
    pairs = ((d, typed.get(usual_id(d.id))) for d in read_corpus(normalised, {})["dev"].dialogues)
    gold, retyped = zip(
        *((d, with_text(d, own)) for d, own in pairs if own and len(own.turns) == len(d.turns)), strict=True
    )
    tracker = Tracker.load(Path(run, "primary"))
    for title, dialogues in (("normalised", gold), ("as typed", retyped)):
        found = score(dialogues, tracker.track(dialogues), tuple(tracker.slots)).summary()
        print(f"JGA on {len(gold)} dialogues, {title}: {found['jga']:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
