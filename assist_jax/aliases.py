"""Keeps the names of earlier releases working. No other file knows them.

`ALIASES` is the whole table. Importing the package installs an import hook, which applies each entry when the module
that it concerns is imported, so nothing here imports JAX. Modules are named without the leading `assist_jax.`.

| key | value | meaning |
|---|---|---|
| `old` | `new`, or a function that returns it | The module `old` is now the module `new`. |
| `module:old` | `new`, `other:new` or a function | The name `old` is now `new`, or is served by the function. |
| `module:Class.old` | `new`, or a function or property | The same for a member of a class. |
| `module:function(old)` | `new` | The function's argument `old` is now called `new`. |
| `module:function(name)` | a function | It converts what a caller gives for `name`, and sees all the arguments. |

In every key with a colon, the module and the class go by their present names.
"""

import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, NamedTuple

_PREFIX = "assist_jax."


class _Built(NamedTuple):
    """A value that is made when it is asked for, because making it needs a slow import."""

    build: Callable[[], Any]


def _find(path: str) -> Any:
    """Returns the object that `module:name` stands for."""
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(_PREFIX + module), name)


# Batches, whose `segment_ids` were called `place`.


def _gather(examples: Any, plan: Any, layout: Any) -> Any:
    batch = _find("batching.packing:build_batch")(examples, plan, layout)
    return batch | {"place": batch["segment_ids"]}


def _with_segment_ids(batch: Any, _: Any) -> Any:
    return batch | {"segment_ids": batch["place"]} if "place" in batch else batch


# The module `cli`, which defined the flags when it was imported and had a function for each group of them.


def _cli() -> ModuleType:
    _find("commands.flags:define_flags")()
    return importlib.import_module("assist_jax.commands.app")


def _settings() -> Any:
    return _find("settings:Settings")(**_find("commands.flags:given_flags")())


def _flag_group(path: str) -> Callable[[], Any]:
    return lambda: _settings().of(_find(path))


def _split_files() -> dict[str, str]:
    return {split: path for split in ("train", "dev", "test") if (path := getattr(_settings().command, split))}


def _each(entry: str, names: str, value: Any) -> dict[str, Any]:
    """Returns the same entry for each of several names, which take the place of `{}`."""
    return {entry.format(name): value for name in names.split()}


ALIASES: dict[str, Any] = {
    # Modules.
    **{name: f"runtime.{name}" for name in ("allocator", "console", "devices", "hosts")},
    **{
        f"models.{name}": f"nn.{name}" for name in ("attention", "dropout", "kernels", "products", "sparse", "turnwise")
    },
    **{f"models.{name}": f"trackers.{name}" for name in ("aux_dst", "interface", "model", "som_dst", "star")},
    **{f"models.{name}": f"trackers.turn_by_turn.{name}" for name in ("copy_decoder", "copying", "tags")},
    **{f"batching.{name}_inputs": f"trackers.turn_by_turn.{name}_inputs" for name in ("history", "memory", "open")},
    "auditing.disputes": "auditing.disagreements",
    "auditing.judges": "auditing.models",
    "auditing.mending": "auditing.fixes",
    "auditing.opinions": "auditing.predictions",
    "cli": _cli,
    "models.arrays": "storage.arrays",
    "models.bert": "encoders.bert",
    "models.cache": "encoders.cache",
    "models.encoders": "encoders.loading",
    "models.trackers": "trackers.registry",
    "remote": "storage.buckets",
    "runs.lessons": "runs.training_data",
    "runs.origins": "runs.provenance",
    "runs.stages": "runs.executor",
    # Commands.
    "commands.app:FLAGS": _Built(lambda: _find("commands.flags:define_flags")()),
    "commands.app:benchmark_config": _flag_group("config:BenchmarkConfig"),
    "commands.app:own_input": lambda: _settings().command.input not in (None, "", "demo"),
    "commands.app:recipes": "settings:recipes",
    "commands.app:required": lambda name, example: _settings().required(name, example),
    "commands.app:run_config": lambda: _settings().run,
    "commands.app:scoring_config": _flag_group("config:ScoringConfig"),
    "commands.app:split_files": _split_files,
    "commands.app:split_options": _flag_group("corpus.options:SplitOptions"),
    "commands.app:study_config": _flag_group("studies.config:StudyConfig"),
    "commands.app:table_options": _flag_group("corpus.options:TableOptions"),
    "prepare:prepare_if_given": lambda config: _find("api.training:prepare_if_given")(_settings(), config),
    # Auditing.
    "auditing.corpora:Audited.check_output": lambda self, flag, path, *inputs: _find("storage.ownership:check_file")(
        path, [*self.inputs, *inputs], f"--{flag}={path}"
    ),
    "auditing.corpora:Audited.write_mended": lambda self, out, dialogues, overwrite: _find(
        "auditing.corrected:write_corrected"
    )(self, out, dialogues, overwrite),
    "auditing.calibration:scores(disputes)": "disagreements",
    "auditing.disagreements:Dispute": "Disagreement",
    "auditing.disagreements:disputes_in": "disagreements_in",
    "auditing.disagreements:disagreements_in(opinions)": "predictions",
    "auditing.fixes:mend": "apply_fixes",
    "auditing.fixes:read_decisions": "auditing.decisions:read_decisions",
    "auditing.models:judges_of": "audit_models",
    "auditing.predictions:Opinions": "Predictions",
    "auditing.predictions:opinions_of": "predictions_of",
    # Storage.
    **_each("storage.formats:{}(cure)", "read_json reading", "advice"),
    "corpus.layouts.base:read_dialogues(cure)": "advice",
    "corpus.schema:Schema.load(cure)": "advice",
    "encoders.cache:Cache.load(cure)": "advice",
    "storage.arrays:load_arrays(cure)": "advice",
    # Batches and networks.
    "batching.packing:gather": _gather,
    **_each("encoders.bert:{}.__call__(place)", "Bert BertLayer", "segment_ids"),
    **_each("nn.attention:{}(place)", "self_attention slot_attention", "segment_ids"),
    "nn.kernels:Kernel.__call__(place)": "segment_ids",
    "nn.turnwise:turnwise_attention(place)": "segment_ids",
    **_each("trackers.aux_dst:AuxDst.{}(batch)", "slot_losses predict rank logits slot_features", _with_segment_ids),
    **_each("trackers.som_dst:SomDst.{}(batch)", "slot_losses predict encode", _with_segment_ids),
    **_each("trackers.turn_by_turn.copying:{}(batch)", "Copier.scores span_losses best_spans", _with_segment_ids),
    "trackers.turn_by_turn.memory_inputs:shuffle_slots(batch)": _with_segment_ids,
    # Runs and studies.
    "runs.provenance:Origin": "Provenance",
    "runs.training_data:Lesson": "TrainingData",
    "studies.trials:Lab": "Study",
}


def install() -> None:
    """Adds the import hook, unless it is there already."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        short = name.removeprefix(_PREFIX)
        if short in ALIASES:
            return ModuleSpec(name, _MovedModule())
        if short == "models":  # This package is gone, and all of its modules have moved.
            return ModuleSpec(name, None, is_package=True)
        spec = PathFinder.find_spec(name, path) if _entries(short) else None
        if spec and spec.origin:
            spec.loader = _PresentModule(name, spec.origin)
        return spec


class _MovedModule(Loader):
    def exec_module(self, module: ModuleType) -> None:
        new = ALIASES[module.__name__.removeprefix(_PREFIX)]
        sys.modules[module.__name__] = importlib.import_module(_PREFIX + new) if isinstance(new, str) else new()


class _PresentModule(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        short, names = self.name.removeprefix(_PREFIX), {}
        for key, value in _entries(short).items():
            target, _, argument = key.removesuffix(")").partition("(")
            class_name, _, name = target.rpartition(".")
            owner = getattr(module, class_name) if class_name else module
            if argument:
                setattr(owner, name, _adapted(inspect.getattr_static(owner, name), argument, value))
            elif class_name:
                setattr(owner, name, inspect.getattr_static(owner, value) if isinstance(value, str) else value)
            else:
                names[name] = value if not isinstance(value, str) or ":" in value else f"{short}:{value}"

        def released(name: str) -> Any:
            if name not in names:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            value = names[name]
            return _find(value) if isinstance(value, str) else value.build() if isinstance(value, _Built) else value

        vars(module)["__getattr__"] = released


def _entries(module: str) -> dict[str, Any]:
    return {key.partition(":")[2]: value for key, value in ALIASES.items() if key.startswith(f"{module}:")}


def _adapted(function: Any, argument: str, change: str | Callable[[Any, dict[str, Any]], Any]) -> Any:
    """Returns `function` with an argument that it also takes under an old name, or that it first converts."""
    if isinstance(function, classmethod):
        return classmethod(_adapted(function.__func__, argument, change))
    signature = inspect.signature(function)

    @wraps(function)
    def adapted(*positional: Any, **named: Any) -> Any:
        if isinstance(change, str):
            return function(*positional, **{change if name == argument else name: named[name] for name in named})
        call = signature.bind(*positional, **named)
        call.arguments[argument] = change(call.arguments[argument], call.arguments)
        return function(*call.args, **call.kwargs)

    parameters = [p.replace(name=argument) if p.name == change else p for p in signature.parameters.values()]
    vars(adapted)["__signature__"] = signature.replace(parameters=parameters)
    return adapted
