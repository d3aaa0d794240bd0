"""Checks that what was read is plausible, whatever its layout. Every command that reads a user's files calls this."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from assist_jax.corpus.collection import Part
from assist_jax.corpus.files import lists
from assist_jax.corpus.files.fields import plain
from assist_jax.corpus.near_values import MAY_BE_MISSING, Pair, respelled, usual_spellings
from assist_jax.dialogue import NONE, Dialogue, labelled_pairs
from assist_jax.errors import UserError, some
from assist_jax.options import TableOptions

_SAMPLE = 500
"""The number of dialogues by which a slot or an encoding is judged."""
_GARBLED = re.compile("\u00c3[\u00a0-\u00bf]|\u00e2\u20ac.|\ufffd")
"""UTF-8 that was once decoded as Windows-1252, or a character that was lost."""
_NOT_WESTERN = re.compile(r"[^\x00-\x7f]{6}")
_IDS = re.compile(r".*(id|idx|index|stamp)")
_REMARKS = re.compile(r"(remark|comment|note)s?|annotator|label+er|timestamp|createdat|index|(utterance|message)id")
_NO_VALUE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:|(\S+ ){3}")
"""The start of a time stamp or of a sentence."""


def check_texts(part: Part) -> None:
    """Refuses texts that reading has missed or garbled, and notes those that the file itself lacks or garbles."""
    if not any(turn.user.strip() for dialogue in part.dialogues for turn in dialogue.turns):
        if unread := part.notes.unread:
            raise UserError(
                f"{part.name}: every user text is empty, and the text under {some(unread)} is not read; "
                f"name the user's key with --columns=user={unread[0]}, or leave it out with --ignore_columns"
            )
        part.notes.add("file(s) in which every user text is empty (--columns=user=NAME names the text)", part.name)
    for dialogue in part.dialogues[: None if part.notes.encoding else _SAMPLE]:
        said = " ".join(f"{turn.system} {turn.user}" for turn in dialogue.turns)
        if part.notes.encoding == "cp1252" and (found := _GARBLED.search(said) or _NOT_WESTERN.search(said)):
            raise UserError(
                f"{part.name}, dialogue {dialogue.id}: the text is neither UTF-8 nor Windows-1252, in which it reads "
                f"{found[0]!r}; save the file as UTF-8"
            )
        if found := _GARBLED.search(said):
            part.notes.add("dialogue(s) with text that a wrong encoding has garbled", f"{found[0]} in {dialogue.id}")


def check_lists(parts: Collection[Part]) -> None:
    """Refuses lists of several values that would be taken for spellings, of which training uses only the first."""
    unsettled = [part for part in parts if not part.notes.lists]
    if listed := lists.doubtful_list(lists.lists_in(dialogue for part in unsettled for dialogue in part.dialogues)):
        name = next(p.name for p in unsettled if any(own == listed for own, _ in lists.lists_in(p.dialogues)))
        raise lists.refusal(name, listed)


def without_other_columns(parts: Mapping[str, Part], options: TableOptions) -> dict[str, Part]:
    """Returns the splits of one corpus without the columns that were taken for slots, but cannot be any."""
    not_slots = {slot for part in parts.values() for slot in other_columns(part, options)}
    return {split: _without(part, not_slots) if part.notes.has_slot_columns else part for split, part in parts.items()}


def with_usual_spellings(parts: Mapping[str, Part], options: TableOptions) -> dict[str, Part]:
    """Notes the near values in the splits of one corpus, and merges them where `--near_values` says so."""
    learned_from = [dialogue for split, part in parts.items() if split != "test" for dialogue in part.dialogues]
    test = parts["test"].dialogues if "test" in parts else []
    changes = usual_spellings(learned_from, test) if learned_from else usual_spellings(test)
    return {split: _respelled(part, changes, options) for split, part in parts.items()}


def other_columns(part: Part, options: TableOptions) -> list[str]:
    """Returns the columns of a table that hold ids, times, texts or word tags. Other doubtful slots are only noted."""
    dialogues, is_table, found = part.dialogues[:_SAMPLE], part.notes.has_slot_columns, []
    turns = [turn for dialogue in dialogues for turn in dialogue.turns]
    (followed, changed), named = _changes(dialogues), set(map(plain, options.slots))
    for slot in dict.fromkeys(slot for turn in turns for slot in turn.state or () if plain(slot) not in named):
        cells = [(turn.state[slot], turn.user) for turn in turns if turn.state and slot in turn.state]
        values = {value for value, _ in cells}
        never_lasts = followed[slot] >= 5 and changed[slot] >= 0.95 * followed[slot]
        is_no_label = _IDS.fullmatch(plain(slot)) or 2 * sum(bool(_NO_VALUE.match(v)) for v in values) > len(values)
        tags = sum("O" in value.split() and len(value.split()) == len(user.split()) > 1 for value, user in cells)
        if is_table and ((never_lasts and is_no_label and 2 * len(values) > len(cells)) or 2 * tags > len(cells) > 2):
            found.append(slot)
        elif is_table and _REMARKS.fullmatch(plain(slot)):
            part.notes.add("column(s) are read as slots, but look like none (--ignore_columns leaves them out)", slot)
        elif never_lasts or len(values) == len(turns) >= 20:
            part.notes.add("slot(s) differ in nearly every turn (--ignore_columns leaves out a table's column)", slot)
    return found


def _changes(dialogues: Sequence[Dialogue]) -> tuple[Counter[str], Counter[str]]:
    """Counts, for each slot, the times that two turns in a row fill it, and the times that they do so differently."""
    followed, changed = Counter[str](), Counter[str]()
    for dialogue in dialogues:
        for before, after in pairwise(dialogue.states):
            both = before.keys() & after.keys()
            followed.update(both)
            changed.update(slot for slot in both if before[slot] != after[slot])
    return followed, changed


def _without(part: Part, slots: set[str]) -> Part:
    removed = {pair: (pair[0], NONE) for pair in labelled_pairs(part.dialogues if slots else ()) if pair[0] in slots}
    for slot in dict.fromkeys(slot for slot, _ in removed):
        part.notes.add(
            "column(s) left out that differ on every row, as ids, texts and word tags do (--columns names one as user "
            "or system text, --slot_columns keeps it, and --ignore_columns ends this warning)",
            slot,
        )
    return replace(part, dialogues=[respelled(d, removed) for d in part.dialogues]) if removed else part


def _respelled(part: Part, changes: Mapping[Pair, Pair], options: TableOptions) -> Part:
    merges = options.near_values == "merge" or (part.notes.has_slot_columns and not options.near_values)
    outcome = "(--near_values=keep leaves them)" if merges else "(--near_values=merge does so)"
    verb = "are" if merges else "could be"
    pairs = dict.fromkeys(labelled_pairs(part.dialogues))
    changes = {pair: changes[pair] for pair in pairs if pair in changes}
    for slot, usual in dict.fromkeys((slot, usual) for (slot, _), (usual, _) in changes.items() if slot != usual):
        part.notes.add(f"slot name(s) {verb} merged with a like one {outcome}", f"{slot} with {usual}")
    for (slot, value), (_, usual) in changes.items():
        if usual == NONE:
            part.notes.add(f"marker(s) of a missing value {verb} read as unfilled {outcome}", f"{slot}={value}")
        elif usual != value:
            part.notes.add(f"value(s) {verb} merged with a like one {outcome}", f"{slot}={value} with {usual}")
    for slot, value in pairs:
        if value in MAY_BE_MISSING:
            part.notes.add("value(s) are kept that may mean unfilled (if so, leave them empty)", f"{slot}={value}")
    return replace(part, dialogues=[respelled(d, changes) for d in part.dialogues]) if merges and changes else part
