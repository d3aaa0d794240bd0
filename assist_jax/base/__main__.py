"""Trains a base tracker from Schema-Guided Dialogue and generated dialogues, and writes it as one file.

python -m assist_jax.base --recipe=base --input=sgd.zip --out=base.safetensors
"""

from pathlib import Path

from assist_jax import commands
from assist_jax.errors import UserError
from assist_jax.runs.api import train_model
from assist_jax.settings import Settings

OWN_FLAGS: commands.FlagGroups = {"Common": "input out data run_dir encoder overwrite"}


def main() -> None:
    """Prepares the corpus, trains the tracker and then its part as a corrector, and packs the result."""
    from assist_jax.base.corpus import write_base_corpus
    from assist_jax.models.base_file import pack

    flags = commands.given_flags()
    settings = Settings(**flags)
    out = Path(settings.required("out", "base.safetensors")).expanduser()
    if out.suffix != ".safetensors" or out.exists():
        raise UserError(f"--out={out} is not a new .safetensors file; name one")
    data = Path(settings.required("data", "DIR")).expanduser()
    write_base_corpus(settings.required("input", "sgd.zip"), data, settings.run.overwrite)
    train_model(stage="aux", **{name: value for name, value in flags.items() if name not in ("input", "out", "stage")})
    pack(Path(settings.run.run_dir).expanduser() / "aux", out)


if __name__ == "__main__":
    commands.run(main, own_flags=OWN_FLAGS, compiles=True)
