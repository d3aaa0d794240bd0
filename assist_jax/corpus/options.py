"""The flags that say how a user's own files are read and split."""

from dataclasses import dataclass
from functools import cached_property

from assist_jax.config import Checked, setting
from assist_jax.errors import UserError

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
