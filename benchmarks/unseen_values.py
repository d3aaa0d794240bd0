"""How well predictions do on the test turns that hold a value which is no candidate.

python benchmarks/unseen_values.py runs/mine/data runs/mine/primary runs/mine/predictions/primary_test.jsonl
"""

import sys
from pathlib import Path

from assist_jax.auditing.evidence import compared
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.readers import read_file
from assist_jax.corpus.schema import Schema


def main() -> None:
    """Counts right states, and right values, among those that a closed tracker cannot get."""
    data, model, predictions = map(Path, sys.argv[1:])
    known = {(slot, compared(slot, value)) for slot, value in Schema.load(model / "schema.json", "name a model").index}
    predicted = {dialogue.id: dialogue.states for dialogue in read_file(predictions)}
    turns, values = [], []
    for dialogue in Prepared(data).split("test"):
        for states in zip(dialogue.states, predicted[dialogue.id], strict=True):
            gold, ours = ({(slot, compared(slot, value)) for slot, value in state.items()} for state in states)
            turns += [gold == ours] if gold - known else []
            values += [(pair in ours, "|" in str(pair[1])) for pair in gold - known]
    single = [right for right, several in values if not several]
    print(f"{len(turns)} turns hold a value that is no candidate; the whole state is right in {sum(turns)}")
    print(f"{sum(right for right, _ in values)} of those {len(values)} values are right")
    print(f"without those that join several (a|b), {sum(single)} of {len(single)}")


if __name__ == "__main__":
    main()
