"""`--help`: a command's own flags, in groups, with the common ones first."""

import textwrap
from collections.abc import Mapping, Sequence

from assist_jax.config import HostConfig, ModelConfig, RunConfig, TrainingConfig, all_settings, kind_of
from assist_jax.corpus.options import SplitOptions, TableOptions
from assist_jax.settings import FLAGS, recipes

FlagGroups = Mapping[str, str | type]
"""Under each heading, the names of some flags with spaces between them, or a dataclass of settings."""

CORPUS_FLAGS: dict[str, str | type] = {
    "The corpus": "input train dev test schema candidates",
    "Making splits": SplitOptions,
    "Reading files": TableOptions,
}
STAGE_FLAGS: dict[str, str | type] = {"The stages": RunConfig, "Training": TrainingConfig, "The tracker": ModelConfig}
HOST_FLAGS: dict[str, str | type] = {"Several hosts": HostConfig}

_WIDTH, _INDENT = 110, " " * 32


def describe(name: str) -> str:
    """Returns the help for one flag, with its choices."""
    if name == "recipe":
        return f"A file of flags that ships with the package. Later flags override it. One of: {', '.join(recipes())}."
    rules = FLAGS[name].metadata
    return str(rules["help"]) + (f" One of: {', '.join(rules['choices'])}." if rules["choices"] else "")


def help_text(introduction: str, groups: FlagGroups) -> str:
    """Returns a command's help. A flag that is in several groups is shown in the first."""
    lines, shown = [introduction.strip()], set[str]()
    for heading, group in groups.items():
        names = _names(group)
        if entries := [_entry(name) for name in names if name not in shown]:
            lines += ["", f"{heading}:", *entries]
        shown.update(names)
    closing = "The other commands' flags are accepted too, so that one recipe serves them all; --helpfull lists them."
    return "\n".join([*lines, "", closing])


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


def _entry(name: str) -> str:
    default, is_switch = (FLAGS[name].default, kind_of(FLAGS[name]) is bool) if name in FLAGS else (None, False)
    usage = f"--{'[no]' * bool(default)}{name}" if is_switch else f"--{name}="
    text = describe(name) + ("" if is_switch or default in (None, "") else f" Default: {default}.")
    return textwrap.fill(text, _WIDTH, initial_indent=f"  {usage} ".ljust(len(_INDENT)), subsequent_indent=_INDENT)
