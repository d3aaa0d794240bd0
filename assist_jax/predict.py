"""Tracks dialogues with a trained model. It needs the model folder and nothing else.

assist-jax predict --model=runs/cpu/primary --input=dialogues.jsonl --out=states.jsonl
"""

from pathlib import Path

from assist_jax import cli
from assist_jax.console import log
from assist_jax.corpus import jsonl
from assist_jax.corpus.dialogue import count_turns
from assist_jax.corpus.intake import read_split
from assist_jax.errors import UserError


def main() -> None:
    """Writes each dialogue again with predicted states and their probabilities."""
    folder = cli.required("model", "RUN_DIR/primary")
    source, out = (Path(cli.required(name, "FILE.jsonl")).expanduser() for name in ("input", "out"))
    dialogues = read_split(str(source), cli.FLAGS.split, cli.table_options(), keep_empty=True).dialogues
    if out.is_dir() or (out.exists() and source.exists() and out.samefile(source)):
        raise UserError(f"--out={out} is {'a folder' if out.is_dir() else 'the input'}; name a new file")
    from assist_jax.devices import Devices, keep_compilations
    from assist_jax.hosts import lead
    from assist_jax.inference.rollout import Predictor
    from assist_jax.models.model import Model
    from assist_jax.remote import local_model

    keep_compilations()
    with local_model(folder) as copy:
        predicted = Predictor(Model.load(copy), Devices()).rollout(dialogues, title="predict")
    lead(lambda: jsonl.write(out, predicted))
    log.info(f"wrote {out}: {len(dialogues)} dialogues, {count_turns(dialogues)} turns")


if __name__ == "__main__":
    cli.run(main, many_hosts=True)
