"""The settings as absl flags. Every command knows every flag, so that one recipe serves all stages."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from absl import flags, logging

from assist_jax.commands.help import describe
from assist_jax.config import ModelConfig, RunConfig, TrainingConfig, all_settings, kind_of, number_or_name
from assist_jax.errors import UserError
from assist_jax.settings import FLAGS, packaged_name, read_recipe, recipe_path


class _NumberOrName(flags.ArgumentParser):  # type: ignore[type-arg]
    def parse(self, argument: str) -> float | str:
        return number_or_name(argument)


_DEFINERS: dict[Any, Callable[..., Any]] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    float | str: partial(flags.DEFINE, _NumberOrName(), serializer=flags.ArgumentSerializer()),
}
_recipe: dict[str, set[str]] = {}
"""The command line's last recipe, if it has one, with those settings of a run that nothing after it replaces."""


def define_flags() -> flags.FlagValues:
    """Adds our flags to absl's, unless that is done. Importing a command does not call this; running one does."""
    if not flags.FLAGS.get_flags_for_module(__name__):
        flags.DEFINE_string("recipe", None, describe("recipe"))
        for name, spec in FLAGS.items():
            _DEFINERS[kind_of(spec)](name, spec.default, describe(name))
    return flags.FLAGS


def given_flags() -> dict[str, Any]:
    """Returns the flags that the command line and its flagfiles set, as the API's keyword arguments."""
    parsed = define_flags()
    given = {name: parsed[name].value for name in FLAGS if not parsed[name].using_default_value}
    for recipe, own in _recipe.items():
        given = {name: value for name, value in given.items() if name not in own} | {"recipe": recipe}
    return given


def parse_flags(argv: list[str]) -> list[str]:
    """Parses a command line, in which `--recipe=NAME` stands for the recipe's `--flagfile`."""
    parsed, words, expanded = define_flags(), iter(argv[1:]), argv[:1]
    for word in words:
        flag, equals, name = word.partition("=")
        if flag in ("--recipe", "-recipe"):
            word = f"--flagfile={recipe_path(name if equals else next(words, ''))}"
        expanded.append("--profile=profile" if word == "--profile" else word)
    expanded.sort(key=lambda word: word.startswith("--stage_flags="))  # They add to a recipe's, wherever they stand.
    parsed.set_default("verbosity", logging.WARNING)  # JAX and Orbax are talkative.
    try:
        rest = parsed(expanded)
    except (flags.Error, UnicodeDecodeError) as error:
        raise UserError(f"{str(error).removeprefix('ERROR:: ').rstrip('.')}; --help lists the flags") from None
    if len(rest) > 1:
        raise UserError(f"{rest[1]!r} is not a flag; write flags as --name=value")
    if parsed.recipe:
        raise UserError("--recipe cannot stand in a flagfile; include the recipe there with --flagfile=PATH")
    logging.set_verbosity(parsed.verbosity)  # Else absl goes back to INFO when the app starts.
    _note_recipe(expanded)
    return rest


def _note_recipe(words: list[str]) -> None:
    """Tells a recipe's flags from the user's, since a stored run may have begun under an earlier form of the recipe."""
    _recipe.clear()
    for number, word in reversed(list(enumerate(words))):
        if word.startswith("--flagfile=") and (name := packaged_name(Path(word.partition("=")[2]))):
            later = {w.lstrip("-").partition("=")[0] for w in flags.FLAGS.read_flags_from_files(words[number + 1 :])}
            settings = {spec.name for spec in all_settings(RunConfig, ModelConfig, TrainingConfig)}
            own = (settings & read_recipe(name).keys()) - {"data", "run_dir"}
            _recipe[name] = {flag for flag in own if not {flag, f"no{flag}"} & later}
            return
