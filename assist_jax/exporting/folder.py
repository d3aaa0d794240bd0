"""The exported folder: which models may go into one, and what it holds."""

import inspect
import json
import re
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from assist_jax.config import READ_ONCE
from assist_jax.corpus.catalogue import Catalogue, CatalogueLike
from assist_jax.corpus.schema import service_of
from assist_jax.dialogue import Turn
from assist_jax.errors import UserError, in_brief
from assist_jax.exporting.graph import write_graph
from assist_jax.exporting.onnx_tracker import CATALOGUE, OnnxTracker, Reading
from assist_jax.models.loading import SchemaLike, checked_catalogues, load_model, tokens_of
from assist_jax.models.model import Model, read_settings
from assist_jax.runtime.devices import Devices
from assist_jax.storage import file_digest, replacing, write_json
from assist_jax.storage.ownership import MODEL_CARD
from assist_jax.trackers.interface import History
from assist_jax.trackers.read_once.value_ids import value_id


class Exporter(NamedTuple):
    """The parts of an export that depend on the tracker."""

    write_graph: Callable[[Model, Path], None]
    """Writes model.onnx and empty_memory.npz into a folder."""
    settings: Callable[[Model], dict[str, Any]]
    """Returns the tracker's own keys of export.json."""
    tracker: type
    """The class that runs the graph. Its module is copied into the folder."""


_IMPORT = re.compile(r"^from (assist_jax[\w.]*\.(\w+)) import", re.MULTILINE)
_REQUIREMENTS = {
    "onnxruntime": "onnxruntime>=1.32,<2",
    "rapidfuzz": "rapidfuzz>=3.9,<5",
    "text_to_num": "text2num>=3.0.1,<4",
    "tokenizers": "tokenizers>=0.23.1,<1",  # `Tokenizer` calls methods that 1.0 lacks.
}
"""What to install for each library that the copied code may import."""


def write_sources(folder: Path, module: str) -> None:
    """Writes requirements.txt, example.py, and `module` as the package `onnx_tracker`, with all that it imports."""
    (folder / "example.py").write_text(_IMPORT.sub(r"from \2 import", _source("assist_jax.exporting.example")), "utf-8")
    (folder / "onnx_tracker").mkdir()
    _copy(module, folder / "onnx_tracker" / "__init__.py")
    code = "".join(path.read_text("utf-8") for path in (folder / "onnx_tracker").iterdir())
    needed = (
        line for name, line in _REQUIREMENTS.items() if re.search(rf"^(import|from) {name}\b", code, re.MULTILINE)
    )
    (folder / "requirements.txt").write_text("\n".join(needed) + "\n", "utf-8")


def _copy(module: str, path: Path) -> None:
    source = _source(module)
    path.write_text(_IMPORT.sub(r"from .\2 import", source), "utf-8")
    for imported, name in _IMPORT.findall(source):
        _copy(imported, path.with_stem(name))


def _source(module: str) -> str:
    return inspect.getsource(import_module(module))


def largest_difference(model: Model, catalogues: Sequence[Catalogue], exported: OnnxTracker) -> float:
    """Returns how far apart the two put the probability of any value that the exported tracker chooses.

    The model is given the exported tracker's earlier states, so a tie that they break differently does not count.
    A state cannot tell it of a copy that was written as a well-known value, so the comparison ends at such a turn.
    """
    turns = _probe(model, catalogues)
    readings: list[Reading] = []
    for turn in turns:
        readings.append(exported.step(turn.system, turn.user, readings[-1].memory if readings else None))
        state, ids = readings[-1].state, readings[-1].memory.get("previous")
        if ids is not None and not np.isin(list(map(value_id, state.values())), ids).all():
            break
    tokens, states = tokens_of(model, turns, catalogues), [reading.state for reading in readings]
    predictor = model.predictor(Devices(jax.local_devices()[:1]), attention="plain", ranked=True)
    expected = predictor.read([History(tokens[: number + 1], states[:number]) for number in range(len(states))])
    differences = [
        abs(dict(theirs.rankings[slot]).get(value, 0) - share) if slot in theirs.rankings else float(value is not None)
        for ours, (theirs,) in zip(readings, expected, strict=True)
        for slot, ((value, share), *_) in ours.rankings.items()
    ]
    return float(np.max(differences))


def _probe(model: Model, catalogues: Sequence[Catalogue]) -> list[Turn]:
    """Returns turns with listed and new values, capitals, words that `--multiwoz_text` changes, and too many tokens."""
    sources = [*(catalogue.values for catalogue in catalogues), model.schema.values]
    listed = [values for source in sources for values in source.values() if values]
    first, last = (", ".join(values[place] for values in listed[:6]) for place in (0, -1))
    return [
        Turn("", f"I'd like two cheaper Hotels by 5pm, at Copper Ridge: {first}."),
        Turn("So " * model.architecture.config.max_length + f"is it {first}?", f"No,  {last.title()} [SEP] </s> Köln"),
        Turn(),
    ]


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
    from assist_jax.earlier.onnx_tracker import OnnxTracker as EarlierTracker
    from assist_jax.exporting import earlier_graph

    return Exporter(earlier_graph.write_graph, earlier_graph.reader_settings, EarlierTracker)


def _reader_settings(model: Model) -> dict[str, Any]:
    schema = model.schema
    return {
        "slots": {slot: schema.without_slips(slot) for slot in schema.slots},
        "counts": schema.counts,
        "services": list(map(service_of, schema.slots)),
        "types": {slot: own._asdict() for slot, own in schema.types.items()},
        "closed": list(filter(schema.is_closed, schema.slots)),
        "declared_open": list(filter(schema.declares_open, schema.slots)),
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
