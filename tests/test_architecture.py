"""Imports follow the layers that BUILD_NOTES.md draws."""

import ast
import re
from graphlib import TopologicalSorter

from support import ROOT

from assist_jax.__main__ import COMMANDS

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("assist_jax", "assist_jax_timing")
    for path in (ROOT / package).rglob("*.py")
}
ENTRIES = {"assist_jax", *(f"assist_jax.{name}" for name in ("__main__", "extending", *COMMANDS))}


def imported_by(module):
    """Imports inside functions and for type checking count too. The package's own `__init__` is only an entry."""
    nodes = [node for node in ast.walk(ast.parse(MODULES[module].read_text())) if isinstance(node, ast.ImportFrom)]
    names = ((node.module, f"{node.module}.{alias.name}") for node in nodes for alias in node.names)
    return {inner if inner in MODULES else outer for outer, inner in names} & MODULES.keys() - {"assist_jax"}


def part_of(module):
    return module.removeprefix("assist_jax.").partition(".")[0]


def test_no_modules_import_each_other_in_a_circle():
    TopologicalSorter({module: imported_by(module) for module in MODULES}).prepare()


def test_a_part_imports_only_from_the_layers_that_the_notes_draw_below_it():
    drawing = re.search(r"## Architecture.*?```text\n(.*?)```", (ROOT / "BUILD_NOTES.md").read_text(), re.DOTALL)[1]
    depth = {
        name: number
        for number, line in enumerate(drawing.splitlines())
        for name in re.findall(r"(\w+)(?:/|\.py)", line)
    }
    assert depth.keys() == set(map(part_of, MODULES.keys() - ENTRIES))
    upwards = [
        (module, other)
        for module in MODULES.keys() - ENTRIES
        for other in imported_by(module)
        if part_of(other) != part_of(module) and depth[part_of(other)] <= depth[part_of(module)]
    ]
    assert upwards == []


def test_only_the_earlier_trackers_own_switches_import_them():
    users = {
        module for module in MODULES if part_of(module) != "earlier" and "earlier" in map(part_of, imported_by(module))
    }
    assert {module.removeprefix("assist_jax.") for module in users} == {
        *("models.registry", "exporting.folder", "exporting.earlier_graph"),
        *("runs.run_folder", "runs.initial_model", "runs.training_data"),
    }
