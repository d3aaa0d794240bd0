"""Settles the settings of a run: the user's flags, over what the run chose when it began, over the paper's defaults."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from assist_jax.config import READ_ONCE, RunConfig
from assist_jax.runs.choices import Choice, Splits, choose, takes_choices
from assist_jax.settings import Settings
from assist_jax.storage import read_json, reading, write_json
from assist_jax.storage.ownership import check_file
from assist_jax.trackers.locations import start_folder
from assist_jax.trackers.model import is_earlier, read_settings

_RECORD = "choices.json"
_ADVICE = "restore it, or run pipeline with --overwrite, which chooses again"


class Asked(NamedTuple):
    """What a call asks of a run."""

    settings: Settings
    whole_run: bool = False
    """Whether it trains every stage, so that under `--overwrite` it may choose everything again."""
    as_published: bool = False
    """Whether it is a study, which has no safeguards, and begins with the paper's tracker unless it names ours."""


def settle(
    config: RunConfig, asked: Asked, folder: Path, splits: Callable[[], Splits]
) -> tuple[RunConfig, dict[str, Choice]]:
    """Returns a run's settings, and its choices, of which the flags may have replaced some.

    Args:
        config: The settings as the flags alone give them.
        asked: The call.
        folder: The run folder, which need not exist.
        splits: Returns the corpus. It is called only if there is something to choose.
    """
    given = asked.settings.given
    start = read_settings(start_folder(config.init_model)) if config.init_model else None
    goes_on = not (config.overwrite and asked.whole_run)
    unrecorded = [own for own in (folder, folder / "studies" / "shared") if _has_work(own) and not _is_recorded(own)]
    if (start and is_earlier(start)) or (goes_on and unrecorded and not _is_recorded(folder)):
        from assist_jax.earlier.runs import earlier_config

        return earlier_config(config, asked.settings), {}
    inherited = _inherited(start) if start else {}
    known = {name: choice.value for name, choice in inherited.items()} | given
    if asked.as_published:
        known = {"init_model": ""} | known
    if not takes_choices(known):
        return config, {}
    if goes_on and _has_work(folder):
        choices = _stored(folder)
    elif asked.as_published and known.get("primary_model") not in READ_ONCE:
        choices = {}
    else:
        choices = choose(splits(), known, jax.default_backend(), jax.device_count()) | inherited
    if asked.as_published:
        choices.pop("safeguards", None)
    return config.changed(**{name: choice.value for name, choice in choices.items() if name not in given}), choices


def record_choices(folder: Path, choices: dict[str, Choice]) -> None:
    """Stores a run's choices, so that it goes on with them on any device and under any later rule."""
    check_file(folder / _RECORD, kind="choices")
    if choices or not _is_recorded(folder) or not _has_work(folder):
        write_json(folder / _RECORD, "choices", {"choices": {name: own._asdict() for name, own in choices.items()}})


def _stored(folder: Path) -> dict[str, Choice]:
    record = read_json(folder / _RECORD, "choices", _ADVICE, ("choices",))
    with reading(folder / _RECORD, _ADVICE):
        return {name: Choice(**own) for name, own in record["choices"].items()}


def _inherited(start: dict[str, Any]) -> dict[str, Choice]:
    """Returns the choices that the settings.json of `--init_model` decides."""
    kind, config = start["architecture"]["kind"], start["architecture"]["config"]
    flags = {"primary_model": "read_once" if kind in READ_ONCE else kind, "encoder": start["encoder"], **config}
    return {name: Choice(value, "as in --init_model") for name, value in flags.items()}


def _has_work(folder: Path) -> bool:
    return any(folder.glob("*/checkpoint")) or any(folder.glob("checkpoints/*-*"))


def _is_recorded(folder: Path) -> bool:
    return (folder / _RECORD).exists()
