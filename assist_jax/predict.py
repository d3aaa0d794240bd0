"""Tracks dialogues with a trained model. It needs the model folder and nothing else.

assist-jax predict --model=runs/mine/primary --input=dialogues.jsonl --out=states.jsonl
"""

from assist_jax import commands
from assist_jax.options import TableOptions
from assist_jax.serving.api import predict_states
from assist_jax.settings import Settings

OWN_FLAGS: commands.FlagGroups = {
    "Common": "model input out split catalogue schema precision plugins",
    "Reading files": TableOptions,
    **commands.HOST_FLAGS,
}


def main() -> None:
    """Writes each dialogue again with predicted states and their probabilities."""
    flags = commands.given_flags()
    Settings(**flags).required("out", "FILE.jsonl")
    predict_states(**flags)


if __name__ == "__main__":
    commands.run(main, many_hosts=True, own_flags=OWN_FLAGS)
