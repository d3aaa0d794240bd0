"""Reads a turn's text for the read-once tracker: its tokens, where its words lie, and the listed values that it spells.

The encoder's input is `[CLS] system [SEP] user [SEP]`. A turn that is too long for that is cut into several such
pieces. Exported trackers carry a copy of this file, so it needs no JAX.
"""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from assist_jax.dialogue import canonical_value
from assist_jax.text.known_names import KnownNames
from assist_jax.text.multiwoz_text import normalise_text
from assist_jax.text.negation import negative_clauses
from assist_jax.text.phrases import NUMBER, phrases_of
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.text.value_types import YES_NO, ValueType
from assist_jax.text.words import FEW_VALUES, ValueIndex, Words, mended, other_forms, words_of
from assist_jax.trackers.read_once.value_ids import rename_span, running_hashes, span_ids, value_id

LONGEST_SPAN = 16
"""The most tokens that can be copied as one value. A listed value may have any number."""
OPENING, SYSTEM, USER, CLOSING = 0, 3, 4, 5
"""The tokens' roles, as `batching.Role` numbers them."""
BEGINS, ENDS, CAPITAL, DIGIT, NEGATED, SHAPES = 1, 2, 4, 8, 16, 32
"""A token's shape is a sum of these: a word begins or ends in it, has a capital or a digit, or is negated."""
_STOPS = frozenset(".!?\n\u3002\uff01\uff1f\u0964")
_UNCOUNTED = (2, 2)
"""A listed value that no label has, as a catalogue's, counts as one that was said twice and labelled both times."""
Counts = Mapping[str, Mapping[str, Sequence[int]]]
"""For each slot and candidate: how many training dialogues both say and label it, and how many say it."""


class Mention(NamedTuple):
    """A place where a turn says a slot's listed value, or one of its type. `first` and `last` are the turn's tokens."""

    first: int
    last: int
    slot: int
    value: str
    is_candidate: bool
    """Whether it is not from a catalogue."""


class ReadTurn(NamedTuple):
    """One turn's whole input."""

    text: str
    """What the system and the user said, with a line break between them."""
    rows: np.ndarray
    """[tokens, 5]: each token's id, role and shape, and where in `text` a span that begins or ends with it would."""
    pieces: tuple[int, ...]
    """The number of tokens in each piece."""
    mentions: tuple[Mention, ...]
    catalogues: Sequence[ValueIndex] = ()
    services: tuple[str, ...] | None = None
    shown: np.ndarray | None = None
    """For a corrector: the ids of the unchecked labels that the turn sees, [slots, views]."""
    shown_values: tuple[str, ...] = ()
    """The text of those labels."""


class _Utterance(NamedTuple):
    text: str
    rows: np.ndarray
    mentions: list[Mention]


def most_mentions(slots: int) -> int:
    """Returns the most mentions that a piece may have. A turn with more is cut into shorter pieces."""
    return max(128, 2 * slots)


class TurnReader:
    """Turns text into `ReadTurn`s, and those into arrays.

    Args:
        tokenizer: The encoder's tokenizer.
        candidates: The values that each slot lists.
        counts: How training used them.
        window: The most tokens in a piece.
        multiwoz_text: Whether the text is first normalised as MultiWOZ's is.
        types: The type of each slot that has one.
        closed: The slots that take their listed values only.
        declared_open: The slots that a schema expects to get new values.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        candidates: Mapping[str, Collection[str]],
        counts: Counts,
        window: int,
        multiwoz_text: bool,
        types: Mapping[str, ValueType] | None = None,
        closed: Collection[str] = (),
        declared_open: Collection[str] = (),
    ) -> None:
        self._types, self._closed = types or {}, closed
        self.slots, self._tokenizer = tuple(candidates), tokenizer
        self._window, self._multiwoz_text = window, multiwoz_text
        self._columns = {slot: number for number, slot in enumerate(self.slots)}
        self._counts = {
            (self._columns[slot], value_id(value)): tuple(pair)
            for slot in counts
            for value, pair in counts[slot].items()
        }
        self._known = {
            slot: lru_cache(KnownNames({value: pair[0] for value, pair in own.items()}).meant)
            for slot, own in counts.items()
            if slot not in self._types and slot not in declared_open
        }
        self._candidates, self._spellings = ValueIndex(), dict[tuple[str, int], str]()
        for slot, values in candidates.items():
            for value in values:
                # A `yes` in the text answers a question, and is no mention of any one slot.
                if slot not in self._types or self._types[slot].kind != YES_NO:
                    self._candidates.add(slot, value)
                self._spellings.setdefault((slot, value_id(value)), value)
            for value in values if len(values) <= FEW_VALUES and slot not in self._types else ():
                for form in (form for form in other_forms(value) if not self._candidates.spelling(slot, form)):
                    self._candidates.add(slot, value, form)
        markers = ((tokenizer.cls_id, OPENING), (tokenizer.sep_id, OPENING), (tokenizer.sep_id, CLOSING))
        self._markers = [np.array([[*marker, 0, 0, 0]], np.int32) for marker in markers]

    def read(
        self,
        turns: Sequence[tuple[str, str]],
        catalogues: Sequence[ValueIndex] = (),
        slots: Collection[str] | None = None,
    ) -> list[ReadTurn]:
        """Reads pairs of what the system and the user said, and mends the user's slips of typing.

        Args:
            turns: The pairs.
            catalogues: Further values that count as listed.
            slots: The slots whose mentions are wanted, if not all are.
        """
        texts = list(dict.fromkeys((text, role) for turn in turns for role, text in enumerate(turn, SYSTEM)))
        plain = [unicodedata.normalize("NFC", normalise_text(t) if self._multiwoz_text else t) for t, _ in texts]
        said, wanted = {}, self._columns if slots is None else slots
        types = {slot: own for slot, own in self._types.items() if slot in wanted}
        for (text, role), located in zip(texts, self._tokenizer.located(plain), strict=True):
            words = words_of(located[0])
            if role == USER:
                better = mended(located[0], self._unknown(words, *located[1:]), (*catalogues, self._candidates))
                if better != located[0]:
                    words = words_of((located := next(self._tokenizer.located([better])))[0])
            listed = self._listed(located[0], words, catalogues, wanted, types)
            said[text, role] = self._utterance(role, *located, words, listed)
        joined = (self._joined(said[system, SYSTEM], said[user, USER]) for system, user in turns)
        return [turn._replace(catalogues=catalogues) for turn in joined]

    def token_arrays(self, turns: Sequence[ReadTurn]) -> dict[str, np.ndarray]:
        """Returns the turns' tokens end to end: `token`, `role`, `shape`, and the three arrays of `running_hashes`."""
        token, role, shape, begin, end = np.concatenate([turn.rows for turn in turns]).T
        sizes = np.array([len(turn.text) + 1 for turn in turns])
        counts = np.array([len(turn.rows) for turn in turns])
        offsets = np.repeat(np.cumsum(sizes) - sizes, counts)
        hashes = running_hashes("\n".join(turn.text for turn in turns), begin + offsets, end + offsets)
        # Copying `Co op` must give the catalogue's `Co-op`, or else the two spellings would compete.
        for turn, start in zip(turns, (np.cumsum(counts) - counts).tolist(), strict=True):
            listed = [mention for mention in turn.mentions if not mention.is_candidate] if turn.catalogues else []
            for mention in sorted(listed, key=lambda mention: mention.first)[::-1]:  # The longest prevails.
                rename_span(hashes, start + mention.first, start + mention.last, value_id(mention.value))
        return {"token": token, "role": role, "shape": shape} | hashes

    def mention_rows(self, turn: ReadTurn) -> list[tuple[int, ...]]:
        """Returns each mention's first and last token, its slot, its value's id, and that value's two `Counts`."""
        rows = []
        for first, last, slot, value, is_candidate in turn.mentions:
            # A value of a slot's type is marked whether or not anything lists it, so that alone is no evidence.
            is_new = is_candidate and (self.slots[slot], value_id(value)) not in self._spellings
            counts = self._counts.get((slot, number := value_id(value)), (0, 0) if is_new else _UNCOUNTED)
            rows.append((first, last, slot, number, *(counts if is_candidate else max(counts, _UNCOUNTED))))
        return rows

    def spelled(self, turn: ReadTurn, wanted: Iterable[int]) -> dict[int, str]:
        """Returns the text of those `wanted` ids that a turn spells out: as listed, or else as it was last said."""
        wanted, tokens = set(wanted), self.token_arrays([turn])
        firsts, lasts, ids = all_spans(tokens)
        chosen = np.flatnonzero(np.isin(ids, list(wanted)))
        texts = {int(ids[n]): _passage(turn.text, turn.rows[firsts[n], 3], turn.rows[lasts[n], 4]) for n in chosen}
        return texts | {value_id(m.value): m.value for m in turn.mentions if value_id(m.value) in wanted}

    def candidate(self, slot: str, number: int) -> str | None:
        """Returns the slot's candidate that has this id, if it has one."""
        return self._spellings.get((slot, number))

    def written(
        self, slot: str, number: int, state: Mapping[str, str], said: Iterable[str | None], lists: Sequence[ValueIndex]
    ) -> str:
        """Returns an id's text as its slot has it in `state`, or as the lists, the candidates, a slot or `said` do.

        A copy that nothing lists is written as the well-known value that it stands for, if there is one.
        """
        if slot in state and value_id(state[slot]) == number:
            return state[slot]
        held = (value for value in state.values() if value_id(value) == number)
        if value := self.candidate(slot, number) or next(held, None):
            return as_listed(slot, value, lists)
        copy = next(filter(None, said))
        if not any(catalogue.spelling(own, copy) for catalogue in lists for own in (slot, *state)):
            meant = {own: value for own, known in self._known.items() if (value := known(copy)) != copy}
            # A slot that took the copy from another writes it as that one did.
            copy = meant.get(slot) or next((value for value in meant.values() if value in state.values()), copy)
        return as_listed(slot, copy, lists)

    def _unknown(self, words: Words, ids: list[int], offsets: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Returns the start and the end of each word that is no single token."""
        known = {
            end: start for token, (start, end) in zip(ids, offsets, strict=True) if token != self._tokenizer.unk_id
        }
        return [(a, b) for a, b in zip(words.starts, words.ends, strict=True) if 0 <= a < known.get(b, b)]

    def _listed(
        self,
        text: str,
        words: Words,
        catalogues: Sequence[ValueIndex],
        slots: Collection[str],
        types: Mapping[str, ValueType],
    ) -> Iterator[tuple[int, int, str, str, bool]]:
        """Yields the start, the end, the slot and the value of each mention, and whether it is not a catalogue's."""
        phrases = phrases_of(words) if types else []
        for index in catalogues:
            yield from ((*own, False) for own in index.find(words) if own[2] in slots)
        for phrase in phrases:
            for slot in [slot for slot, own in types.items() if own.kind == phrase.kind]:
                value = types[slot].written(phrase, text)
                if (listed := self.candidate(slot, value_id(value))) or slot not in self._closed:
                    yield phrase.start, phrase.end, slot, listed or value, True
        for start, end, slot, value in self._candidates.find(words):
            # The `7` of `7 pm` is no number, and the `7 pm` of `quarter to 7 pm` is no time.
            is_part = slot in types and any(
                own.start <= start and end <= own.end and own.is_sure and own.kind != NUMBER for own in phrases
            )
            if slot in slots and not (is_part and (types[slot].kind == NUMBER or slot not in self._closed)):
                yield start, end, slot, value, True

    def _utterance(
        self,
        role: int,
        text: str,
        ids: list[int],
        offsets: list[tuple[int, int]],
        words: Words,
        listed: Iterable[tuple[int, int, str, str, bool]],
    ) -> _Utterance:
        starts, ends = [start for start, _ in offsets], [end for _, end in offsets]
        shapes, spans_from, spans_to = [0] * len(ids), list(starts), list(ends)

        def tokens(start: int, end: int) -> tuple[int, int]:
            # A tokenizer may drop a character, and may spread one over several tokens.
            last, first = bisect_left(starts, end, 1) - 1, bisect_right(ends, start)
            return (first if first < last else last), last

        for start, end in zip(words.starts, words.ends, strict=True) if ids else ():
            first, last = tokens(start, end)
            if start >= 0 and not shapes[first] & BEGINS:
                shapes[first] |= BEGINS + CAPITAL * text[start].isupper() + DIGIT * text[end - 1].isdigit()
                spans_from[first] = start
            shapes[last] |= ENDS
            spans_to[last] = end
        for start, end in negative_clauses(words.folded):
            for number in range(bisect_left(starts, start), bisect_left(starts, end)):
                shapes[number] |= NEGATED
        found: dict[tuple[int, int, str], Mention] = {}
        for start, end, slot, value, is_candidate in listed if ids else ():
            own = Mention(*tokens(start, end), self._columns[slot], value, is_candidate)
            earlier = found.setdefault((start, end, slot), own)
            if len(value) > len(earlier.value) and value.casefold() in words.folded and slot not in self._types:
                found[start, end, slot] = own  # A closer twin.
        rows = np.array([ids, [role] * len(ids), shapes, spans_from, spans_to], np.int32).T
        return _Utterance(text, rows, list(found.values()))

    def _joined(self, system: _Utterance, user: _Utterance) -> ReadTurn:
        split, shift, text = len(system.rows), len(system.text) + 1, f"{system.text}\n{user.text}"
        rows = np.concatenate([system.rows, user.rows])
        rows[split:, 3:] += shift
        mentions = [*system.mentions, *(Mention(m.first + split, m.last + split, *m[2:]) for m in user.mentions)]
        opening, middle, closing = self._markers
        parts, pieces, placed = list[np.ndarray](), list[int](), list[Mention]()
        for start, end in self._cuts(text, rows, mentions):
            turn, base = min(max(split, start), end), sum(pieces) - start + 1
            own = [m for m in mentions if start <= m.first < end][: most_mentions(len(self.slots))]
            for first, last, *rest in own:
                offset = base + (first >= split)
                placed.append(Mention(first + offset, min(last, end - 1) + offset, *rest))  # type: ignore[arg-type]
            parts += [opening, rows[start:turn], middle, rows[turn:end], closing]
            pieces.append(end - start + 3)
        return ReadTurn(text, np.concatenate(parts, dtype=np.int32), tuple(pieces), tuple(placed))

    def _cuts(self, text: str, rows: np.ndarray, mentions: Sequence[Mention]) -> list[tuple[int, int]]:
        """Returns the tokens at which each piece starts and ends. A piece begins with a sentence where it can.

        The last piece is filled first, since the end of what the system said belongs with the user's answer.
        """
        room, most, end = self._window - 3, most_mentions(len(self.slots)), len(rows)
        if end <= room and len(mentions) <= most:
            return [(0, end)]
        quality = (rows[:, 2] & BEGINS).astype(int)
        quality[1:] *= 1 + np.array([text[after - 1 : after] in _STOPS for after in rows[:-1, 4].tolist()], int)
        quality[1:] += 2 * (np.diff(rows[:, 1]) != 0)
        for mention in mentions:
            quality[mention.first + 1 : mention.last + 1] = -1
        firsts, cuts = sorted(mention.first for mention in mentions), list[tuple[int, int]]()
        while end:
            count = bisect_left(firsts, end)
            start = min(end - 1, max(0, end - room, firsts[count - most - 1] + 1 if count > most else 0))
            start += int(quality[start : start + (end - start + 1) // 2].clip(max=2).argmax()) if start else 0
            cuts, end = [(start, end), *cuts], start
        return cuts


def all_spans(tokens: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the first token, the last token and the id of every span that may be copied, in the text's order."""
    shape, role = tokens["shape"], tokens["role"]
    firsts, speech = np.flatnonzero(shape & BEGINS), np.cumsum(np.diff(role, prepend=-1) != 0)
    lasts = np.minimum(firsts[:, None] + np.arange(LONGEST_SPAN), len(shape) - 1)
    chosen, extra = np.nonzero((shape[lasts] & ENDS > 0) & (speech[lasts] == speech[firsts, None]))
    first, last = firsts[chosen], firsts[chosen] + extra
    return first, last, span_ids(tokens["hash_before"][first], tokens["hash_after"][last], tokens["hash_scale"][first])


def as_listed(slot: str, value: str, catalogues: Sequence[ValueIndex]) -> str:
    """Returns a value as the first catalogue that lists it for the slot writes it, or else as it is."""
    return next(filter(None, (catalogue.spelling(slot, value) for catalogue in catalogues)), value)


def ranking(values: Iterable[tuple[str | None, float]]) -> list[tuple[str | None, float]]:
    """Returns a slot's likeliest values, in which those that are written alike have become one."""
    shares: dict[str | None, float] = {}
    for value, share in values:
        shares[value] = min(1.0, shares.get(value, 0.0) + share)
    return list(shares.items())


def _passage(text: str, start: int, end: int) -> str:
    """Returns a span as it was written, with any bracket that it leaves open."""
    end += text[end : end + 1] == ")" and text.count("(", start, end) > text.count(")", start, end)
    return canonical_value(text[start:end])
