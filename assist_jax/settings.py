"""Every flag by name, from recipes and keyword arguments. Nothing here touches absl's flags."""

import dataclasses
import importlib
import os
import sys
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from assist_jax.config import (
    BenchmarkConfig,
    Checked,
    HostConfig,
    ModelConfig,
    RunConfig,
    ScoringConfig,
    TrainingConfig,
    all_settings,
    setting,
    typed_value,
)
from assist_jax.errors import UserError
from assist_jax.options import AuditOptions, SplitOptions, StudyConfig, TableOptions


def load_plugins(names: str) -> None:
    """Imports each module or .py file of a list with commas between its items."""
    for name in filter(None, map(str.strip, names.split(","))):
        path = Path(name).expanduser()
        if path.suffix == ".py" and path.is_file():
            sys.path += {str(path.resolve().parent)} - set(sys.path)
            name = path.stem
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise UserError(f"--plugins={name} cannot be imported ({error}); name a module or a .py file") from None
        if path.suffix == ".py" and not (module.__file__ and path.samefile(module.__file__)):
            raise UserError(f"--plugins={path} has the name of an installed module; rename the file")


Group = TypeVar("Group")
Location = str | os.PathLike[str]


@dataclass(frozen=True)
class CommandConfig(Checked):
    """What a command reads, writes and prints."""

    input: str | None = setting(
        None, "A corpus: a file, a folder, a zip, multiwoz2.4, multiwoz2.1, multiwoz2.0 or demo."
    )
    train: str | None = setting(None, "The noisy split: a file, or a corpus that holds it.")
    dev: str | None = setting(None, "The clean split: a file, or a corpus that holds it.")
    test: str | None = setting(None, "The test split: a file, or a corpus that holds it.")
    schema: str | None = setting(
        None, 'Further slots and candidates, as JSON: {"slot": ["value", ...]}, perhaps with descriptions, or SGD\'s.'
    )
    out: str | None = setting(None, "What prepare (unset: --data), predict, audit, export or push writes.")
    model: str | None = setting(None, "A model folder, such as RUN_DIR/primary, a name on the hub, or base:english.")
    stage: str | None = setting(
        None, "The model to train or evaluate.", choices=("aux", "primary", "baseline", "finetuned")
    )
    split: str = setting(
        "test",
        "The dialogues to evaluate, predict, score or audit. For audit without --input, unset is train.",
        choices=("train", "dev", "heldout", "test"),
    )
    predictions: str | None = setting(None, "The files to score, separated by commas.")
    gold: str | None = setting(None, "Gold states: a file, or a corpus with --split. Unset: those in the predictions.")
    table: str = setting(
        "scores",
        "The table to print and export: scores, intervals, changes, ranks, paired, domain, slot, turn, correlations "
        "or disagreements.",
    )
    export: str | None = setting(None, "Files to write the table to, separated by commas: .csv, .md or .tex.")
    report: str | None = setting(None, "A self-contained HTML page to write.")
    apply: str | None = setting(None, "A review to apply: the page's or Label Studio's export, or suspects to accept.")
    host: str = setting("127.0.0.1", "The address that serve listens on.")
    port: int = setting(8000, "The port that serve listens on; 0 takes a free one.", low=0, high=65535)
    format: str = setting("onnx", "The format that export writes.", choices=("onnx",))
    json: bool = setting(False, "Print one JSON object instead of a table.")
    dry_run: bool = setting(False, "Print the plan of stages and what is done already, and change nothing.")
    plugins: str = setting("", "Modules or .py files that register trackers or corpus formats, separated by commas.")
    catalogue: str | None = setting(None, 'Values that join a trained tracker\'s, as JSON: {"slot": ["value", ...]}.')
    public: bool = setting(False, "Let push make the model public, with the values that it has from its labels.")


_RUN_GROUPS = (RunConfig, ModelConfig, TrainingConfig)
_OTHER_GROUPS = (
    ScoringConfig,
    StudyConfig,
    HostConfig,
    BenchmarkConfig,
    TableOptions,
    SplitOptions,
    AuditOptions,
    CommandConfig,
)
FLAGS = {spec.name: spec for spec in all_settings(*_RUN_GROUPS, *_OTHER_GROUPS)}
"""The dataclass field behind each flag."""


class Settings:
    """The flags of one call, with a recipe's flags beneath them. Making one imports the `plugins` that it names.

    Args:
        recipe: The name of a recipe that ships with the package, or the path of a flagfile.
        **flags: Flags by name. A value of None leaves the flag as the recipe has it.

    Attributes:
        own: The flags that the caller set, as they were passed.
        given: The flags that the recipe or the caller set, each converted to its own type. The caller's `stage_flags`
            follow the recipe's, unless they are empty or begin with an empty item.
        recipe_name: The name of the recipe, if it is one that ships with the package.
    """

    def __init__(self, recipe: str | os.PathLike[str] | None = None, **flags: Any) -> None:
        self.own = {name: value for name, value in flags.items() if value is not None}
        beneath = read_recipe(recipe) if recipe else {}
        self.given = {name: typed_value(_field_of(name), value) for name, value in (beneath | self.own).items()}
        if beneath.get("stage_flags") and self.own.get("stage_flags") and not self.given["stage_flags"].startswith(","):
            self.given["stage_flags"] = f"{beneath['stage_flags']},{self.given['stage_flags']}"
        self.recipe_name = packaged_name(_flagfile(recipe)) if recipe else None
        load_plugins(self.given.get("plugins", ""))

    def of(self, group: type[Group]) -> Group:
        """Returns one dataclass of settings, such as `ScoringConfig`, filled from the flags."""
        return group(**self._values(group))

    @cached_property
    def run(self) -> RunConfig:
        """The settings of an ASSIST run."""
        return RunConfig.from_flat(**self._values(*_RUN_GROUPS))

    @cached_property
    def command(self) -> CommandConfig:
        """The paths and switches of the command itself."""
        return self.of(CommandConfig)

    def required(self, name: str, example: str) -> str:
        """Returns a flag that the caller cannot do without. The refusal shows `example` as its value."""
        if not (value := self.given.get(name, FLAGS[name].default)):
            raise UserError(f"--{name} is missing; pass --{name}={example}")
        return str(value)

    def _values(self, *groups: type) -> dict[str, Any]:
        return {spec.name: self.given[spec.name] for spec in all_settings(*groups) if spec.name in self.given}


def named(**flags: Any) -> dict[str, Any]:
    """Returns those of a function's named arguments that its caller has given. Each is the flag of that name."""
    return {name: value for name, value in flags.items() if value is not None}


def recipes() -> dict[str, Path]:
    """Returns the recipes by name. They are inside an installed package, and in launch/ of a checkout."""
    package = Path(__file__).parent
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "launch"
    return {path.stem: path for path in sorted(folder.glob("*.cfg"))}


def recipe_path(name: str) -> Path:
    """Returns the flagfile that `--recipe=name` stands for."""
    if (path := recipes().get(name.removesuffix(".cfg"))) is None:
        raise UserError(f"--recipe={name} is not known; use one of {', '.join(recipes())}")
    return path


def read_recipe(recipe: str | os.PathLike[str], _within: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Returns the flags of a recipe or a flagfile by name, with the values as they are written there."""
    path = _flagfile(recipe)
    if path in _within:
        raise UserError(f"{path} includes itself; remove its --flagfile line")
    flags: dict[str, Any] = {}
    for line in map(str.strip, path.read_text(encoding="utf-8-sig", errors="replace").splitlines()):
        name, equals, value = line.lstrip("-").partition("=")
        if name == "flagfile":
            flags |= read_recipe(value, (*_within, path))
        elif line and not line.startswith(("#", "//")):
            negated = not equals and name not in FLAGS and name.startswith("no")
            flags[name.removeprefix("no") if negated else name] = value if equals else not negated
    return flags


def packaged_name(path: Path) -> str | None:
    """Returns the name of the recipe whose flagfile this is, if there is one."""
    return next((name for name, own in recipes().items() if own.resolve() == path.expanduser().resolve()), None)


def _flagfile(recipe: str | os.PathLike[str]) -> Path:
    path = Path(recipe).expanduser()
    return (path if path.is_file() else recipe_path(str(recipe))).resolve()


def _field_of(name: str) -> dataclasses.Field[Any]:
    if name not in FLAGS:
        guess = "".join(f"did you mean {near}? " for near in get_close_matches(name, FLAGS, 1))
        raise UserError(f"{name} is not a flag; {guess}assist-jax COMMAND --helpfull lists them")
    return FLAGS[name]
