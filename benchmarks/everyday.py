"""Tries a tracker with MultiWOZ's slots on everyday sentences, in wordings that training never generates.

python benchmarks/everyday.py runs/multiwoz24/primary
"""

import argparse
import tomllib
from pathlib import Path
from typing import Any

from assist_jax import Tracker, Turn
from assist_jax.dialogue import DONTCARE


def wrong_slots(tracker: Tracker, opening: dict[str, Any], said: str, changes: dict[str, str]) -> dict[str, str]:
    """Returns the slots that are wrong after a sentence, with what they hold. The opening's state is given."""
    turns = (Turn("", opening["user"], opening["state"]), Turn(opening["system"], said))
    (reading,) = tracker.last_readings([turns])
    found, wanted = reading.state, opening["state"] | changes
    accepted = {slot: (value.casefold(),) if value else ("", DONTCARE) for slot, value in wanted.items()}
    return {
        s: found.get(s, "") for s in sorted({*found, *wanted}) if found.get(s, "").casefold() not in accepted.get(s, ())
    }


def main() -> None:
    """Prints the share of sentences of each kind after which the whole state is right."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--cases", type=Path, default=Path(__file__).with_suffix(".toml"))
    parser.add_argument("--errors", action="store_true", help="also print each sentence that goes wrong")
    arguments = parser.parse_args()
    tracker, listed, right = Tracker.load(arguments.model), tomllib.loads(arguments.cases.read_text("utf-8")), 0
    for kind, cases in listed["cases"].items():
        errors = {said: wrong_slots(tracker, listed["openings"][name], said, changes) for name, said, changes in cases}
        right += (count := sum(not own for own in errors.values()))
        print(f"{kind:36}{count:3} of {len(cases)}")
        for said, own in errors.items():
            if own and arguments.errors:
                print(f"    {said}  {own}")
    total = sum(map(len, listed["cases"].values()))
    print(f"{'all':36}{right:3} of {total} ({100 * right / total:.0f}%)")


if __name__ == "__main__":
    main()
