"""Copies the Python that an exported tracker runs with, which is this package's own with its imports renamed."""

import inspect
import re
from importlib import import_module
from pathlib import Path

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
