"""What the commands share: their help, their absl flags, and the way they end. Nothing else reads absl's flags.

Every command knows every flag, so that one recipe serves all stages.
"""

import io
import json
import os
import re
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from absl import app, flags, logging

from assist_jax.config import HostConfig, ModelConfig, RunConfig, TrainingConfig, all_settings, kind_of, number_or_name
from assist_jax.console import log, show_messages
from assist_jax.errors import Preempted, UserError, printable
from assist_jax.options import SplitOptions, TableOptions
from assist_jax.runtime.process import (
    collect_garbage_seldom,
    ending_on_sigterm,
    farewell,
    keep_freed_memory,
    restart_without_thread_cache,
)
from assist_jax.settings import FLAGS, Settings, packaged_name, read_recipe, recipe_path, recipes
from assist_jax.storage.files import stops_cleanly

FlagGroups = Mapping[str, str | type]
"""Under each heading, some flags with spaces between them, or a dataclass of settings, which only --helpfull shows."""

CORPUS_FLAGS: dict[str, str | type] = {
    "The corpus": "input train dev test schema candidates",
    "Making splits": SplitOptions,
    "Reading files": TableOptions,
}
STAGE_FLAGS: dict[str, str | type] = {"The stages": RunConfig, "Training": TrainingConfig, "The tracker": ModelConfig}
HOST_FLAGS: dict[str, str | type] = {"Several hosts": HostConfig}

_FIRST_RECIPES = ("demo", "best_cpu", "best_gpu")
_WIDTH, _INDENT = 110, " " * 32


def describe(name: str, is_full: bool = True) -> str:
    """Returns the help for one flag, with its choices."""
    if name == "recipe":
        names = ", ".join(recipes() if is_full else (*_FIRST_RECIPES, "or one of the paper's"))
        return f"A file of flags that ships with the package, which later flags override: {names}. Unset: it chooses."
    rules = FLAGS[name].metadata
    return str(rules["help"]) + (f" One of: {', '.join(rules['choices'])}." if rules["choices"] else "")


def help_text(introduction: str, groups: FlagGroups, is_full: bool = False) -> str:
    """Returns a command's `--help`, or its `--helpfull`. A flag that is in several groups is shown in the first."""
    lines, shown = [introduction.strip()], set[str]()
    for heading, group in groups.items():
        names = _names(group) if is_full or isinstance(group, str) else []
        if entries := [_entry(name, is_full) for name in names if name not in shown]:
            lines += ["", f"{heading}:", *entries]
        shown.update(names)
    rest = {name for group in groups.values() for name in _names(group)} - shown
    closing = f"--helpfull lists {len(rest)} more flags. " * bool(rest)
    return "\n".join([*lines, "", closing + "The other commands' flags are accepted too, so one recipe serves all."])


def ignored_flags(words: Sequence[str], groups: FlagGroups) -> list[str]:
    """Returns the flags on a command line that its command does not read. A recipe's flags are not among them.

    A command that works on a run or an encoder reads all the flags of the stages, since they say which model is meant.
    """
    read = {name for group in groups.values() for name in _names(group)}
    if read & {"run_dir", "encoder"}:
        read |= {name for group in STAGE_FLAGS.values() for name in _names(group)}
    typed = (word.lstrip("-").partition("=")[0] for word in words if word.startswith("-"))
    names = (name if name in FLAGS else name.removeprefix("no") for name in typed)
    return list(dict.fromkeys(name for name in names if name in FLAGS and name not in {*read, "plugins"}))


def _names(group: str | type) -> list[str]:
    return group.split() if isinstance(group, str) else [spec.name for spec in all_settings(group)]


def _entry(name: str, is_full: bool) -> str:
    default, is_switch = (FLAGS[name].default, kind_of(FLAGS[name]) is bool) if name in FLAGS else (None, False)
    is_chosen = not is_full and name in {spec.name for spec in all_settings(RunConfig, ModelConfig, TrainingConfig)}
    usage = f"--{'[no]' * bool(default)}{name}" if is_switch else f"--{name}="
    text = describe(name, is_full) + (
        "" if is_switch or is_chosen or default in (None, "") else f" Default: {default}."
    )
    return textwrap.fill(text, _WIDTH, initial_indent=f"  {usage} ".ljust(len(_INDENT)), subsequent_indent=_INDENT)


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
    # Stage flags add to each other and to a recipe's, wherever they stand.
    if lists := [word.partition("=")[2] for word in expanded if word.startswith("--stage_flags=")]:
        kept = lists[max((number for number, own in enumerate(lists) if not own), default=0) :]
        expanded.append(f"--stage_flags={','.join(kept)}")
    parsed.set_default("verbosity", logging.WARNING)  # JAX and Orbax are talkative.
    try:
        rest = parsed(expanded)
    except (flags.Error, UnicodeDecodeError) as error:
        raise UserError(f"{str(error).removeprefix('ERROR:: ').rstrip('.')}; --helpfull lists the flags") from None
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


def run(
    main: Callable[[], None], many_hosts: bool = False, own_flags: FlagGroups | None = None, compiles: bool = False
) -> NoReturn:
    """Runs a command as an absl app. A user's mistake ends it with one line and status 2.

    Args:
        main: The command. It gets its flags from `given_flags`.
        many_hosts: Whether the command can be one of several processes on a job.
        own_flags: What `--help` shows. The command accepts every other flag too.
        compiles: Whether it runs models as a batch job, which every command for many hosts does.
    """
    if many_hosts or compiles:
        restart_without_thread_cache()
    define_flags()
    keep_freed_memory()
    collect_garbage_seldom()
    show_messages()
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would say that PyTorch is missing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Slot names may be beyond the terminal's encoding.
    if {"--help", "-help", "-h", "-?", "--helpshort", "--helpfull"} & set(sys.argv[1:]):
        print(help_text(sys.modules["__main__"].__doc__ or "", own_flags or STAGE_FLAGS, "--helpfull" in sys.argv))
        sys.exit(0)
    has_dry_run = any("dry_run" in str(group).split() for group in (own_flags or {}).values())

    def warned() -> None:
        if own_flags and (ignored := ignored_flags(sys.argv[1:], own_flags)):
            log.warning(f"this command ignores --{', --'.join(ignored)}; --helpfull lists its own flags")
        main()

    try:
        app.run(lambda _: _on_hosts(warned, many_hosts, has_dry_run, compiles), flags_parser=parse_flags)
    except UserError as error:
        fail(str(error))
    except BrokenPipeError:  # As in `assist-jax score ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        fail(f"{error.filename or 'a file'}: {error.strerror or error}; check the path, its rights and the free space")
    except KeyboardInterrupt:
        print("\ninterrupted; the same command goes on from the last checkpoint", file=sys.stderr)
        sys.exit(130)
    except Preempted as stop:
        print(farewell(stop), file=sys.stderr)
        sys.exit(143)
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not re.search("RESOURCE_EXHAUSTED|[Oo]ut of memory", str(error)):
            raise
        parts = 2 * flags.FLAGS.accumulate
        fail(
            f"out of memory ({str(error)[:120]}); split each step with --accumulate={parts}, compute "
            "layers twice with --remat, or lower --batch_size. The first two go on from the last checkpoint"
        )


def _on_hosts(main: Callable[[], None], many_hosts: bool, has_dry_run: bool, compiles: bool) -> None:
    if flags.FLAGS.dry_run and not has_dry_run:
        raise UserError("only pipeline has --dry_run, and this command would do its work; leave the flag out")
    config = Settings(**given_flags() | {"plugins": None}).of(HostConfig)  # A plugin might start JAX too early.
    if config.coordinator:
        if not many_hosts:
            raise UserError("this command runs on one host; leave out --coordinator")
        from assist_jax.runtime import hosts

        # The library that connects CPU hosts prints to standard output, which is the result's alone.
        sys.stdout = os.fdopen(os.dup(1), "w", buffering=1, errors="backslashreplace")
        os.dup2(2, 1)
        hosts.join(config)
        if not hosts.is_leader():
            log.disabled, sys.stdout = True, io.StringIO()
    if alone := not config.coordinator or config.num_hosts == 1:
        stops_cleanly.set()  # Among several hosts the signal is JAX's.
    with ending_on_sigterm() if alone and (many_hosts or compiles) else nullcontext():
        main()


def fail(message: str) -> NoReturn:
    """Exits as a command does after a user's mistake."""
    print("error:", printable(" ".join(message.splitlines())), file=sys.stderr)
    sys.exit(2)


def show(result: Any, as_text: Callable[[Any], str]) -> None:
    """Prints a command's result: as one JSON object under `--json`, and otherwise as `as_text` gives it."""
    print(json.dumps(result, indent=1) if flags.FLAGS.json else as_text(result))
