"""Finds the candidates that a text spells out."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from assist_jax.corpus.schema import Schema
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.text.wording import value_words
from assist_jax.trackers.paper.mention_finder import MentionFinder, token_letters


class Mentions(MentionFinder):
    """Marks each token with the longest candidate that starts at it.

    Only letters and digits are compared, so `guesthouse` mentions `guest house` and `john's` mentions `johns`.
    One number a token is enough, because a longest match implies all the shorter ones: `table[mention, slot]`
    is that slot's longest candidate among them. Mention 0 and candidate 0 mean that there is none.
    """

    def __init__(self, tokenizer: Tokenizer, schema: Schema) -> None:
        owners: dict[str, dict[int, int]] = {}
        spellings: dict[str, list[str]] = {}
        encoded = tokenizer.encode([value_words(value) for _, value in schema.index])
        for ids, (slot, candidate) in zip(encoded, schema.index.values(), strict=True):
            letters = token_letters(tokenizer, ids)
            if (key := "".join(letters)) and "\0" not in key:
                owners.setdefault(key, {}).setdefault(slot, candidate)  # Of two spellings, the commoner.
                spellings.setdefault(key, letters)
        super().__init__(tokenizer, list(owners))
        self.table = np.zeros((len(owners) + 1, len(schema.slots)), np.int32)
        for key, number in self.numbers.items():
            for start in accumulate(spellings[key]):
                for slot, candidate in owners.get(start, {}).items():
                    self.table[number, slot] = candidate


def pieces_of(texts: Sequence[str], tokenizer: Tokenizer, mentions: Mentions | None) -> list[np.ndarray]:
    """Tokenises each text into an array of shape [tokens, 2], with a token's id and the mention that starts at it.

    Without `mentions`, the second column is 0.
    """
    find = mentions.find if mentions else lambda ids: [0] * len(ids)
    return [np.array([ids, find(ids)], np.int32).T for ids in tokenizer.encode(texts)]
