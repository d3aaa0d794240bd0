"""The flags that say how files are read and split, and those that only `audit` or `study` reads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from assist_jax.config import (
    Checked,
    RunConfig,
    number_or_name,
    setting,
)
from assist_jax.errors import UserError
from assist_jax.overrides import parse_overrides, stage_settings

ROLES = ("id", "turn", "system", "user", "speaker", "text", "state", "turns", "gold", "predicted")


@dataclass(frozen=True)
class TableOptions(Checked):
    """How tables are read, and JSON in a layout of the user's own."""

    columns: str = setting(
        "",
        "The columns or JSON keys to read, as in id=Ticket,user=Kunde,system=Agent. The roles are id, turn, system, "
        "user, speaker, text, state, turns, gold and predicted. A nested key is written as a.b.",
    )
    ignore_columns: str = setting("", "The columns or JSON keys to leave out, separated by commas.")
    only_changes: bool = setting(False, "A row lists only what changed: an empty cell keeps a value, `none` clears it.")
    slot_columns: str = setting("", "The columns that are slots, separated by commas. Unset: all that have no role.")
    user_speaker: str = setting("", "What a speaker column calls the user, such as A or 0. Any other is the system.")
    system_replies: bool = setting(False, "A row's system text is the reply to its user text, not what came before it.")
    sheet: str = setting("", "The sheet of a workbook to read. Unset: every visible sheet that holds dialogues.")
    near_values: str | None = setting(
        None,
        "Whether to merge labels such as Cheap and cheap or 2.0 and 2, and take #N/A for unfilled, or to keep them "
        "with a warning. Unset: merge in tables, and keep in JSON dialogues.",
        choices=("merge", "keep"),
    )
    lists: str | None = setting(
        None,
        "What a list in a state holds: spellings, of which any one is right, or values, which are all needed. "
        "Unset: spellings, and lists that do not look like such are refused.",
        choices=("spellings", "values"),
    )
    blank_rows: str | None = setting(
        None,
        "What a row of the noisy set means whose slots are all blank. Unset: empty, and a sheet with many is refused.",
        choices=("empty", "unlabelled"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.titles.keys() <= set(ROLES) and all(self.titles.values())):
            raise UserError(f"--columns={self.columns} is not understood; write ROLE=TITLE for {', '.join(ROLES)}")

    @cached_property
    def titles(self) -> dict[str, str]:
        """The name that `columns` gives for each role."""
        pairs = (pair.partition("=") for pair in _items(self.columns))
        return {role.strip(): title.strip() for role, _, title in pairs}

    @cached_property
    def ignored(self) -> list[str]:
        """The names in `ignore_columns`."""
        return _items(self.ignore_columns)

    @cached_property
    def slots(self) -> list[str]:
        """The names in `slot_columns`."""
        return _items(self.slot_columns)

    @cached_property
    def users(self) -> list[str]:
        """The names in `user_speaker`, without their letter case."""
        return _items(self.user_speaker.casefold())


@dataclass(frozen=True)
class SplitOptions(Checked):
    """How splits are made where the files do not give them."""

    clean_ids: str = setting("", "A file with the ids of the checked dialogues, one a line. They become dev and test.")
    test_ids: str = setting("", "A file with the ids of the checked dialogues that become test.")
    test_share: float | None = setting(
        None,
        "Share of the clean dialogues that become test if there is none. Unset: 0.3 with --clean_ids, else 0.",
        low=0,
        high=0.9,
    )
    label_noise: float = setting(
        0.0, "For experiments: corrupt this share of the changes in the training labels.", low=0, high=1
    )
    noisy_dev: str = setting(
        "", "The clean dialogues' labels from before they were checked: a file, or a corpus whose dev split has them."
    )


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


@dataclass(frozen=True)
class AuditOptions(Checked):
    """What an audit leaves out and writes, and what a review may add to a corpus."""

    label_studio: str = setting(
        "", "A .json file to write the suspects to as Label Studio tasks. Their labeling config goes beside it as .xml."
    )
    reviewed: str = setting("", "An earlier review's decisions. The labels that it kept are not listed again.")
    allow_new: bool = setting(False, "Let --apply write values and slots that the corpus does not have yet.")
    fold_epochs: int | None = setting(
        None,
        "Epochs of the two trackers that audit trains without a clean set. Unset: 2, or more for a small corpus.",
        low=1,
    )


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
        for own in parse_overrides(self.tracker_flags, "tracker_flags"):
            stage_settings(RunConfig(stage_flags=self.tracker_flags), "primary", own.scope)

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
        flagged = (own.scope for own in parse_overrides(self.tracker_flags, "tracker_flags"))
        return [*self.tracker_list, *self.aux_tracker_list, *flagged]

    def _items(self, name: str, parse: Callable[[str], T]) -> list[T]:
        items = []
        for text in filter(None, map(str.strip, getattr(self, name).split(","))):
            try:
                items.append(parse(text))
            except ValueError:
                description = self.__dataclass_fields__[name].metadata["help"]
                raise UserError(f"--{name} cannot hold {text!r}. {description}") from None
        return list(dict.fromkeys(items))
