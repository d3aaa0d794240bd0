"""The flags that say how a user's own files are read and split."""

from dataclasses import dataclass

from assist_jax.config import Checked, setting
from assist_jax.errors import UserError

ROLES = ("id", "turn", "system", "user")


@dataclass(frozen=True)
class TableOptions(Checked):
    """How a spreadsheet is read."""

    columns: str = setting("", "A spreadsheet's own titles, as in id=Ticket,turn=Step,system=Agent,user=Kunde.")
    ignore_columns: str = setting("", "A spreadsheet's columns that are not slots, separated by commas.")
    only_changes: bool = setting(False, "In a spreadsheet, an empty cell keeps the slot's value; `none` clears it.")

    def __post_init__(self) -> None:
        if not (self.titles.keys() <= set(ROLES) and all(self.titles.values())):
            raise UserError(f"--columns={self.columns} is not understood; write ROLE=TITLE for {', '.join(ROLES)}")

    @property
    def titles(self) -> dict[str, str]:
        """`columns` by role."""
        pairs = (pair.partition("=") for pair in self.columns.split(",") if pair.strip())
        return {role.strip(): title.strip() for role, _, title in pairs}

    @property
    def ignored(self) -> list[str]:
        """`ignore_columns` as titles."""
        return [title.strip() for title in self.ignore_columns.split(",") if title.strip()]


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
        0.0, "For experiments: spoil this share of the changes in the training labels.", low=0, high=1
    )
