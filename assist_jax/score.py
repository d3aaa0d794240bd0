"""Scores and compares any trackers' predictions. It needs no model, network or accelerator.

assist-jax score --predictions=trippy.json
assist-jax score --predictions=ours.jsonl,pptod.json --gold=multiwoz24.zip --report=scores.html
"""

import os

from assist_jax import commands
from assist_jax.config import ScoringConfig
from assist_jax.options import TableOptions
from assist_jax.scoring.api import score_predictions
from assist_jax.scoring.tables import TABLES, overview, remarks

OWN_FLAGS: commands.FlagGroups = {
    "Common": "predictions gold split columns lenient report json plugins",
    "Tables": "table export fga_lambda",
    "Matching": ScoringConfig,
    "Reading files": TableOptions,
}


def main() -> None:
    """Prints the scores, and writes the report and the exported tables."""
    os.environ["JAX_PLATFORMS"] = "cpu"  # An accelerator would be slower to start, and may be busy training.
    flags = commands.given_flags()
    board, table = score_predictions(**flags), flags.get("table", "scores")
    text = overview(board) if table == "scores" else "\n".join([TABLES[table](board).text(), *remarks(board)])
    first, *others = board["systems"].values()
    commands.show(board if others else first, lambda _: text)


if __name__ == "__main__":
    commands.run(main, own_flags=OWN_FLAGS)
