"""The exported folder: which models may go into one, and what it holds."""

from pathlib import Path

from assist_jax.batching.examples import Role
from assist_jax.batching.mentions import Mentions
from assist_jax.errors import UserError, in_brief
from assist_jax.exporting.checking import largest_difference
from assist_jax.exporting.graph import write_graph
from assist_jax.exporting.onnx_tracker import OnnxTracker
from assist_jax.exporting.sources import write_sources
from assist_jax.inference.loading import load_model
from assist_jax.storage import file_digest, replacing, write_json
from assist_jax.trackers.model import Model, read_settings

_TOLERANCE = 2e-3
"""The most that a probability may differ. Rounding stays far below it, and a wrong operation goes far above."""
_CARD = "MODEL_CARD.md"


def write_export(source: Path, folder: Path) -> None:
    """Exports the model in `source` to `folder`, which is written only if the result agrees with the model."""
    stored, model = read_settings(source), load_model(source)
    _require_read_once(model, source)
    refusal = f"{source}, with its {model.architecture.shape.family} encoder, cannot be exported"
    with replacing(folder) as draft:
        draft.mkdir()
        try:
            write_graph(model, draft)
        except NotImplementedError as error:
            raise UserError(f"{refusal}: jax2onnx lacks an operation ({in_brief(error)}); use serve") from error
        write_sources(draft)
        (draft / "tokenizer.json").write_text(model.tokenizer.to_json(), encoding="utf-8")
        if (source / _CARD).is_file():
            (draft / _CARD).write_bytes((source / _CARD).read_bytes())
        _write_settings(model, stored["id"], draft)
        difference = largest_difference(model, OnnxTracker(draft, providers=["CPUExecutionProvider"]))
        if not difference <= _TOLERANCE:
            raise UserError(f"{refusal}: the converted tracker's probabilities differ by {difference:.2g}; use serve")


def _require_read_once(model: Model, source: Path) -> None:
    if (kind := model.architecture.kind) != "read_once":
        raise UserError(
            f"the tracker in {source} is {kind}, and only read_once can be exported; "
            "train one with --primary_model=read_once, or use serve"
        )
    if model.architecture.open_vocabulary:
        raise UserError(f"{source} has --open_values, and an exported tracker gives only candidates; use serve")


def _write_settings(model: Model, model_id: str, folder: Path) -> None:
    """Writes export.json, which has what the Python beside the graph needs, and the digest of every other file."""
    config, files = model.architecture.config, sorted(path for path in folder.rglob("*") if path.is_file())
    settings = {
        "model_id": model_id,
        "files": {path.relative_to(folder).as_posix(): file_digest(path) for path in files},
        "max_length": config.max_length,
        "multiwoz_text": config.multiwoz_text,
        "roles": [Role.OPENING, Role.SYSTEM, Role.OPENING, Role.USER, Role.CLOSING],
        "slots": model.schema.values,
        "mentions": list(Mentions(model.tokenizer, model.schema).numbers),
    }
    write_json(folder / "export.json", "export", settings)
