"""Writes a read-once tracker as a folder that runs on onnxruntime, without JAX.

assist-jax export --model=runs/fast/primary --format=onnx --out=exported
assist-jax export --model=runs/fast/primary --catalogue=hotels.json --schema=spa.json --out=exported
"""

from assist_jax import commands
from assist_jax.exporting.api import export_model

OWN_FLAGS: commands.FlagGroups = {"Common": "model out format catalogue schema"}


def main() -> None:
    """Converts the tracker, checks the result against it, and writes the folder."""
    export_model(**commands.given_flags())


if __name__ == "__main__":
    commands.run(main, own_flags=OWN_FLAGS)
