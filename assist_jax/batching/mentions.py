"""Finds the candidates that a text spells out."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np

from assist_jax.batching.tokenizer import Tokenizer
from assist_jax.batching.wording import value_words
from assist_jax.corpus.schema import Schema


class Mentions:
    """Marks each token with the longest candidate that starts at it.

    Only letters and digits are compared, so `guesthouse` mentions `guest house` and `john's` mentions `johns`.
    One number a token is enough, because a longest match implies all the shorter ones: `table[mention, slot]`
    is that slot's longest candidate among them. Mention 0 and candidate 0 mean that there is none.
    """

    def __init__(self, tokenizer: Tokenizer, schema: Schema) -> None:
        self._spelling, self._unk_id = tokenizer.spelling, tokenizer.unk_id
        owners: dict[str, dict[int, int]] = {}
        spellings: dict[str, list[str]] = {}
        encoded = tokenizer.encode([value_words(value) for _, value in schema.index])
        for ids, (slot, candidate) in zip(encoded, schema.index.values(), strict=True):
            letters = self._letters(ids)
            if (key := "".join(letters)) and "\0" not in key:
                owners.setdefault(key, {}).setdefault(slot, candidate)  # Of two spellings, the commoner.
                spellings.setdefault(key, letters)
        self._numbers = {key: number for number, key in enumerate(owners, start=1)}
        self._prefixes = {key[:end] for key in owners for end in range(1, len(key) + 1)}
        self.table = np.zeros((len(owners) + 1, len(schema.slots)), np.int32)
        for key, number in self._numbers.items():
            for start in accumulate(spellings[key]):
                for slot, candidate in owners.get(start, {}).items():
                    self.table[number, slot] = candidate

    def find(self, ids: Sequence[int]) -> list[int]:
        """Returns the number of the mention that starts at each of a text's tokens, or 0 where none does."""
        letters = self._letters(ids)
        found = [0] * len(ids)
        for start, key in enumerate(letters):
            end = start + 1
            while key in self._prefixes:
                found[start] = self._numbers.get(key, found[start])
                if end == len(ids):
                    break
                key += letters[end]
                end += 1
        return found

    def _letters(self, ids: Sequence[int]) -> list[str]:
        """Returns each token's letters and digits. An unknown token gets a character that no candidate has."""
        texts = zip(ids, self._spelling.texts(ids), strict=True)
        return ["\0" if i == self._unk_id else _lower_letters(text) for i, text in texts]


@lru_cache(maxsize=2**16)
def _lower_letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))


def pieces_of(texts: Sequence[str], tokenizer: Tokenizer, mentions: Mentions | None) -> list[np.ndarray]:
    """Tokenises each text into an array of shape [tokens, 2], with a token's id and the mention that starts at it.

    Without `mentions`, the second column is 0.
    """
    find = mentions.find if mentions else lambda ids: [0] * len(ids)
    return [np.array([ids, find(ids)], np.int32).T for ids in tokenizer.encode(texts)]
