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
from dataclasses import replace
from functools import cache, wraps
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import MethodType, ModuleType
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
    return _with_place(_find("batching.packing:build_batch")(examples, plan, layout))


def _with_place(batch: Any) -> Any:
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


# Runs, whose stages were named by strings, and which were cloned for each stage with settings of its own.


def _stage(run: Any, name: Any) -> Any:
    return run.stages["primary" if name == "finish" else name] if isinstance(name, str) else name


def _named_stage(name: Any, arguments: dict[str, Any]) -> Any:
    return _stage(arguments.get("run") or arguments["self"], name)


def _planned(config: Any, name: str) -> Any:
    return _find("runs.plan:assist_stages")(config)[name]


def _unrefined(stage: Any) -> Any:
    return stage.start if stage.refines else stage


def _for_aux(self: Any) -> Any:
    settings = _find("runs.overrides:stage_settings")(self.changed(stage_flags=""), "aux", "aux_start")
    return settings.changed(aux_flags="", stage_flags=self.stage_flags)


def _run_with(run: Any, flags: dict[str, Any], **stages: Any) -> Any:
    other = run.variant(**flags)
    other.stages |= stages
    return other


def _aux_start(self: Any) -> Any:
    start = _planned(self.config.changed(aux_init="baseline"), "aux").start
    return self if start.name == "baseline" else _run_with(self, start.settings.flat(), baseline=start)


def _teacher(self: Any) -> Any:
    if not self.config.aux_flags:
        return self
    return _run_with(
        self, _for_aux(self.config).flat(), aux=self.stages["aux"], baseline=_aux_start(self).stages["baseline"]
    )


def _before_finish(self: Any) -> Any:
    start = replace(_unrefined(self.stages["primary"]), name="primary_start")
    return _run_with(self, {"finish_epochs": 0}, primary=start)


def _plan_lesson(run: Any, stage: str, model: Any) -> Any:
    planned = _stage(run, stage) if stage == "finish" else _unrefined(_stage(run, stage))
    return _find("runs.training_data:training_data")(run, planned, model)


def _check_lessons(run: Any) -> None:
    for stage in run.stages.values():
        _find("runs.training_data:check_training_data")(run, _unrefined(stage))


def _labels(run: Any) -> Any:
    return _find("runs.pseudo_labels:PseudoLabels")(run, run.stages["aux"])


@cache
def _pupil() -> type:
    class Pupil(_find("studies.trials:Trial")):  # type: ignore[misc]
        def __init__(self, trial: Any, teacher: Any) -> None:
            self.__dict__.update(vars(trial))
            aux, primary = teacher.stages["aux"], trial.stages["primary"]
            if (mixing := _unrefined(primary)).teacher:
                mixing = replace(mixing, teacher=aux, start=mixing.start and aux)
            primary = replace(primary, start=mixing) if primary.refines else mixing
            self.stages = trial.stages | {"aux": aux, "primary": primary}

    return Pupil


# Trackers, which all worked a turn at a time.


def _advance(self: Any, contexts: Any) -> Any:
    readings, cut = self.read_turns(contexts)
    return [(reading.state, reading.confidence) for reading in readings], cut


@cache
def _tracker_kind() -> type:
    spec, turn_inputs = _find("trackers.interface:TrackerSpec"), _find("trackers.turn_by_turn.interface:TurnInputs")

    def complete_inputs(inputs: Any) -> Any:
        for name in ("rankings", "with_targets", "training_examples"):
            if not hasattr(inputs, name):
                setattr(inputs, name, MethodType(getattr(turn_inputs, name), inputs))
        return inputs

    @cache
    def complete_class(base: Any) -> type:
        def method(name: str) -> Any:
            return lambda self, batch, *rest: getattr(base, name if hasattr(base, name) else "predict")(
                self, _with_place(batch), *rest
            )

        return type(base.__name__, (base,), {name: method(name) for name in ("slot_losses", "predict", "rank")})

    def complete_network(network: Any) -> Any:
        object.__setattr__(network, "__class__", complete_class(network.__class__))
        return network

    class TrackerKind(spec):  # type: ignore[misc, valid-type]
        def __new__(
            cls,
            inputs: Any,
            network: Any,
            length_flag: str = "max_length",
            new_tokens: int = 0,
            decays_head: bool = True,
            open_vocabulary: bool = False,
            vary: Any = None,
        ) -> Any:
            return super().__new__(
                cls,
                lambda *arguments: complete_inputs(inputs(*arguments)),
                lambda *arguments: complete_network(network(*arguments)),
                _find("trackers.turn_by_turn.predictor:TurnPredictor"),
                *(length_flag, new_tokens, decays_head, open_vocabulary),
                vary and (lambda batch, *rest: vary(_with_place(batch), *rest)),
                _find("trackers.registry:TRACKERS")["aux_dst"].swap_share,
            )

    return TrackerKind


def _each(entry: str, names: str, value: Any) -> dict[str, Any]:
    """Returns the same entry for each of several names, which take the place of `{}`."""
    return {entry.format(name): value for name in names.split()}


ALIASES: dict[str, Any] = {
    # Modules.
    **{name: f"runtime.{name}" for name in ("allocator", "console", "devices", "hosts")},
    **{
        f"models.{name}": f"nn.{name}" for name in ("attention", "dropout", "kernels", "products", "sparse", "turnwise")
    },
    **{f"models.{name}": f"trackers.{name}" for name in ("aux_dst", "model", "som_dst", "star")},
    **{f"models.{name}": f"trackers.turn_by_turn.{name}" for name in ("copy_decoder", "copying", "tags")},
    **{f"batching.{name}_inputs": f"trackers.turn_by_turn.{name}_inputs" for name in ("history", "memory", "open")},
    "auditing.disputes": "auditing.disagreements",
    "auditing.judges": "auditing.models",
    "auditing.mending": "auditing.fixes",
    "auditing.opinions": "auditing.predictions",
    "cli": _cli,
    "inference.readings": "trackers.predictor",
    "inference.rollout": "trackers.turn_by_turn.predictor",
    "models.interface": "trackers.turn_by_turn.interface",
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
    "prepare:prepare_if_given": lambda config: _find("api.runs:prepare_if_named")(_settings()),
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
    # Trackers.
    "trackers.predictor:read": lambda predictor, contexts: predictor.read_turns(contexts),
    "trackers.turn_by_turn.interface:Inputs": "TurnInputs",
    "trackers.turn_by_turn.interface:Network": "TurnNetwork",
    "trackers.turn_by_turn.interface:TrackerKind": _Built(_tracker_kind),
    "trackers.turn_by_turn.predictor:Predictor": "TurnPredictor",
    "trackers.turn_by_turn.predictor:Tokens": "trackers.interface:Tokens",
    "trackers.turn_by_turn.predictor:Tracked": "trackers.predictor:Tracked",
    "trackers.turn_by_turn.predictor:TurnPredictor.advance": _advance,
    "trackers.turn_by_turn.predictor:tokenize": "trackers.interface:tokenize",
    "trackers.turn_by_turn.predictor:with_states": "trackers.predictor:with_states",
    # Settings for one stage.
    "config:RunConfig.finish_rate": property(
        lambda self: self.aux_learning_rate if self.finish_learning_rate is None else self.finish_learning_rate
    ),
    "config:RunConfig.finishes": property(lambda self: _planned(self, "primary").refines),
    "config:RunConfig.for_aux": _for_aux,
    "config:RunConfig.stage_training": lambda self, stage: (
        _planned(self, stage).settings.training if stage == "aux" else self.training
    ),
    "config:RunConfig.starts_from_aux": property(lambda self: bool(_unrefined(_planned(self, "primary")).start)),
    "config:RunConfig.tracker": lambda self, stage: self.aux_model if stage == "aux" else self.primary_model,
    # Runs.
    **_each("runs.evaluation:{}(stage)", "evaluate predictions_path", _named_stage),
    "runs.executor:embed": lambda run: _find("runs.executor:slot_value_cache")(run, run.config),
    "runs.executor:finished_training(stage)": _named_stage,
    "runs.executor:finished_training(origin)": "provenance",
    "runs.executor:label": lambda run: _find("runs.labelling:write_labels")(run, run.stages["aux"]),
    "runs.executor:open_run": "runs.opening:open_run",
    "runs.executor:train": lambda run, stage: _find("runs.executor:train_stage")(run, _stage(run, stage)),
    "runs.provenance:Origin": "Provenance",
    "runs.provenance:data_origin": "data_provenance",
    "runs.provenance:stage_flags": lambda config, stage: dict(_planned(config, stage).flags),
    "runs.provenance:stage_origin": "stage_provenance",
    **_each("runs.provenance:{}(stage)", "stage_provenance trained_settings", _named_stage),
    "runs.pseudo_labels:check_current": lambda run: _labels(run).check_current(),
    "runs.pseudo_labels:load": lambda run: _labels(run).load(),
    "runs.pseudo_labels:read_record": lambda run: _labels(run).record(),
    "runs.pseudo_labels:save": lambda run, labels, record: _labels(run).save(labels, record),
    "runs.run:Run.aux_start": _aux_start,
    "runs.run:Run.before_finish": _before_finish,
    "runs.run:Run.encoder": property(lambda self: self.encoder_of(self.config)),
    "runs.run:Run.model_folder(stage)": _named_stage,
    "runs.run:Run.place": lambda self, stage: self.stored_name(_stage(self, stage)),
    "runs.run:Run.pseudo_path": property(lambda self: _labels(self).path),
    "runs.run:Run.teacher": _teacher,
    "runs.training_data:Lesson": "TrainingData",
    "runs.training_data:auto_alpha": lambda run, pseudo: _find("runs.training_data:estimated_alpha")(
        run, run.stages["aux"], pseudo
    ),
    "runs.training_data:check_lessons": _check_lessons,
    "runs.training_data:plan_lesson": _plan_lesson,
    "runs.training_data:unseen_clean": lambda run: _find("runs.training_data:heldout_predictions")(
        run, run.stages["aux"]
    ),
    # Studies.
    **_each("studies.comparisons:{}(lab)", "main alpha clean_size aux_model domains data_mix assist_alpha", "study"),
    **_each("studies.labels:{}(lab)", "slots examples", "study"),
    "studies.theorem:theorem(lab)": "study",
    "studies.trials:Lab": "Study",
    "studies.trials:Pupil": _Built(_pupil),
    "studies.trials:Study.teachers": "trials",
    **_each("studies.trials:Trial.{}(stage)", "model_folder outcome", _named_stage),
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
