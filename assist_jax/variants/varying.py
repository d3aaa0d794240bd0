"""Varies dialogues in text and label together.

A user's own turn may get another spelling of a number or a time, a slip of typing, a self-correction, an aside or
a value that it rules out. After a turn, a *detour* of generated turns may add a value, change one, take one back or
rule one out. A detour ends in the state that it began with, so the rest of the dialogue keeps its text and its labels.
The system may also be made to ask for an empty slot, and the user to answer with a bare value or with no preference.
At the end, the user may refer to what the dialogue has settled, in words that other users of the corpus have used.
"""

import random
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from assist_jax.corpus.schema import Schema, service_of
from assist_jax.dialogue import DONTCARE, Dialogue, State, Turn, labelled_pairs
from assist_jax.text.phrases import DATE, TIME, WEEKDAYS
from assist_jax.text.value_types import YES_NO
from assist_jax.variants import wordings
from assist_jax.variants.questions import questions_by_slot
from assist_jax.variants.references import References
from assist_jax.variants.slot_talk import new_mentions, slot_talk
from assist_jax.variants.wordings import mistyped, number_words, sentence, time_words, worded

_RESPELLED, _SELF_CORRECTED, _MISTYPED, _WITH_ASIDE, _WITH_REFUSAL = 0.6, 0.06, 0.15, 0.08, 0.12
"""In a varied dialogue, the first two are shares of the values that the user says, and the others of the turns."""
_DETOURS = {"change": 5, "take back": 2.5, "rule out": 1.5, "aside": 1.5}
_OF_EMPTY_SLOTS = {"add": 3, "rule out": 2.5}
"""How often each kind of detour is drawn, for a slot that has a value and for one that has none."""
_ABOUT_EMPTY, _BESIDE_ANOTHER, _AS_DONTCARE = 0.45, 0.15, 0.5
"""The shares of detours about an empty slot, of wishes beside a refusal, and of wishes taken back as `dontcare`."""
_AS_STATEMENT, _AS_SMALL_TALK = 0.4, 0.35
"""The shares of wishes that tell their slot by a verb where it has one, and of asides that hold no number or day."""
_ASKED, _OWN_QUESTION, _WITH_VALUE, _NAMES_SLOT = 0.8, 0.8, 0.35, 0.3
"""The share of varied dialogues that get a question, and of those questions that are the corpus's own. Then the share
of answers that give a value, and of the others that name the slot."""
_REFERENCES = 8
"""How many references are drawn for a varied dialogue. Most do not suit it."""
_SPELLED_OTHERWISE = re.compile(rf"(?<!\S)(?:[1-9]|({'|'.join(wordings.SHORTENED)}))(?=[.,?!]?(?!\S))")

Step = tuple[str, str | None]
"""What a user says in a detour, and the slot's value after that."""


class Varier:
    """Makes variants that use a corpus's own slots, values and ways of saying them.

    Args:
        dialogues: The corpus.
        schema: Its slots, with their types.
        seed: What decides the variants.
        asks: Whether a variant may also get a question of the system's, with a generated answer.
    """

    def __init__(self, dialogues: Sequence[Dialogue], schema: Schema, seed: str, asks: bool = False) -> None:
        self._schema, self._talk, self._rng = schema, slot_talk(dialogues, schema), random.Random(seed)
        self._questions = questions_by_slot(dialogues, _domain) if asks else None
        self._references = References(dialogues)
        self._domains: dict[str, list[str]] = {}
        for slot in schema.slots:
            self._domains.setdefault(_domain(slot), []).append(slot)

    def chooses(self, share: float) -> bool:
        """Draws whether a dialogue is among the `share` that are varied."""
        return self._rng.random() < share

    def __call__(self, kinds: Sequence[Dialogue]) -> list[Dialogue]:
        """Returns a variant of one dialogue under each of its kinds of label. It builds only on what they agree on."""
        states, turns = list(map(_agreed, zip(*(d.states for d in kinds), strict=True))), kinds[0].turns
        befores = [{}, *states]
        users = [self._reworded(replace(turn, state=states[n]), befores[n]) for n, turn in enumerate(turns)]
        changes = [n for n, state in enumerate(states) if state.items() - befores[n].items()]

        def at_hand(number: int) -> tuple[Sequence[str], State, set[str]]:
            """Returns the slots of a turn's domain, its state, and the slots that a label fills now or next."""
            slots = self._domains.get(_domain(min(states[number].items() - befores[number].items())[0]), [])
            labelled = {slot for own in kinds for later in own.states[number : number + 2] for slot in later}
            return slots, states[number], labelled

        for number in changes:
            if self._rng.random() < _WITH_REFUSAL:
                users[number] = self._with_refusal(users[number], *at_hand(number))
        texts = self._in_words([(turn.system, user) for turn, user in zip(turns, users, strict=True)], kinds)
        varied = [[replace(t, system=s, user=u) for t, (s, u) in zip(d.turns, texts, strict=True)] for d in kinds]
        for number in sorted(self._rng.sample(changes, min(len(changes), 1 + len(turns) // 4)), reverse=True):
            slot, steps = self._detour(*at_hand(number))
            following = turns[number + 1].system if number + 1 < len(turns) and self._rng.random() < 0.5 else None
            systems = [following or worded(wordings.ACKNOWLEDGEMENT, self._rng)]
            systems.append(worded(wordings.ACKNOWLEDGEMENT, self._rng))
            for own in varied:
                own[number + 1 : number + 1] = [
                    _with_value(replace(own[number], system=system, user=user), slot, value)
                    for system, (user, value) in zip(systems, steps, strict=False)
                ]
        if self._questions is not None and self._rng.random() < _ASKED:
            self._ask(varied, self._questions)
        for _ in range(_REFERENCES):
            self._refer(varied)
        return [replace(dialogue, turns=tuple(own)) for dialogue, own in zip(kinds, varied, strict=True)]

    def _ask(self, kinds: Sequence[list[Turn]], questions: Mapping[str, Sequence[str]]) -> None:
        """Adds a turn in which the system asks for an empty slot. The answer holds until a label fills that slot."""
        rng, states = self._rng, [turn.state or {} for turn in kinds[0]]
        places = [
            (number, slot)
            for number, (before, state) in enumerate(zip([{}, *states], states, strict=False))
            for changed, _ in sorted(state.items() - before.items())[:1]
            for slot in self._domains.get(_domain(changed), ())
            if ((slot, DONTCARE) in self._schema.index or slot in questions)
            and not any(slot in (turn.state or {}) for own in kinds for turn in own[number : number + 2])
        ]
        if not places:
            return
        number, slot = rng.choice(places)
        other = self._other(slot, states[number]) if self._is_choice(slot) else None
        ways: Sequence[str]
        if (slot, DONTCARE) in self._schema.index and not (other and rng.random() < _WITH_VALUE):
            value, ways = DONTCARE, wordings.DONT_CARE if rng.random() < _NAMES_SLOT else wordings.NO_PREFERENCE
        elif other:
            value, ways = other, wordings.ANSWER
        else:
            return
        fillers = self._fillers(slot, states[number], value, value)
        is_own = slot in questions and rng.random() < _OWN_QUESTION
        system = rng.choice(questions[slot]) if is_own else worded(wordings.ASK, rng, **fillers)
        user = sentence(ways, rng, **fillers)
        for own in kinds:
            own.insert(number + 1, replace(own[number], system=system, user=user))
            for later in range(number + 1, len(own)):
                if slot in (own[later].state or {}):
                    break
                own[later] = _with_value(own[later], slot, value)

    def _refer(self, kinds: Sequence[list[Turn]]) -> None:
        """Adds a last turn that takes values from other services, if the reference that is drawn suits the dialogue."""
        if not (told := self._references.retold(_agreed(own[-1].state or {} for own in kinds), self._rng)):
            return
        system = worded(wordings.ACKNOWLEDGEMENT, self._rng)
        for own in kinds:
            own.append(replace(own[-1], system=system, user=told.user, services=told.services))
            for slot, value in (told.state or {}).items():
                own[-1] = _with_value(own[-1], slot, value)

    def _reworded(self, turn: Turn, before: State) -> str:
        """Returns a user's own turn in other words, with the same labels."""
        rng, text, state, done = self._rng, turn.user, turn.state or {}, len(turn.user) + 1
        mentions = sorted(new_mentions(turn, before), key=lambda own: (-own[1].end(), own[1].start()))
        for slot, match in mentions:
            is_within = any(m.start() <= match.start() < m.end() and m.span() != match.span() for _, m in mentions)
            if slot in self._talk and match.end() <= done and not is_within:
                said = self._talk[slot].said(state[slot], rng) if rng.random() < _RESPELLED else match[0]
                end, unit = match.end(), re.match(r" (people|persons?|nights?)\b", text[match.end() : done])
                if unit and rng.random() < _RESPELLED / 2:
                    said, end = self._talk[slot].counted(state[slot], unit[1], rng), end + unit.end()
                elif rng.random() < _SELF_CORRECTED and (other := self._other(slot, state)):
                    said = worded(wordings.SELF_CORRECTION, rng, new=said, old=self._talk[slot].said(other, rng))
                text, done = text[: match.start()] + said + text[end:], match.start()
        # A slip in a value that nothing lists could not be mended, and would leave its label out of reach.
        names = " ".join(value for slot, value in state.items() if not self._is_common(slot, value)).lower()
        words = [word for word in re.finditer(r"\b[A-Za-z]{5,}\b", text) if word[0].lower() not in names]
        if words and rng.random() < _MISTYPED:
            word = rng.choice(words)
            text = text[: word.start()] + mistyped(word[0], rng) + text[word.end() :]
        if rng.random() < _WITH_ASIDE:
            first, second = rng.sample([text, self._aside()], 2)
            text = _joined(first, second, rng=rng)
        return text

    def _with_refusal(self, text: str, slots: Sequence[str], state: State, labelled: Collection[str]) -> str:
        """Returns a user's own turn with words that rule out a value of a slot which stays empty."""
        rng = self._rng
        slots = [slot for slot in slots if slot not in labelled and self._is_choice(slot)]
        if not (slots and (other := self._other(slot := rng.choice(slots), state))):
            return text
        if rng.random() < 0.4:
            return _joined(*rng.sample([text, self._said(wordings.RULE_OUT, slot, state, other, other)], 2), rng=rng)
        clause = worded(wordings.BUT_NOT, rng, **self._fillers(slot, state, other, other))
        return f"{text.rstrip(' .!?')}{rng.choice((', ', ', ', ' '))}{clause}"

    def _is_choice(self, slot: str) -> bool:
        """Tells whether users name a slot's values, so that they can also name one to refuse it."""
        talk = self._talk[slot]
        return bool(talk.values) and not (talk.type and talk.type.kind == YES_NO)

    def _in_words(self, texts: list[tuple[str, str]], kinds: Sequence[Dialogue]) -> list[tuple[str, ...]]:
        """Writes small numbers in words, whatever they count, and shortens `do not` and its like.

        Nothing is changed that a label keeps as it was said.
        """
        types, pairs = self._schema.types, set(labelled_pairs(kinds))
        kept = [value for slot, value in pairs if slot not in types or types[slot].takes_spans]

        def said(match: re.Match[str]) -> str:
            if any(match[0] in value for value in kept) or self._rng.random() >= _RESPELLED:
                return match[0]
            return worded([wordings.SHORTENED[match[0]]], self._rng) if match[1] else number_words(match[0])

        return [tuple(_SPELLED_OTHERWISE.sub(said, text) for text in own) for own in texts]

    def _is_common(self, slot: str, value: str) -> bool:
        return slot not in self._schema.types and value in self._schema.values.get(slot, ())[:20]

    def _detour(self, slots: Sequence[str], state: State, labelled: Collection[str]) -> tuple[str, list[Step]]:
        """Draws one of the slots, and the turns of a detour about it. There are none if the two do not suit each other.

        A slot counts as empty only if it is not among the `labelled`, which some label fills now or in the next turn.
        """
        rng, is_empty = self._rng, self._rng.random() < _ABOUT_EMPTY
        kinds = _OF_EMPTY_SLOTS if is_empty else _DETOURS
        slots = [s for s in slots if (s not in labelled if is_empty else state.get(s, DONTCARE) != DONTCARE)]
        if not (slots := [slot for slot in slots if self._talk[slot].values]):
            return "", []
        slot, kind = rng.choice(slots), rng.choices(list(kinds), list(kinds.values()))[0]
        value, other, own_type = state.get(slot), self._other(slot, state), self._talk[slot].type
        if kind == "aside":
            return slot, [(self._aside(), value)]
        if not other or (own_type and own_type.kind == YES_NO) or value in self._schema.slips.get(slot, ()):
            return slot, []
        if kind == "rule out":
            is_busy = own_type and own_type.kind in (DATE, TIME) and rng.random() < 0.25
            said = self._said(wordings.BUSY if is_busy else wordings.RULE_OUT, slot, state, other, value or other)
            return slot, [(said, value)]
        if value is None:
            away = self._said(wordings.TAKE_BACK, slot, state, other, other)
            return slot, [(self._wish(wordings.SET, slot, state, other, other), other), (away, None)]
        if kind == "change":
            ways = (*wordings.CHANGE, *wordings.SET)
            there, back = (self._wish(ways, slot, state, *own) for own in ((other, value), (value, other)))
            return slot, [(there, other), (back, value)]
        is_open = rng.random() < _AS_DONTCARE and (slot, DONTCARE) in self._schema.index
        away = self._said(wordings.DONT_CARE if is_open else wordings.TAKE_BACK, slot, state, other, value)
        return slot, [
            (away, DONTCARE if is_open else None),
            (self._wish(wordings.SET, slot, state, value, other), value),
        ]

    def _wish(self, own: Sequence[str], slot: str, state: State, new: str, old: str) -> str:
        """Returns a turn that asks for a value, and now and then rules another out before or after that."""
        rng, refused = self._rng, self._other(slot, state | {"": new})
        if rng.random() < _AS_STATEMENT and (statement := self._talk[slot].statement(new, rng)):
            return statement
        if not refused or rng.random() >= _BESIDE_ANOTHER:
            return self._said(own, slot, state, new, old)
        both = [
            self._said(wordings.SET, slot, state, new, old),
            self._said(wordings.RULE_OUT, slot, state, refused, old),
        ]
        return _joined(*rng.sample(both, 2), rng=rng)

    def _said(self, own: Sequence[str], slot: str, state: State, new: str, old: str) -> str:
        """Returns a turn in one of these wordings."""
        return sentence(own, self._rng, **self._fillers(slot, state, new, old))

    def _fillers(self, slot: str, state: State, new: str, old: str) -> dict[str, str]:
        """Returns what a wording's names stand for, in words that leave no doubt which slot is meant."""
        rng, talk = self._rng, self._talk[slot]
        rivals = (other for other in self._domains[_domain(slot)] if other != slot)
        rivals = (other for other in rivals if other in state or slot not in state)
        must_tell = any(new in self._schema.values[other] or self._share_type(slot, other) for other in rivals)
        texts = {"bare_new": talk.said(new, rng), "bare_old": talk.said(old, rng), "slot": rng.choice(talk.names)}
        texts["any"] = wordings.any_value(texts["slot"], rng)
        texts["new"] = talk.framed(new, rng, must_tell) or worded(["{bare_new} [as|for] the {slot}"], rng, **texts)
        return texts | {"old": talk.framed(old, rng, False) or ""}

    def _share_type(self, slot: str, other: str) -> bool:
        types = self._schema.types
        return slot in types and other in types and types[slot].kind == types[other].kind

    def _other(self, slot: str, state: State) -> str | None:
        """Draws a value that users have given the slot, and that the state does not hold."""
        values, held = self._talk[slot].values, " ".join(state.values()).lower()
        drawn = (self._rng.choice(values) for _ in range(5 * bool(values)))
        return next((value for value in drawn if not re.search(rf"\b{re.escape(value.lower())}\b", held)), None)

    def _aside(self) -> str:
        rng = self._rng
        if rng.random() < _AS_SMALL_TALK:
            return ". ".join(worded(wordings.SMALL_TALK, rng) for _ in range(rng.choice((1, 1, 2, 4))))
        number, day = str(rng.randint(2, 9)), rng.choice(WEEKDAYS)
        fillers = {"number": rng.choice([number, number_words(number)]), "day": rng.choice([day, day.title()])}
        return sentence(wordings.ASIDE, rng, **fillers, time=time_words(rng.randint(5, 22), 15 * rng.randrange(4), rng))


def _agreed(states: Iterable[State]) -> State:
    return dict(sorted(set.intersection(*(set(state.items()) for state in states))))


def _joined(first: str, second: str, *, rng: random.Random) -> str:
    return f"{first}{'' if first.endswith(tuple('.?!')) else rng.choice('.,')} {second}"


def _domain(slot: str) -> str:
    """Returns a slot's service. All slots whose names have none count as one."""
    return service_of(slot) if "-" in slot else ""


def _with_value(turn: Turn, slot: str, value: str | None) -> Turn:
    """Returns a turn in which a slot has this value, or is empty."""
    if (turn.state or {}).get(slot) == value:
        return turn
    state = {name: own for name, own in ((turn.state or {}) | {slot: value}).items() if own is not None}
    spellings = {name: own for name, own in (turn.alternatives or {}).items() if name != slot}
    return replace(turn, state=state, alternatives=spellings or None)
