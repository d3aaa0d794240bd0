"""Generates dialogues about the services of services.toml. Their users are terser than SGD's."""

import random
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from typing import Any

from assist_jax.corpus.schema_files import About
from assist_jax.dialogue import DONTCARE, Dialogue, State, Turn
from assist_jax.text.phrases import MONTHS, WEEKDAYS
from assist_jax.variants import wordings
from assist_jax.variants.wordings import any_value, number_words, time_words, worded

_SERVICES: dict[str, Any] = tomllib.loads(files(__package__).joinpath("services.toml").read_text("utf-8"))
_LISTS: dict[str, list[str]] = _SERVICES.pop("lists")
_RIDES = ("shuttle", "courier")
_PLACES = ("name", "clinic", "store", "venue", "place", "shop", "car_park", "marina")
"""The first are the services that may go to and from what these slots of an earlier service hold."""
_WISH = "[|||hi, |hello. |hey ][i want to|i'd like to|i need to|can you help me|i'm looking to|could i|help me|we want to] {wish}"
_MORE = "[|||also |and |oh and |i'd like it |it should be |i want it |preferably |please make it |ideally ]{said}[||.| please]"
_ASK = "[|sure. |ok. |i can help. |i found several. ][what {slot} would you like|which {slot}|do you have a {slot} in mind|any preference for the {slot}|what is the {slot}|and the {slot}]?"
_ANSWER = "[||||um, |i think |let's say |maybe |how about |i'd like ]{said}[|||.| please| would be great| is good]"
_ANY = "[|no, |not really, |oh, ][i don't care|i don't mind|it doesn't matter|any is fine|anything will do|no preference|whatever you have|either is fine|any|you choose|surprise me][|.]"
_OFFER = "[how about|i can offer|i recommend|we could do|would you like|there is one] {said}[?|. does that work?|. shall i book it?]"
_ACCEPT = (
    "[yes|yes please|sure|ok|sounds good|perfect|that works|great|that's fine|yeah|book it|i'll take it][|.|!|, thanks]"
)
_REFUSE = (
    "[no|no thanks|not that one|i'd rather not|hmm, no|that won't work][|.|. anything else?|, what else is there?]"
)
_NONE_LEFT = "[sorry|i'm afraid|unfortunately], [there is nothing|we have nothing|i found nothing|that is not available] {said}[.|. something else?]"
_RECAP = "[so that's|to confirm:|i have|you want|got it,] {said}[.|. is that right?|. anything else?]"
_QUESTION = "[what's|can i get|tell me|could you give me|i need] the [address|phone number|reference number|price|postcode|total][|?| please]"
_DONE = "[all set|done|it's booked|that is confirmed][.|!] [your reference is {number}|the total is {number} dollars|anything else?|call {number} for help]"
_BYE = "[thanks|thank you|great|no, that's all|that's it|cheers][|, bye|. goodbye|!]"
_SAME = "[with |for |][the same|that same|the same] {slot}[| as before| as the {service}| as my {service}| as for the {service}]"
_THERE = "[the {service}|the {service} place|my {service} booking|that {service}]"
_ANY_OF = (
    "[i don't care about|i don't mind about|no preference on|i'm not fussy about|don't worry about] [the |]{slots}"
)
_BOTH = "[do you have a preference for|any particular|what|can you tell me the] {slots}?"
_NEITHER = "[no|not really|no preference|neither matters|no, i don't mind|i'm open to anything|it doesn't matter][|.|, just pick one]"
_FOLLOW_UP = "[|ok, |sounds good, |great. ][what's the address|what is their phone number|how much is it|where exactly is it][?|, please?]"
_DATES = "[today|tomorrow|next {weekday}|this {weekday}|{weekday}|{month} {day}|{month} {day}th|{day}th of {month}|the {day}th|{day} {month}]"
_SYLLABLES = "ka lo mi ran tel vo su ber nak dor fi pel an os tri gu wen zal".split()  # noqa: SIM905


def described_slots() -> dict[str, About]:
    """Returns what a schema would say of each slot."""
    return {
        f"{service}-{slot}": About(own[0], worded([slots["wish"]], random.Random(0)))
        for service, slots in _SERVICES.items()
        for slot, own in slots.items()
        if slot != "wish"
    }


def generate(count: int) -> Iterator[Dialogue]:
    """Yields dialogues about one to three services. In half of them, nothing says which service a turn is about."""
    rng = random.Random("generated")
    for number in range(count):
        turns: list[Turn] = []
        idle, *services = rng.sample(list(_SERVICES), 1 + rng.choice((1, 1, 1, 2, 2, 2)))
        if len(services) > 1 and not {idle, *services} & set(_RIDES) and rng.random() < 0.4:
            services.append(rng.choice(_RIDES))
        for service in services:
            turns += _Conversation(service, dict(turns[-1].state or {}) if turns else {}, rng).turns(bool(turns))
        if rng.random() < 0.5:
            turns = [replace(turn, services=tuple(sorted((idle, *services)))) for turn in turns]
        yield Dialogue(f"generated-{number}", tuple(turns))


class _Conversation:
    """The part of a dialogue that is about one service."""

    def __init__(self, service: str, state: State, rng: random.Random) -> None:
        self._service, self._state, self._rng = service, state, rng
        self._slots = {name: own for name, own in _SERVICES[service].items() if name != "wish"}
        self._left = rng.sample(list(self._slots), rng.randint(3, len(self._slots)))
        self._frames: dict[str, str] = {}

    def turns(self, follows: bool) -> Iterator[Turn]:
        rng = self._rng
        wish = self._words(_WISH, wish=self._words(_SERVICES[self._service]["wish"]))
        yield self._turn("anything else?" * follows, f"{wish} {self._tell(rng.choice((0, 1, 1, 2, 2, 3)))}")
        while self._left:
            moves = [self._asked, self._offered, self._added, self._refused, self._asked_two]
            yield self._turn(*rng.choices(moves, [5, 2, 2, 1, 0.7])[0]())
        if rng.random() < 0.6:
            reply = self._words(rng.choice((_QUESTION, _BYE)))
            yield self._turn(self._words(_DONE, number=str(rng.randint(2, 9999))), reply)

    def _asked(self) -> tuple[str, str]:
        rng, slot = self._rng, self._left[0]
        name, (value, bare, _) = slot.replace("_", " "), self._draw(slot)
        if self._slots[slot][1] == "yes_no":
            system = self._words("[do you want|do you need|would you like|should it have] {slot}?", slot=name)
            bare = self._words("[yes|yes please|yeah|sure, yes]" if value == "yes" else "[no|no thanks|nope|no need]")
        else:
            system = self._words(_ASK, slot=name)
        if rng.random() < 0.3:  # The user answers in a whole phrase, or speaks of something else.
            self._left = rng.sample(self._left, len(self._left)) if rng.random() < 0.4 else self._left
            return system, self._words(_MORE, said=self._tell(rng.randint(1, 2)))
        is_any = rng.random() < 0.2
        self._state[f"{self._service}-{self._left.pop(0)}"] = DONTCARE if is_any else value
        reply = self._words(_ANY) if is_any else self._words(_ANSWER, said=bare)
        return system, f"{reply}, {self._tell(1)}" if self._left and rng.random() < 0.3 else reply

    def _asked_two(self) -> tuple[str, str]:
        rng, slots = self._rng, self._left[:2]
        names = [slot.replace("_", " ") for slot in slots]
        system, draw = self._words(_BOTH, slots=" or ".join(names)), rng.random()
        if draw < 0.4:
            return system, self._words(_MORE, said=self._tell(rng.randint(1, 2)))
        count = len(slots) if draw < 0.65 else 1
        self._state |= {f"{self._service}-{slot}": DONTCARE for slot in slots[:count]}
        self._left = self._left[count:]
        reply = self._words(_NEITHER if draw < 0.55 else _ANY_OF, slots=" or ".join(names[:count]))
        return system, f"{reply}, but {self._tell(1)}" if self._left and (count == 1 or rng.random() < 0.4) else reply

    def _offered(self) -> tuple[str, str]:
        value, _, frame = self._draw(self._left[0])
        system, draw = self._words(_OFFER, said=frame), self._rng.random()
        if draw < 0.6:
            self._state[f"{self._service}-{self._left.pop(0)}"] = value
            return system, f"{self._words(_FOLLOW_UP if draw > 0.45 else _ACCEPT)} {self._tell(draw < 0.2)}"
        return system, f"{self._words(_REFUSE)} {self._tell(draw < 0.85)}"

    def _added(self) -> tuple[str, str]:
        system = self._words(_RECAP, said=", ".join(self._frames.values()) or "that")
        if self._rng.random() < 0.15:
            self._state[f"{self._service}-{(slot := self._left.pop(0))}"] = DONTCARE
            name = slot.replace("_", " ")
            return system, worded(wordings.DONT_CARE, self._rng, slot=name, any=any_value(name, self._rng))
        return system, self._words(_MORE, said=self._tell(self._rng.randint(1, 2)))

    def _refused(self) -> tuple[str, str]:
        if not self._frames:
            return self._asked()
        self._left.insert(0, slot := self._rng.choice(list(self._frames)))
        system = self._words(_NONE_LEFT, said=self._frames[slot])
        return system, self._words(
            "[ok, |then |in that case, |][try|how about|what about|let's do] {said}", said=self._tell(1)
        )

    def _tell(self, count: int) -> str:
        """Fills the next few slots, and returns the words that do so."""
        told, self._left = self._left[:count], self._left[count:]
        for slot in told:
            self._state[f"{self._service}-{slot}"], _, self._frames[slot] = self._referred(slot) or self._draw(slot)
        return self._rng.choice((" ", " ", ", ", " and ")).join(self._frames[slot] for slot in told)

    def _referred(self, slot: str) -> tuple[str, str, str] | None:
        """Now and then returns, as `_draw` does, the value of the one slot of this kind that an earlier service has."""
        taken = {DONTCARE, *(value for name, value in self._state.items() if name.startswith(self._service))}
        earlier = [(*name.split("-", 1), value) for name, value in self._state.items() if value not in taken]
        kind = self._slots[slot][1].split()[0]
        alike = [own for own in earlier if own[0] != self._service and _SERVICES[own[0]][own[1]][1].split()[0] == kind]
        if kind == "name" and self._service in _RIDES:
            return self._place(slot, alike)
        if len(alike) != 1 or kind in ("yes_no", "number", "name") or self._rng.random() < 0.4:
            return None
        service, name, value = alike[0]
        said = self._words(_SAME, slot=name.replace("_", " "), service=service.replace("_", " "))
        return value, said, said

    def _place(self, slot: str, names: list[tuple[str, ...]]) -> tuple[str, str, str] | None:
        """Mostly returns the name of an earlier service's place, which the user calls by that service."""
        places = [own for own in names if own[1] in _PLACES]
        if not places or self._rng.random() < 0.2:
            return None
        service, _, value = self._rng.choice(places)
        said = self._words(_THERE, service=service.replace("_", " "))
        return value, said, self._words(self._slots[slot][2].replace("{}", "{said}"), said=said)

    def _draw(self, slot: str) -> tuple[str, str, str]:
        """Returns a value, how it is said, and that within a phrase."""
        rng, (_, source, *frames) = self._rng, self._slots[slot]
        kind, *bounds = source.split()
        if kind == "yes_no":
            value = rng.choice(("yes", "yes", "no"))
            return value, value, self._words(frames[value == "no"])
        if kind == "number":
            said = rng.choice((value := str(rng.randint(*map(int, bounds))), number_words(value)))
            if value in wordings.FEW_PEOPLE and "people" in frames[0] and rng.random() < 0.5:
                return value, (said := self._words(wordings.FEW_PEOPLE[value])), f"for {said}"
        elif kind == "time":
            value = said = time_words(rng.randint(7, 21), rng.choice((0, 0, 0, 30, 30, 15, 45, 10)), rng).rstrip(".")
        elif kind == "date":
            parts = {"weekday": rng.choice(WEEKDAYS), "month": rng.choice(MONTHS), "day": str(rng.randint(4, 20))}
            value = said = self._words(_DATES, **parts)
        elif kind == "name":
            words = ("".join(rng.choices(_SYLLABLES, k=rng.randint(1, 3))) for _ in range(rng.choice((1, 2, 2, 3))))
            value = said = " ".join(words).title()
        else:
            value, _, others = rng.choice(WEEKDAYS if kind == "weekday" else _LISTS[kind]).partition(": ")
            said = self._words(others or value)
        return value, said, self._words(frames[0].replace("{}", "{said}"), said=said)

    def _words(self, wording: str, **fillers: str) -> str:
        return worded([wording], self._rng, **fillers)

    def _turn(self, system: str, user: str) -> Turn:
        user = user.strip()
        user = user[0].upper() + user[1:] if self._rng.random() < 0.5 else user
        return Turn(system[:1].upper() + system[1:], user, dict(self._state), services=(self._service,))
