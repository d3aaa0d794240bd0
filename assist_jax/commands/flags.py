"""The settings as absl flags. Every command knows every flag, so that one recipe serves all stages."""

from collections.abc import Callable
from functools import partial
from typing import Any

from absl import flags, logging

from assist_jax.commands.help import describe
from assist_jax.config import kind_of, number_or_name
from assist_jax.errors import UserError
from assist_jax.settings import FLAGS, recipe_path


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
    return {name: parsed[name].value for name in FLAGS if not parsed[name].using_default_value}


def parse_flags(argv: list[str]) -> list[str]:
    """Parses a command line, in which `--recipe=NAME` stands for the recipe's `--flagfile`."""
    parsed, words, expanded = define_flags(), iter(argv[1:]), argv[:1]
    for word in words:
        flag, equals, name = word.partition("=")
        if flag in ("--recipe", "-recipe"):
            word = f"--flagfile={recipe_path(name if equals else next(words, ''))}"
        expanded.append("--profile=profile" if word == "--profile" else word)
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
    return rest
