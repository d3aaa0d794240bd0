"""Adds a review to the earlier reviews of a corpus, and refuses it where they conflict."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from assist_jax.auditing.audited import Audited
from assist_jax.auditing.decisions import Decision, Line, Review, fingerprint, text_digest
from assist_jax.auditing.fixes import apply_fixes, misfit
from assist_jax.auditing.history import Applied, History, concerning, standing, with_serial
from assist_jax.console import log
from assist_jax.corpus.prepared import NOISY_DEV, Splits
from assist_jax.dialogue import NONE, Dialogue
from assist_jax.errors import UserError

_MOST_NAMED = 5


class Sum(NamedTuple):
    """What all the reviews of a corpus come to.

    Attributes:
        splits: Each split with its fixes. No dialogue has moved yet.
        checked: For each split, the ids of its checked dialogues.
        record: The record for the corrected copy.
        earlier: The number of lines that earlier reviews add to the new one's.
    """

    splits: Splits
    checked: dict[str, set[str]]
    record: Review
    earlier: int


def add_review(audited: Audited, review: Review, history: History, applied: Applied, overrule: bool) -> Sum:
    """Applies a review together with those that have been applied before.

    Args:
        audited: The original.
        review: The new review, `fitted` to the audited dialogues.
        history: What the records and `--reviewed` say about the original.
        applied: The reviews that made the corrected copy, which is about to be replaced.
        overrule: Whether earlier lines give way where they conflict with `review`. If not, a conflict is refused.
    """
    own, withdrawn = history.own, {**history.own.withdrawn, **applied.review.withdrawn, **review.withdrawn}
    _require_withdrawable(audited, own, review)
    new = [line._replace(split=audited.split if audited.schema else "") for line in review.lines]
    if stale := [line for line in new if line.serial in withdrawn]:
        log.warning(f"{len(stale)} line(s) are left out, which a later export has withdrawn; one is {stale[0].where}")
    new = [line for line in new if line.serial not in withdrawn]
    inherited = {line.serial for line in own.lines}
    earlier = [line for line in applied.review.lines if line.serial and line.serial not in inherited]
    earlier = [line for line in earlier if line.serial not in withdrawn]
    if overrule and new and not any(map(_is_reviewed, new)):  # A new choice of suspects replaces the last one.
        earlier = [line for line in earlier if _is_reviewed(line) or line.split != new[0].split]

    def split_of(line: Line) -> str:
        return line.split if audited.schema and line.split else "train"

    splits, checked, lines, conflicts = dict(audited.splits), dict[str, set[str]](), list[Line](), list[str]()
    for split in dict.fromkeys([*(split for split in splits if split != NOISY_DEV), *map(split_of, earlier)]):
        part = _Split(replace(audited, split=split if audited.schema else "", dialogues=splits.get(split, [])))
        part.take_earlier(line for line in earlier if split_of(line) == split)
        part.take_own(own, withdrawn)
        part.take_new([line for line in new if split_of(line) == split])
        if split in splits:
            checked[split] = {mark.id for mark in Review.of(part.lines).checked}
            pairs = zip(splits[split], apply_fixes(splits[split], Review.of(part.lines).decisions), strict=True)
            splits[split] = [_with_gaps(old, new, old.id in checked[split]) for old, new in pairs]
        lines, conflicts = lines + part.lines, conflicts + part.conflicts
    _refuse_or_warn(conflicts, overrule)

    known = {_content(line) for line in new}
    added = sum(_content(line) not in known and line.serial not in inherited for line in lines)
    lines = [with_serial(line, len(withdrawn)) for line in lines]
    carried = _carried(audited, splits, lines, history, applied.review, withdrawn)
    return Sum(splits, checked, Review.of([*carried, *lines], withdrawn), added)


def _with_gaps(original: Dialogue, fixed: Dialogue, is_checked: bool) -> Dialogue:
    """Returns a fixed dialogue whose unlabelled turns stay so, unless it is checked. They hold a draft until then."""
    turns = (
        new if old.state is not None else replace(new, state=new.state or {}) if is_checked else old
        for old, new in zip(original.turns, fixed.turns, strict=True)
    )
    return replace(fixed, turns=tuple(turns))


class _Split:
    """The lines that stand in one split, and the conflicts that the others fell to."""

    def __init__(self, original: Audited) -> None:
        self.original, self.by_id = original, {dialogue.id: dialogue for dialogue in original.dialogues}
        self.lines, self.conflicts = list[Line](), list[str]()

    def fixed(self, lines: Iterable[Line]) -> dict[str, Dialogue]:
        """Returns the split's dialogues by their ids, with the fixes among `lines`."""
        return {d.id: d for d in apply_fixes(self.original.dialogues, Review.of(lines).decisions)}

    def take_earlier(self, lines: Iterable[Line]) -> None:
        """Takes the lines that made the corrected copy, as far as they still fit the original."""
        for line in lines:
            dialogue = self.by_id.get(line.id)
            problem = misfit(line, dialogue)
            # The original may have been given the same fix since.
            if problem and not (dialogue and line.text_digest == text_digest(dialogue) and line.holds_in(dialogue)):
                self.conflicts.append(f"{line.where} does not fit the original any more: {problem}")
            else:
                self.lines.append(line)

    def take_own(self, own: Review, withdrawn: Mapping[str, str]) -> None:
        """Takes the labels and dialogues that the original's `own` record has found right."""
        now = self.fixed(self.lines)
        lines = standing(self.original, own, Review()).lines
        self.lines += [line for line in lines if line.serial not in withdrawn and line.holds_in(now[line.id])]

    def take_new(self, new: list[Line]) -> None:
        """Takes the `new` lines, and drops the earlier ones that conflict with them."""
        before, seen, made = self.fixed(self.lines), self.fixed(new), Review.of(new)
        given = {(d.id, d.slot, turn): d for d in made.decisions for turn in d.turns}
        marks = {mark.id: mark for mark in made.checked if mark.holds_in(seen[mark.id])}

        def conflict_with(decision: Decision) -> str:
            name, slot, turns = decision.id, decision.slot, decision.turns
            rivals = {turn: given.get((name, slot, turn)) or marks.get(name) for turn in turns}
            # Where one review ends a fix and the other carries it on, they disagree about the next turn.
            for turn in turns if decision.is_fix else ():
                if (rival := given.get((name, slot, turn))) and (turn + 1 in turns) != (turn + 1 in rival.turns):
                    rivals[turn + 1] = rivals.get(turn + 1) or rival
            for turn, line in rivals.items():
                old, value = (side[name].states[turn].get(slot, NONE) for side in (before, seen))
                if line and value != old:
                    label = f"dialogue {name}, turn {turn}: {slot}"
                    return f"{label} is {value} by {line.where}, but {old} by {decision.where}"
            return ""

        found = {decision: conflict_with(decision) for decision in Review.of(self.lines).decisions}
        self.conflicts += filter(None, found.values())
        self.lines = [line for line in self.lines if not (isinstance(line, Decision) and found[line])]
        # Each reviewer's serial is kept, so that a decision stands until all who made it have withdrawn it.
        known = {(line.serial, _content(line)) for line in self.lines}
        self.lines += [line for line in new if (line.serial, _content(line)) not in known]
        self._drop_lapsed_marks({d.id: d for d in made.decisions if not d.holds_in(before[d.id])})

    def _drop_lapsed_marks(self, fixes: Mapping[str, Decision]) -> None:
        """Drops the marks whose dialogues lack the labels that were checked. `fixes` has a new one for some ids."""
        now = self.fixed(self.lines)
        lapsed = dict.fromkeys(mark for mark in Review.of(self.lines).checked if not mark.holds_in(now[mark.id]))
        self.lines = [line for line in self.lines if line not in lapsed]
        for mark in lapsed:
            if not mark.text_digest:  # A mark in a record of version 2 goes along with later fixes.
                self.lines.append(mark._replace(fingerprint=fingerprint(now[mark.id])))
            else:
                cause = f", which {fixes[mark.id].where} changes" if mark.id in fixes else " with other labels"
                self.conflicts.append(f"{mark.where} checked dialogue {mark.id}{cause}")


def _carried(
    audited: Audited, splits: Splits, lines: list[Line], history: History, applied: Review, withdrawn: Mapping[str, str]
) -> list[Line]:
    """Returns what the record holds besides the standing `lines`.

    That is the rest of the original's own record, and every label that was found right and is still there. An audit
    leaves such a label out, which gives the reviewer no way to keep it again.
    """
    dropped = {*withdrawn, *(line.serial for line in lines)}
    judged = {line.serial for line in standing(audited, history.own, Review()).lines}
    own = [line for line in history.own.lines if line.serial not in dropped and line.serial not in judged]
    dropped |= {line.serial for line in history.own.lines if line.serial}
    noted = [d for d in history.others.decisions if d.reviewed and d.serial not in dropped]
    noted += [d for d in applied.decisions if not d.serial]
    said = {(d.id, d.turn, d.slot, d.value) for d in Review.of([*own, *lines]).decisions if d.reviewed}
    notes = Review.of(d for d in noted if (d.id, d.turn, d.slot, d.value) not in said)
    for split, dialogues in ((split, dialogues) for split, dialogues in splits.items() if split != NOISY_DEV):
        corrected = replace(audited, split=split if audited.schema else "", dialogues=dialogues)
        own += [
            line._replace(label=line.value, last_turn=line.turn, serial="", split=corrected.split)
            for line, dialogue in concerning(notes, corrected)
            if isinstance(line, Decision) and (line.split or split == audited.home) and line.holds_in(dialogue)
        ]
    return own


def _require_withdrawable(audited: Audited, own: Review, review: Review) -> None:
    """Refuses a review that takes back what is part of the audited corpus, such as a fix that made it."""
    loose = {line.serial for line in standing(audited, own, Review()).lines}
    for line in own.lines:
        is_built_in = not isinstance(line, Decision) or line.is_fix
        if is_built_in and line.serial in review.withdrawn and line.serial not in loose:
            raise UserError(
                f"the review withdraws {line.where}, which is already part of {audited.title}; "
                "apply the decisions to the corpus as it was audited"
            )


def _refuse_or_warn(conflicts: list[str], overrule: bool) -> None:
    if not conflicts:
        return
    named = "; ".join(conflicts[:_MOST_NAMED]) + "; ..." * (len(conflicts) > _MOST_NAMED)
    if not overrule:
        raise UserError(
            f"the review has {len(conflicts)} conflict(s) with what earlier reviews decided ({named}); "
            "import the other export on the review page and settle them there, or add --overwrite to drop just those "
            "earlier lines"
        )
    log.warning(f"--overwrite drops {len(conflicts)} earlier line(s): {named}")


def _content(line: Line) -> tuple[object, ...]:
    """Returns what a line says, without who said it."""
    if isinstance(line, Decision):
        return line.id, line.text_digest, line.slot, line.turn, line.turns, line.value
    return line.id, line.fingerprint


def _is_reviewed(line: Line) -> bool:
    return not isinstance(line, Decision) or line.reviewed
