"""Puts the gold and the predictions on one footing: whatever reading did to one side is done to the other."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from assist_jax.config import ScoringConfig
from assist_jax.corpus import multiwoz
from assist_jax.corpus.files import lists
from assist_jax.corpus.files.fields import plain
from assist_jax.corpus.files.notes import Tidying
from assist_jax.errors import UserError, some
from assist_jax.scoring.matching import partners_of
from assist_jax.scoring.prediction_files import StateFile
from assist_jax.scoring.states import States
from assist_jax.scoring.values import ORDER, Spelling


class Footing:
    """Two sides that can be compared turn by turn and slot by slot.

    Attributes:
        gold: The true states.
        predicted: The tracker's states.
        spelling: The rules by which their values are compared.
        left_out: The slots that are scored on neither side.
        only_last_turns: Whether one side has only each dialogue's final state, so that the other was cut to it.
        doubt: If lists were taken for several values without any proof: the file and one such list.
        as_spellings: In that case, the two sides with those lists as spellings.
    """

    def __init__(self, gold: StateFile, predicted: StateFile, config: ScoringConfig) -> None:
        is_multiwoz = multiwoz.is_its_corpus(gold.states.ids, gold.states.slots)
        required = frozenset[str](gold.tidied | predicted.tidied)
        if (gold.may_merge or predicted.may_merge) and not config.as_typed:
            required |= {Tidying.NEAR_VALUES}
        self.spelling = Spelling(config.as_typed, config.lenient, is_multiwoz, gold.gold is not None, required)
        _check_texts(gold, predicted)
        self.left_out = _left_out(gold, predicted, Tidying.MULTIWOZ in self.spelling.rules)
        joins_gold, joins_predicted, self.doubt = _lists_of_values(gold, predicted)
        if lists.VALUES in (gold.lists, predicted.lists) or self.doubt:
            self.spelling = replace(self.spelling, required=required | {ORDER})
        truth, answers = (_placed(*pair).without(self.left_out) for pair in ((gold, predicted), (predicted, gold)))
        self.only_last_turns = any(
            file.has_final_states and max(own.lengths) <= 1 < max(other.lengths)
            for file, own, other in ((gold, truth, answers), (predicted, answers, truth))
        )
        if self.only_last_turns:
            truth, answers = truth.last_turns(), answers.last_turns()
        self.as_spellings = truth, answers
        self.gold = truth.with_lists_joined() if joins_gold else truth
        self.predicted = answers.with_lists_joined() if joins_predicted else answers


def _left_out(gold: StateFile, predicted: StateFile, is_cleaned: bool) -> list[str]:
    """Returns the slots that one side has, and that were or would be dropped from the other."""
    keys = set(map(plain, gold.other_columns))
    keys |= set(map(plain, predicted.other_columns)) - set(map(plain, gold.states.slots))
    for file in (gold, predicted):
        keys |= set(map(plain, file.left_out_slots)) - set(map(plain, file.states.slots))
    slots = {*gold.states.slots, *predicted.states.slots}
    others = {slot for slot in slots if slot.lower().partition("-")[0] in multiwoz.OTHER_DOMAINS}
    if is_cleaned and others.isdisjoint({*gold.states.slots, *(gold.slots or ())}):
        keys |= set(map(plain, others))
    return sorted(slot for slot in slots if plain(slot) in keys)


def _check_texts(gold: StateFile, predicted: StateFile) -> None:
    """Refuses a column that one file took for a text, if the other fills a slot of that name."""
    for file, other in ((gold, predicted), (predicted, gold)):
        lacking = set(map(plain, other.states.slots)) - set(map(plain, file.states.slots))
        if titles := [title for title in file.text_columns if plain(title) in lacking]:
            raise UserError(
                f"{file.name}: the column {titles[0]!r} would be read as a text, but it is a slot in {other.name}; "
                "list the slots with --slot_columns, or rename the column"
            )


def _lists_of_values(gold: StateFile, predicted: StateFile) -> tuple[bool, bool, tuple[str, lists.Listed] | None]:
    """Tells for each side whether its lists are several values, and gives the doubt if that is only a guess."""
    if gold.states.has_lists or gold.lists == lists.VALUES:
        judged, listed = gold, None if gold.lists else lists.doubtful_list(_lists_in(gold.states))
        are_values = gold.lists == lists.VALUES or listed is not None
    else:
        judged, listed = predicted, None if predicted.lists else lists.doubtful_list(_lists_in(predicted.states))
        are_values = listed is not None
    joins_predicted = predicted.lists == lists.VALUES if predicted.lists else are_values
    is_guess = listed and predicted.lists != lists.VALUES
    return are_values, joins_predicted, (judged.name, listed) if listed and is_guess else None


def _lists_in(states: States) -> Iterator[tuple[lists.Listed, list[str]]]:
    turns = states.turns()
    for name, length in zip(states.ids, states.lengths, strict=True) if states.has_lists else ():
        for listed in dict.fromkeys(pair for turn in islice(turns, length) for pair in turn if len(pair[1]) > 1):
            yield listed, [text for texts in states.texts.get(name, ()) for text in texts]


def _placed(file: StateFile, other: StateFile) -> States:
    """Returns a file's states in the dialogues of the `other`, where the file alone does not settle its own."""
    states, theirs = file.states, other.states
    if file.is_by_position:
        count = len(states.sizes)
        if count not in (len(theirs.sizes), len(theirs.ids)):
            raise UserError(
                f"{file.name} has {count} states without ids, which are matched by position, but {other.name} has "
                f"{len(theirs.sizes)} in {len(theirs.ids)} dialogue(s); give one state for each"
            )
        if states.slots and theirs.slots and set(map(plain, states.slots)).isdisjoint(map(plain, theirs.slots)):
            raise UserError(
                f"{file.name} is read as bare states, but has none of the slots of {other.name} (it has "
                f"{some(states.slots)}); name its fields with --columns=id=NAME,turn=NAME,predicted=NAME,gold=NAME"
            )
        return states.regrouped(theirs.ids, theirs.lengths if count == len(theirs.sizes) else [1] * count)
    if file.row_ids and max(partners_of(theirs.ids, states, file.name), default=-1) < 0:
        # The number that ends an id such as `call-2` was no turn after all.
        keys = iter(states.keys)
        ids = [
            file.row_ids[name, key]
            for name, n in zip(states.ids, states.lengths, strict=True)
            for key in islice(keys, n)
        ]
        return states.regrouped(ids, [1] * len(ids))
    return states
