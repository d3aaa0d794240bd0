"""How a corpus's users speak of each slot: its names, its values, and the words that stand around a value."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import DONTCARE, Dialogue, Turn
from assist_jax.text.phrases import NUMBER, TIME, Clock
from assist_jax.text.value_types import ValueType, phrase_in
from assist_jax.text.wording import slot_title
from assist_jax.text.words import FEW_VALUES, other_forms
from assist_jax.variants import wordings
from assist_jax.variants.wordings import OTHER_NAMES, PEOPLE, number_words, time_words, worded

_PREPOSITIONS = frozenset(("from", "to", "at", "on", "in", "by", "after", "for", "until"))
_NO_UNITS = _PREPOSITIONS | {"and", "or", "please", "of", "with", "that", "is", "i", "the", "if", "but", "would"}
_INFLECTED, _OFTEN = 0.25, 8
_USUAL = 0.2
"""A word goes with a slot's values if it stands beside this share of them."""


@dataclass
class SlotTalk:
    """What is known of one slot from the turns in which a user spells its value out."""

    names: list[str]
    type: ValueType | None
    values: list[str] = field(default_factory=list)
    before: Counter[str] = field(default_factory=Counter)
    after: Counter[str] = field(default_factory=Counter)
    common: frozenset[str] = frozenset()
    """The values that users say often, of a slot that has few. An ending does not make one of these another value."""

    def said(self, value: str, rng: random.Random) -> str:
        """Returns a value as someone might say it, in a way that leaves its label the same."""
        phrase = phrase_in(value, self.type.kind) if self.type and self.type.pattern else None
        if not (self.type and phrase):
            return _inflected(value, rng) if value in self.common and rng.random() < _INFLECTED else value
        text = number_words(value) if phrase.kind == NUMBER and rng.random() < 0.6 else value
        if isinstance(clock := phrase.meaning, Clock):
            text = time_words(clock.hour, clock.minute, rng)
            again = phrase_in(text, TIME)
            return text if again and self.type.written(again, text) == value else value
        return text

    def framed(self, value: str, rng: random.Random, must_tell: bool) -> str | None:
        """Returns a value with or without its usual words, as in `for two nights`.

        If it `must_tell` its slot from another that has the same values, and no word would, the result is None.
        """
        text, (preposition, unit) = self.said(value, rng), (self._usual(own) for own in (self.before, self.after))
        if unit and (must_tell or rng.random() < 0.6):
            text = self.counted(value, unit, rng)
        if preposition and ((must_tell and not unit) or rng.random() < 0.25):
            text = f"{preposition} {text}"
        return None if must_tell and not (unit or preposition) else text

    def counted(self, value: str, unit: str, rng: random.Random) -> str:
        """Returns a value with its unit. People and nights are counted in other words too, such as `just me`."""
        text, is_count = self.said(value, rng), bool(self.type and self.type.kind == NUMBER and self.type.pattern)
        without_number = wordings.FEW_PEOPLE if unit in PEOPLE else wordings.NIGHTS if unit.startswith("night") else {}
        if is_count and value in without_number and rng.random() < 0.4:
            return worded([without_number[value]], rng)
        return worded(wordings.HEADCOUNT, rng, number=text) if is_count and unit in PEOPLE else f"{text} {unit}"

    def statement(self, value: str, rng: random.Random) -> str | None:
        """Returns a wish that tells its slot by its verb, as `we must be there by 5` does, if the slot has such."""
        kind = self.type.kind if self.type else ""
        for (pattern, own), ways in wordings.STATEMENTS.items():
            if own == kind and re.search(pattern, self.names[0]):
                counts = {unit: self.counted(value, unit, rng) for unit in ("people", "nights")}
                return wordings.sentence(ways, rng, value=self.said(value, rng), **counts)
        return None

    def _usual(self, words: Counter[str]) -> str:
        return next((word for word, count in words.most_common(1) if count >= max(3, _USUAL * len(self.values))), "")


def slot_talk(dialogues: Sequence[Dialogue], schema: Schema) -> dict[str, SlotTalk]:
    """Returns what some dialogues show of each slot."""
    talk = {slot: SlotTalk(slot_names(slot), schema.types.get(slot)) for slot in schema.slots}
    for dialogue in dialogues:
        for turn, before in zip(dialogue.turns, [{}, *dialogue.states], strict=False):
            for slot, match in new_mentions(turn, before):
                if slot in talk and (value := (turn.state or {})[slot]) not in schema.slips.get(slot, ()):
                    talk[slot].values.append(value)
                    earlier = re.search(r"(\w+) (?:the )?$", turn.user[: match.start()].lower())
                    later = re.match(r" ([a-z]+)", turn.user[match.end() :].lower())
                    talk[slot].before.update([earlier[1]] if earlier and earlier[1] in _PREPOSITIONS else [])
                    talk[slot].after.update([later[1]] if later and later[1] not in _NO_UNITS else [])
    for slot, own in talk.items():
        if not own.type and len(schema.values[slot]) <= FEW_VALUES:
            own.common = frozenset(value for value, count in Counter(own.values).items() if count >= _OFTEN)
    return talk


def _inflected(value: str, rng: random.Random) -> str:
    """Returns a value with an ending, or as one word. It need not be good English to teach that the value is meant."""
    word = value.replace(" ", "") if rng.random() < 0.5 else value
    return rng.choice([word, *other_forms(word)])


def new_mentions(turn: Turn, before: dict[str, str]) -> Iterator[tuple[str, re.Match[str]]]:
    """Yields each slot that a turn changes to a value which its user spells out once, with that place in the text."""
    for slot, value in (turn.state or {}).items():
        if before.get(slot) != value != DONTCARE and value.lower() in turn.user.lower():
            found = list(re.finditer(rf"(?<![\w:]){re.escape(value)}(?![\w:])", turn.user, re.IGNORECASE))
            yield from [(slot, found[0])] if len(found) == 1 else []


def slot_names(slot: str) -> list[str]:
    """Returns what a user might call a slot, such as `price range` and `budget` for `hotel-pricerange`."""
    name = re.sub(r"^(book|has|is|offers|serves) ", "", slot_title(slot).rpartition("-")[2].lower())
    last = name.rpartition(" ")[2]
    return [name, name, *OTHER_NAMES.get(name, [last] if last in ("date", "time", "city", "name") else [])]
