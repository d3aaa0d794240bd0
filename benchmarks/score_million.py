"""Times `score` on a million turns, parsing included. The target is 30 seconds and 2 GB on two cores.

python benchmarks/score_million.py GOLD.jsonl PREDICTIONS.jsonl

The two files, such as a prepared test.jsonl and a run's predictions for it, are repeated under new ids.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

TURNS = 1_000_000


def nested(state: dict[str, str]) -> dict[str, dict[str, str]]:
    """A state as the FGA/GCA layout holds it."""
    domains: dict[str, dict[str, str]] = {}
    for slot, value in state.items():
        domain, _, name = slot.partition("-")
        domains.setdefault(domain, {})[name] = value
    return domains


def write_files(folder: Path, gold: list[Any], predicted: list[Any]) -> None:
    """Writes gold.jsonl, predicted.jsonl, and both.json in the FGA/GCA layout."""
    copies = math.ceil(TURNS / sum(len(dialogue["turns"]) for dialogue in gold))
    for name, dialogues in (("gold", gold), ("predicted", predicted)):
        turns = [json.dumps(dialogue["turns"]) for dialogue in dialogues]
        with (folder / f"{name}.jsonl").open("w") as file:
            file.writelines(f'{{"id": "MUL{n}", "turns": {text}}}\n' for n, text in enumerate(turns * copies))
    both = [
        json.dumps(
            {
                turn: {"gt": nested(g["state"]), "pr": nested(p["state"])}
                for turn, (g, p) in enumerate(zip(truth["turns"], guess["turns"], strict=True))
            }
        )
        for truth, guess in zip(gold, predicted, strict=True)
    ]
    with (folder / "both.json").open("w") as file:
        file.writelines(f'{"," if n else "{"}"MUL{n}": {text}' for n, text in enumerate(both * copies))
        file.write("}")


def main() -> None:
    """Prints the time and peak memory of each layout."""
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    gold, predicted = ([json.loads(line) for line in Path(name).read_bytes().splitlines()] for name in sys.argv[1:])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder, gold, predicted)
        for files in ({"predictions": "both.json"}, {"predictions": "predicted.jsonl", "gold": "gold.jsonl"}):
            flags = [f"--{flag}={folder / file}" for flag, file in files.items()]
            began = time.monotonic()
            with subprocess.Popen(
                [sys.executable, "-m", "assist_jax.score", "--json", *flags], stdout=subprocess.PIPE
            ) as run:
                assert run.stdout is not None
                report, usage = json.load(run.stdout), os.wait4(run.pid, 0)[2]
            megabytes = sum((folder / file).stat().st_size for file in files.values()) / 1e6
            print(
                f"{report['layout']}: {report['turns']} turns in {megabytes:.0f} MB, JGA {report['jga']:.2f}, "
                f"{time.monotonic() - began:.1f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
            )


if __name__ == "__main__":
    main()
