"""The flags of `study`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from assist_jax.config import (
    Checked,
    RunConfig,
    model_flag,
    number_or_name,
    setting,
)
from assist_jax.errors import UserError

T = TypeVar("T")

STUDIES = ("main", "alpha", "clean_size", "aux_model", "domains", "slots", "data_mix", "examples", "theorem")


@dataclass(frozen=True)
class StudyConfig(Checked):
    """Which experiment `study` runs, and over what. Lists are separated by commas."""

    study: str | None = setting(None, "The experiment to run.", choices=STUDIES)
    seeds: str = setting("", "The seeds that each setting is run with, as in 0,1,2. Unset: --seed.")
    alphas: str = setting("0,0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9,1", "The values of --alpha in --study=alpha.")
    clean_sizes: str = setting("", "Clean dialogues in --study=clean_size. Unset: from half to all, by tenths.")
    trackers: str = setting("aux_dst,star,som_dst", "The primary trackers in --study=main and aux_model.")
    aux_trackers: str = setting("aux_dst,star", "The auxiliary trackers in --study=aux_model.")
    tracker_flags: str = setting("", "A study's flags for one tracker only, as in star:batch_size=16,star:dropout=0.")
    examples: int = setting(20, "The turns that --study=examples shows.", low=1)
    noisy_labels: str = setting("", "For --study=theorem: a corpus with noisy labels for the clean dialogues.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("alphas", "trackers", "aux_trackers"):
            if not self._items(name, str):
                raise UserError(f"--{name} is empty; list values with commas between them")
        # Whatever is wrong with these should be said now, and not after hours of training.
        for flag, values in (("seed", self.seed_list), ("alpha", self.alpha_list), ("clean_dialogues", self.size_list)):
            for value in values:
                RunConfig.from_flat(**{flag: value})
        for tracker, *_ in self._items("tracker_flags", _tracker_flag):
            RunConfig.from_flat(**self.flags_of(tracker))

    @property
    def seed_list(self) -> list[int]:
        """The numbers that `--seeds` lists."""
        return self._items("seeds", int)

    @property
    def alpha_list(self) -> list[float | str]:
        """The values of `--alpha` that `--alphas` lists."""
        return self._items("alphas", number_or_name)

    @property
    def size_list(self) -> list[int]:
        """The numbers that `--clean_sizes` lists, with the smallest first."""
        return sorted(self._items("clean_sizes", int))

    @property
    def tracker_list(self) -> list[str]:
        """The names that `--trackers` lists."""
        return self._items("trackers", str)

    @property
    def aux_tracker_list(self) -> list[str]:
        """The names that `--aux_trackers` lists."""
        return self._items("aux_trackers", str)

    @property
    def named_trackers(self) -> list[str]:
        """Every tracker that any of these flags names."""
        flagged = (tracker for tracker, *_ in self._items("tracker_flags", _tracker_flag))
        return [*self.tracker_list, *self.aux_tracker_list, *flagged]

    def flags_of(self, tracker: str) -> dict[str, Any]:
        """Returns the flags that `--tracker_flags` sets for one kind of tracker."""
        return {name: value for owner, name, value in self._items("tracker_flags", _tracker_flag) if owner == tracker}

    def _items(self, name: str, parse: Callable[[str], T]) -> list[T]:
        items = []
        for text in filter(None, map(str.strip, getattr(self, name).split(","))):
            try:
                items.append(parse(text))
            except ValueError:
                description = self.__dataclass_fields__[name].metadata["help"]
                raise UserError(f"--{name} cannot hold {text!r}. {description}") from None
        return list(dict.fromkeys(items))


def _tracker_flag(text: str) -> tuple[str, str, Any]:
    """Reads `star:batch_size=16` as its three parts. Only the flags of a model and its training are taken."""
    tracker, _, rest = text.partition(":")
    name, value = model_flag(rest)
    if name == "encoder":
        raise ValueError(name)
    return tracker, name, value
