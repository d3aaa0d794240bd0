"""Copies the Python that an exported tracker runs with, which is this package's own with its imports renamed."""

import inspect
import re
from importlib import import_module
from pathlib import Path

_IMPORT = re.compile(r"^from (assist_jax[\w.]*\.(\w+)) import", re.MULTILINE)
_REQUIREMENTS = "onnxruntime>=1.32,<2\ntokenizers>=0.23.1,<1\n"
"""`Tokenizer` calls methods that tokenizers 1.0 lacks."""


def write_sources(folder: Path, module: str) -> None:
    """Writes requirements.txt, example.py, and `module` as the package `onnx_tracker`, with all that it imports."""
    (folder / "requirements.txt").write_text(_REQUIREMENTS, "utf-8")
    (folder / "example.py").write_text(_IMPORT.sub(r"from \2 import", _source("assist_jax.exporting.example")), "utf-8")
    (folder / "onnx_tracker").mkdir()
    _copy(module, folder / "onnx_tracker" / "__init__.py")


def _copy(module: str, path: Path) -> None:
    source = _source(module)
    path.write_text(_IMPORT.sub(r"from .\2 import", source), "utf-8")
    for imported, name in _IMPORT.findall(source):
        _copy(imported, path.with_stem(name))


def _source(module: str) -> str:
    return inspect.getsource(import_module(module))
