"""Puts invented names into training batches, so that the tracker learns to find a value by the words around it.

A name's tokens are replaced in place, by ordinary words and by pieces of words, and its id changes with them. Nothing
is tokenised or packed again, so every epoch has other names.
"""

import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np

from assist_jax.batching import Arrays
from assist_jax.corpus.schema import Schema
from assist_jax.dialogue import DONTCARE
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.trackers.interface import ModelLike
from assist_jax.trackers.read_once.inputs import FIRST, ID, LABEL_SPAN, LABELLED, LAST, SAID, SLOT, ReadOnceExamples
from assist_jax.trackers.read_once.turns import BEGINS, CAPITAL, ENDS, NEGATED

_USUAL_USES, _USUAL_SHARE = 3, 0.03
"""A token is usual for a slot, as `hotel` is, if this many of its values have it, and this share of them."""
_USUAL_REPLACED = 0.3
"""The share of the usual words of a name that are replaced along with its rare ones."""
_FEW_VALUES, _MANY_VALUES, _LEAST_RATE = 6, 18, 0.1
"""A slot with few values has `_LEAST_RATE` of the full share of invented ones, and a slot with many has all of it."""
_HIDDEN = 0.5
"""For each name that is replaced, this many keep their words and only lose their mark as a candidate."""
_CATALOGUED = 0.3
"""The share of invented names that are marked, as a catalogue's would be."""
_LOWER_CASE = 0.15
"""The share of rows that lose their capitals."""
_WITH_CAPITALS, _FEW_CAPITALS = 0.5, 0.04
"""If under the second share of a corpus's words have a capital, the first share of its rows get some at random.

It would otherwise never learn that they change nothing, and would miss `Monday` in typed text.
"""


def with_inventor(model: ModelLike, examples: Any, share: float, unlabelled: float = 0.0) -> ReadOnceExamples:
    """Returns the examples with an inventor, which replaces up to this `share` of the names in each batch.

    It also marks the `unlabelled` share of each row's slots as it would slots for which there are no labels.
    """
    return replace(examples, inventor=Inventor(model.tokenizer, model.schema, examples, share, unlabelled))


class Inventor:
    """Changes rows of a training batch in place."""

    def __init__(
        self, tokenizer: Tokenizer, schema: Schema, examples: ReadOnceExamples, share: float, unlabelled: float = 0.0
    ) -> None:
        ids = sorted(tokenizer.vocabulary)
        texts = [tokenizer.spelling.texts([i])[0] for i in ids]
        uses = np.bincount(examples.per_token["token"], minlength=ids[-1] + 1)
        letters = set("".join(text for i, text in zip(ids, texts, strict=True) if uses[i]))
        self._is_letters = np.zeros(len(uses), bool)
        self._is_letters[ids] = [letters.issuperset(text) and _is_alphabetic(text.strip()) for text in texts]
        is_start = np.zeros(len(uses), bool)
        is_start[ids] = [text.startswith(" ") for text in texts]
        # A script without spaces may have no token that starts a word, and a corpus of numbers has no letters at all.
        every = _first_filled(np.flatnonzero(self._is_letters), np.array([tokenizer.unk_id]))
        self._words = _first_filled(np.flatnonzero(self._is_letters & is_start), every)
        self._own_words = _first_filled(self._words[uses[self._words] > 0], self._words)
        self._pieces = _first_filled(np.flatnonzero(self._is_letters & ~is_start), every)
        shapes = examples.per_token["shape"]
        self._has_capitals = (shapes & CAPITAL > 0).sum() > _FEW_CAPITALS * (shapes & BEGINS).sum()
        self._usual, rates = [], []
        for slot in schema.slots:
            counts = schema.counts.get(slot, {})
            values = [v for v, (labelled, said) in counts.items() if labelled and v != DONTCARE]
            tokens = [t for own in tokenizer.encode(values) for t in set(own)]
            tally = np.bincount(np.array(tokens, int))
            is_usual = (tally >= max(_USUAL_USES, _USUAL_SHARE * len(values))) & is_start[: len(tally)]
            self._usual.append(set(np.flatnonzero(is_usual).tolist()))
            variety = (len(values) - _FEW_VALUES) / (_MANY_VALUES - _FEW_VALUES)
            rates.append(share * np.clip(variety, _LEAST_RATE, 1) * schema.takes_spans(slot))
        self._is_typed = np.array([slot in schema.types for slot in schema.slots])
        self._rates, self._unlabelled = np.array(rates), unlabelled
        self._is_closed = np.array(list(map(schema.is_closed, schema.slots)))

    def __call__(self, row: Arrays, rng: np.random.Generator) -> None:
        """Replaces some of the values that a row's dialogues spell out."""
        mentions, token, shape = row["mentions"], row["token"].reshape(-1), row["shape"].reshape(-1)
        slots = row.get("slots", np.arange(len(self._rates)))
        dialogue_of = np.cumsum(row["turn_number"] == 0)
        own = mentions[: (mentions[:, SLOT] >= 0).sum()]
        dialogues = dialogue_of[row["turn"].reshape(-1)[own[:, FIRST]]]
        values: dict[tuple[int, int], list[int]] = {}
        for number, key in enumerate(zip(dialogues.tolist(), own[:, ID].tolist(), strict=True)):
            values.setdefault(key, []).append(number)
        is_changed, is_kept = np.zeros(len(token), bool), np.zeros(len(own), bool)
        is_dropped, is_label = np.zeros(len(own), bool), own[:, SAID] == LABEL_SPAN
        lengths = own[:, LAST] - own[:, FIRST]
        for (dialogue, old), numbers in sorted(values.items(), key=lambda item: -lengths[item[1][0]]):
            owners = [n for n in numbers if is_label[n]]
            if not owners:
                owners = [n for n in numbers if 2 * own[n, LABELLED] >= own[n, SAID]]
            if not owners:
                continue
            rate, draw = self._rates[slots[own[owners, SLOT]]].min(), rng.random()
            if draw >= rate or self._is_typed[slots[own[owners[0], SLOT]]]:  # A time keeps its words.
                if rate <= draw < rate * (1 + _HIDDEN):
                    is_dropped[numbers] = ~is_label[numbers]
                continue
            places = sorted({(first, last + 1) for first, last in own[numbers, :2].tolist()})
            places = [(start, end) for start, end in places if not is_changed[start:end].any()]
            if not places:
                continue
            usual = self._usual[slots[own[owners[0], SLOT]]]
            names: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}
            is_ordinary = rng.random() < 0.5
            for start, end in places:
                before = token[start:end].copy()
                if (key := tuple(before.tolist())) not in names:
                    names[key] = self._name(before, shape[start:end], usual, is_ordinary, rng)
                after, edges = names[key]
                capital, negated = shape[start] & CAPITAL, shape[start] & NEGATED
                token[start:end] = after
                shape[start:end] = np.where(
                    edges == shape[start:end] & 3, shape[start:end], edges + negated + capital * (edges & BEGINS)
                )
                is_changed[start:end] |= after != before
            is_catalogued = rng.random() < _CATALOGUED
            is_dropped[numbers], is_kept[numbers] = ~is_label[numbers] & (not is_catalogued), True
            if is_changed[places[0][0] : places[0][1]].any():
                new = rng.integers(1, 2**31)
                own[numbers, ID] = new
                own[[n for n in numbers if not is_label[n]], LABELLED:] = 2
                for name in row.keys() & {"targets", "previous", "shown"}:
                    labels = row[name]
                    labels[(labels == old) & (dialogue_of == dialogue).reshape(-1, *[1] * (labels.ndim - 1))] = new
        changes = np.r_[0, np.cumsum(is_changed)]
        is_dropped |= ~is_kept & (changes[own[:, LAST] + 1] > changes[own[:, FIRST]])
        if self._unlabelled:
            # Such a slot lists no values unless it is closed, and nothing is known of how often they are meant.
            is_new = (rng.random(len(slots)) < self._unlabelled)[own[:, SLOT]] & ~is_label
            is_closed, is_typed = (kind[slots[own[:, SLOT]]] for kind in (self._is_closed, self._is_typed))
            own[is_new, LABELLED:] = 2 * is_closed[is_new, None]
            is_dropped |= is_new & ~is_closed & ~is_typed
        own[is_dropped, SLOT] = -1
        if not self._has_capitals and rng.random() < _WITH_CAPITALS:
            shape |= CAPITAL * (shape & BEGINS) * (rng.random(len(shape)) < rng.random()).astype(shape.dtype)
        elif rng.random() < _LOWER_CASE:
            shape &= ~CAPITAL

    def _name(
        self, tokens: np.ndarray, shapes: np.ndarray, usual: set[int], is_ordinary: bool, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns other tokens for a name, and their word edges."""
        edges, count = shapes & (BEGINS + ENDS), len(tokens)
        word = np.cumsum(edges & BEGINS)
        is_fixed = np.isin(word, word[~self._is_letters[tokens]])
        is_usual = np.array([t in usual for t in tokens.tolist()]) & (edges == BEGINS + ENDS)
        is_rare = ~is_fixed & ~is_usual
        is_new = is_rare | (is_rare.any() & ~is_fixed & (rng.random(count) < _USUAL_REPLACED))
        pool = self._own_words if rng.random() < 0.5 else self._words
        goes_on = is_new & np.r_[False, is_new[:-1]] & (rng.random(count) < (0 if is_ordinary else 0.5))
        drawn = np.where(goes_on, rng.choice(self._pieces, count), rng.choice(pool, count))
        new_edges = BEGINS * ~goes_on + ENDS * ~np.r_[goes_on[1:], False]
        return np.where(is_new, drawn, tokens), np.where(is_new, new_edges, edges)


def _is_alphabetic(text: str) -> bool:
    """Tells whether a text has only letters, among which Hindi's and Thai's vowel signs count."""
    return bool(text) and all(unicodedata.category(character)[0] in "LM" for character in text)


def _first_filled(tokens: np.ndarray, others: np.ndarray) -> np.ndarray:
    return tokens if len(tokens) else others
