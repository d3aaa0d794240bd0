"""What `audit` prints, and the page on which its suspects are reviewed."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from assist_jax.auditing.audited import Audited
from assist_jax.auditing.decisions import Review, fingerprint, records_of, text_digest
from assist_jax.config import all_settings
from assist_jax.dialogue import Dialogue
from assist_jax.display.pages import write_page
from assist_jax.display.table import Table
from assist_jax.errors import some
from assist_jax.options import TableOptions
from assist_jax.storage import FORMAT_VERSIONS, digest

MOST_DIALOGUES = 20_000
"""The most dialogues that the review page holds, unless `--report_dialogues` is given."""


def audit_table(account: Mapping[str, Any]) -> str:
    """Returns what `audit` prints from its summary `account`: the first suspects, and the dialogues to check next."""
    head = "{corpus}: {suspects} suspect label(s) in {turns} turns".format(**account)
    head += f", of which about {account['expected_errors']:.0f} are errors" * account["calibrated"]
    if settled := account.get("settled"):
        head += f"\n{settled} more are left out, because a review has found their labels right"
    if waiting := account["label_next"]:
        first = some((row["id"] for row in waiting), 10)
        head += f"\n{account['unlabelled']} dialogue(s) lack labels, and these would teach most if checked: {first}"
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
    lines += ["It also keeps {earlier} decision(s) of earlier reviews"] * bool(summary["earlier"])
    lines += ["{moved_to_dev} checked dialogue(s) moved from train to the clean set"] * bool(summary["moved_to_dev"])
    lines += ["{checked} dialogue(s) are checked; --clean_ids={clean_ids} names them"] * bool(summary["clean_ids"])
    lines += ["--noisy_dev={noisy_dev} gives their labels from before the check"] * bool(summary.get("noisy_dev"))
    return "\n".join(lines).format(**summary)


def apply_command(audited: Audited, given: Mapping[str, Any]) -> str:
    """Returns the `audit` command that reads the same labels from any folder. It is empty if they are in no file.

    Args:
        audited: The labels.
        given: The flags of the audit. Those that say how a file is read are repeated.
    """
    if not audited.on_disk:
        return ""
    place = audited.path.absolute() if audited.path.exists() else audited.path  # A public corpus has only a name.
    flags: dict[str, Any] = {"data" if audited.prepared else "input": place, "split": audited.split}
    if reviewed := given.get("reviewed"):
        flags["reviewed"] = Path(reviewed).expanduser().absolute()
    if not audited.prepared:
        flags |= {name: given.get(name) for name in ("plugins", *(spec.name for spec in all_settings(TableOptions)))}
    return shlex.join(["assist-jax", "audit", *(f"--{name}={value}" for name, value in flags.items() if value)])


def write_review(
    path: Path,
    account: Mapping[str, Any],
    suspects: Sequence[Any],
    audited: Audited,
    most_dialogues: int,
    command: str = "",
    earlier: Review | None = None,
    drafts: Sequence[tuple[Dialogue, float]] = (),
) -> None:
    """Writes the review page, as one file that loads nothing.

    Args:
        path: The file to write.
        account: The audit's summary, as `audit --json` prints it.
        suspects: Every `Suspect`, with the likeliest error first.
        audited: The labels. The page offers their values, and asks before it takes any other.
        most_dialogues: The most dialogues that the page holds. Those with the likeliest errors are taken first.
        command: The `audit` command that names these dialogues, to which the page adds `--apply`. Without it, the
            page shows the Python call.
        earlier: The lines of earlier reviews that still stand. The page begins with them.
        drafts: The dialogues that lack labels, each with a tracker's states and its doubt, the most doubtful first.
    """
    dialogues, earlier = audited.dialogues, earlier or Review()
    ranked = [*(row["id"] for row in account["clean_next"] + account["label_next"]), *(s.id for s in suspects)]
    ranked += [dialogue.id for dialogue, _ in drafts]
    shown = set(list(dict.fromkeys([*ranked, *(d.id for d in dialogues if d.turns)]))[:most_dialogues])
    # The page treats an applied suspect like any other decision, and knows a dialogue's labels from before its fixes.
    decisions = tuple(decision._replace(reviewed=True) for decision in earlier.decisions)
    earlier = Review(decisions, tuple(mark._replace(fingerprint="") for mark in earlier.checked), earlier.withdrawn)
    prints = {dialogue.id: fingerprint(dialogue) for dialogue in dialogues}
    data = {
        # The browser keeps decisions under this name, so they outlast a new audit of the same labels.
        "key": digest(audited.split, list(prints.items())),
        "olderKey": digest([(dialogue.id, dialogue.states) for dialogue in dialogues]),  # Of versions 1 and 2.
        "version": FORMAT_VERSIONS["decisions"],
        "split": audited.split,
        "suspects": [[s.id, s.turn, s.slot, s.label, s.suggestion, s.score] for s in suspects if s.id in shown],
        "dialogues": [[d.id, prints[d.id], text_digest(d), _packed_turns(d)] for d in dialogues if d.id in shown],
        "drafts": [[d.id, doubt, [turn[2] for turn in _packed_turns(d)]] for d, doubt in drafts if d.id in shown],
        "values": list(audited.values.items()),
        "applied": [line for line in records_of(earlier) if line["id"] in shown],
    }
    total = sum(bool(dialogue.turns) for dialogue in dialogues)
    write_page(path, "assist_jax.auditing", "review.html", account=account, command=command, total=total, data=data)


def _packed_turns(dialogue: Dialogue) -> list[Any]:
    """Returns each turn as its two texts and the (slot, value) pairs that change there. None empties a slot."""
    packed, before = [], dict[str, str]()
    for turn, state in zip(dialogue.turns, dialogue.states, strict=True):
        changes = [(slot, state.get(slot)) for slot in before | state if state.get(slot) != before.get(slot)]
        packed.append([turn.system, turn.user, changes])
        before = state
    return packed
