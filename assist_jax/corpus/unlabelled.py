"""Which turns of a user's noisy set are unlabelled, where its layout does not say so by itself.

In JSON a turn without a state is unlabelled. A blank row of a sheet could also be a turn that fills no slot, and a chat
log may have no states but the arguments of its tool calls.
"""

from collections.abc import Collection
from dataclasses import replace

from assist_jax.corpus.collection import Part
from assist_jax.corpus.gaps import has_gaps, has_labels
from assist_jax.dialogue import Dialogue, State
from assist_jax.errors import UserError, some
from assist_jax.options import TableOptions

_FEWEST, _BLANK_SHARE, _LAST_ONLY_SHARE = 5, 0.15, 0.5
"""A sheet is in doubt if so many dialogues, and these shares of all, are blank throughout or before their last row."""


def with_gaps(part: Part, options: TableOptions, known_slots: Collection[str] = ()) -> Part:
    """Returns a noisy set in which unlabelled turns have no state, and tool calls have become labels.

    Args:
        part: The dialogues as they were read.
        options: The flags that say how files are read.
        known_slots: The slots of the clean set. If there are any, a tool's other arguments are left out.
    """
    notes, dialogues = part.notes, part.dialogues
    if notes.has_slot_columns and _are_blanks_unlabelled(part, options):
        dialogues = [d if d.id in notes.marked_empty else _without_blanks(d) for d in dialogues]
    if notes.tool_arguments:
        dialogues = [_with_arguments(dialogue, part, options, known_slots) for dialogue in dialogues]
    for dialogue in filter(has_gaps, dialogues):
        if has_labels(dialogue):
            notes.add("dialogue(s) are labelled in part", dialogue.id, routine=True)
        else:
            notes.add("dialogue(s) have no labels (--columns=state=KEY reads them under another name)", dialogue.id)
    return replace(part, dialogues=dialogues)


def _with_arguments(dialogue: Dialogue, part: Part, options: TableOptions, known_slots: Collection[str]) -> Dialogue:
    """Labels each turn that a tool call follows with the arguments of all calls so far, unless it has other labels."""
    if has_labels(dialogue):
        return dialogue
    turns, state = list(dialogue.turns), State()
    for number, arguments in part.notes.tool_arguments.get(dialogue.id, {}).items():
        wanted = {slot: value for slot, value in arguments.items() if slot not in options.ignored}
        for slot in sorted(wanted.keys() - known_slots) if known_slots else ():
            part.notes.add("argument(s) of tool calls left out, as no clean dialogue fills a slot of that name", slot)
            del wanted[slot]
        if wanted:
            part.notes.add("turn(s) labelled with the arguments of tool calls", dialogue.id, routine=True)
            turns[number] = replace(turns[number], state=(state := state | wanted))
    return replace(dialogue, turns=tuple(turns))


def _are_blanks_unlabelled(part: Part, options: TableOptions) -> bool:
    if options.blank_rows or not part.notes.fields.keys() & {"slots", "state"}:
        return options.blank_rows != "empty"
    dialogues = [dialogue for dialogue in part.dialogues if dialogue.id not in part.notes.marked_empty]
    blank = [dialogue.id for dialogue in dialogues if dialogue.turns and not any(dialogue.states)]
    last_only = [d.id for d in dialogues if len(d.turns) > 2 and d.states[-1] and not any(d.states[:-1])]
    for ids, share, what in (
        (blank, _BLANK_SHARE, "every row"),
        (last_only, _LAST_ONLY_SHARE, "all rows but the last"),
    ):
        if len(ids) >= max(_FEWEST, share * len(part.dialogues)):
            raise UserError(
                f"{part.name}: in {len(ids)} of {len(part.dialogues)} dialogues the slots are blank in {what} "
                f"({some(ids, 3)}); pass --blank_rows=unlabelled if nobody has labelled those rows, "
                "or --blank_rows=empty if they really fill no slot"
            )
    return False


def _without_blanks(dialogue: Dialogue) -> Dialogue:
    return replace(dialogue, turns=tuple(replace(turn, state=turn.state or None) for turn in dialogue.turns))
