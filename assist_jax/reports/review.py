"""What `audit` prints, and its review page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.corpus.schema import Values
from assist_jax.reports.pages import write_page
from assist_jax.reports.table import Table
from assist_jax.storage import digest

MOST_DIALOGUES = 2000


def audit_table(account: Mapping[str, Any]) -> str:
    """The first suspects, and the dialogues to clean next."""
    head = "{corpus}: {suspects} suspect label(s) in {turns} turns".format(**account)
    head += f", of which about {account['expected_errors']:.0f} are errors" * account["calibrated"]
    if not account["top"]:
        return head
    top, worst = (
        Table(list(rows[0]), [list(row.values()) for row in rows[:10]])
        for rows in (account["top"], account["clean_next"])
    )
    return "\n".join([head, top.text(), "", "Most worth cleaning next:", worst.text()])


def applied_text(summary: Mapping[str, Any]) -> str:
    """Returns what `audit --apply` prints, given the `summary` of the corrected corpus."""
    lines = ["Wrote {out}: {fixes} fix(es) changed {labels} label(s)"]
    lines += ["{kept} label(s) were kept, and a later audit will not list them"] * bool(summary["kept"])
    lines += ["{moved_to_dev} checked dialogue(s) moved from train to the clean set"] * bool(summary["moved_to_dev"])
    lines += ["{checked} dialogue(s) are checked; --clean_ids={clean_ids} names them"] * bool(summary["clean_ids"])
    return "\n".join(lines).format(**summary)


def write_review(
    path: Path,
    account: Mapping[str, Any],
    suspects: Sequence[Any],
    dialogues: Sequence[Dialogue],
    values: Values,
    most_dialogues: int,
    command: str = "",
) -> None:
    """The page, with the dialogues of the highest-ranked `Suspect`s."""
    names = list(dict.fromkeys([*(row["id"] for row in account["clean_next"]), *(s.id for s in suspects)]))
    shown = set(names[:most_dialogues])
    data = {
        # The browser keeps decisions under this name, so they outlast a new audit of the same labels.
        "key": digest([(dialogue.id, dialogue.states) for dialogue in dialogues]),
        "version": 1,
        "suspects": [suspect._asdict() for suspect in suspects if suspect.id in shown],
        "dialogues": [
            [d.id, [[turn.system, turn.user, list((turn.state or {}).items())] for turn in d.turns]]
            for d in dialogues
            if d.id in shown
        ],
        "values": list(values.items()),
        "worst": [row for row in account["clean_next"] if row["id"] in shown],
    }
    write_page(path, "review.html", account=account, command=command, data=data)
