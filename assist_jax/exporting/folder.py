"""The exported folder: which models may go into one, and what it holds."""

import json
from pathlib import Path
from typing import Any

from assist_jax.config import READ_ONCE
from assist_jax.corpus.catalogue import CatalogueLike
from assist_jax.corpus.schema import service_of
from assist_jax.errors import UserError, in_brief
from assist_jax.exporting.checking import largest_difference
from assist_jax.exporting.exporter import Exporter
from assist_jax.exporting.graph import write_graph
from assist_jax.exporting.onnx_tracker import CATALOGUE, OnnxTracker
from assist_jax.exporting.sources import write_sources
from assist_jax.inference.loading import SchemaLike, checked_catalogues, load_model
from assist_jax.storage import file_digest, replacing, write_json
from assist_jax.storage.ownership import MODEL_CARD
from assist_jax.trackers.model import Model, read_settings

_TOLERANCE = 2e-3
"""The most that a probability may differ. Rounding stays far below it, and a wrong operation goes far above."""


def write_export(
    source: Path, folder: Path, catalogue: CatalogueLike | None = None, schema: SchemaLike | None = None
) -> None:
    """Exports the model in `source` to `folder`, which is written only if the result agrees with the model.

    Args:
        source: The model folder.
        folder: The folder to write.
        catalogue: Values that the exported tracker uses unless it is loaded with others.
        schema: Further slots and candidates, which become part of the graph.
    """
    stored, model = read_settings(source), load_model(source, schema)
    exporter, catalogues = _exporter(model, source), checked_catalogues(model, catalogue)
    refusal = f"{source}, with its {model.architecture.shape.family} encoder, cannot be exported"
    with replacing(folder) as draft:
        draft.mkdir()
        try:
            exporter.write_graph(model, draft)
        except NotImplementedError as error:
            raise UserError(f"{refusal}: jax2onnx lacks an operation ({in_brief(error)}); use serve") from error
        write_sources(draft, exporter.tracker.__module__)
        (draft / "tokenizer.json").write_text(model.tokenizer.to_json(), encoding="utf-8")
        if catalogues:
            (draft / CATALOGUE).write_text(json.dumps(catalogues[0].values, ensure_ascii=False), encoding="utf-8")
        if (source / MODEL_CARD).is_file():
            (draft / MODEL_CARD).write_bytes((source / MODEL_CARD).read_bytes())
        _write_settings(model, {"model_id": stored["id"], **exporter.settings(model)}, draft)
        exported = exporter.tracker(draft, providers=["CPUExecutionProvider"])
        if not (difference := largest_difference(model, catalogues, exported)) <= _TOLERANCE:
            raise UserError(f"{refusal}: the converted tracker's probabilities differ by {difference:.2g}; use serve")


def _exporter(model: Model, source: Path) -> Exporter:
    """Returns the parts of this model's export, or refuses a kind of tracker that has none."""
    kind, config = model.architecture.kind, model.architecture.config
    if kind not in READ_ONCE:
        raise UserError(
            f"the tracker in {source} is {kind}, and only read_once can be exported; "
            "train one with --primary_model=read_once, or use serve"
        )
    if not config.earlier:
        return Exporter(write_graph, _reader_settings, OnnxTracker)
    if kind == "corrector" or config.open_values:
        raise UserError(
            f"{source} is a {'copying tracker' if config.open_values else kind} of an earlier release, "
            "which cannot be exported; train it again in a new run, or use serve"
        )
    from assist_jax.earlier.read_once.export import EXPORTER

    return EXPORTER


def _reader_settings(model: Model) -> dict[str, Any]:
    schema = model.schema
    return {
        "slots": {slot: schema.without_slips(slot) for slot in schema.slots},
        "counts": schema.counts,
        "services": list(map(service_of, schema.slots)),
        "types": {slot: own._asdict() for slot, own in schema.types.items()},
        "closed": list(filter(schema.is_closed, schema.slots)),
    }


def _write_settings(model: Model, own: dict[str, Any], folder: Path) -> None:
    """Writes export.json, which has what the Python beside the graph needs, and the digest of every other file."""
    config, files = model.architecture.config, sorted(path for path in folder.rglob("*") if path.is_file())
    settings = {
        "files": {path.relative_to(folder).as_posix(): file_digest(path) for path in files},
        "max_length": config.max_length,
        "multiwoz_text": config.multiwoz_text,
        "slots": model.schema.values,
    }
    write_json(folder / "export.json", "export", settings | own)
