"""Sends a model and its card to the Hugging Face hub, where it is private unless you say otherwise.

assist-jax push --model=runs/mine/primary --out=OWNER/MODEL
"""

from assist_jax import commands
from assist_jax.models.pushing import push_model

OWN_FLAGS: commands.FlagGroups = {"Flags": "model out public overwrite plugins"}


def main() -> None:
    """Sends the model, and prints the name that loads it."""
    print(push_model(**commands.given_flags()))


if __name__ == "__main__":
    commands.run(main, own_flags=OWN_FLAGS)
