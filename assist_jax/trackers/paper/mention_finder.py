"""The search for mentions in a text. Exported trackers carry a copy of it, so it knows nothing of schemas."""

from collections.abc import Sequence
from functools import lru_cache

from assist_jax.text.tokenizer import Tokenizer


class MentionFinder:
    """Marks each token with the longest of some `keys` that starts at it.

    Args:
        tokenizer: The tokenizer whose ids are searched.
        keys: The joined `token_letters` of each mention. The first is mention 1.
    """

    def __init__(self, tokenizer: Tokenizer, keys: Sequence[str]) -> None:
        self._tokenizer = tokenizer
        self.numbers = {key: number for number, key in enumerate(keys, start=1)}
        self._prefixes = {key[:end] for key in keys for end in range(1, len(key) + 1)}

    def find(self, ids: Sequence[int]) -> list[int]:
        """Returns the number of the mention that starts at each of a text's tokens, or 0 where none does."""
        letters = token_letters(self._tokenizer, ids)
        found = [0] * len(ids)
        for start, key in enumerate(letters):
            end = start + 1
            while key in self._prefixes:
                found[start] = self.numbers.get(key, found[start])
                if end == len(ids):
                    break
                key += letters[end]
                end += 1
        return found


def token_letters(tokenizer: Tokenizer, ids: Sequence[int]) -> list[str]:
    """Returns each token's letters and digits. An unknown token gets a character that no candidate has."""
    texts = zip(ids, tokenizer.spelling.texts(ids), strict=True)
    return ["\0" if i == tokenizer.unk_id else _lower_letters(text) for i, text in texts]


@lru_cache(maxsize=2**16)
def _lower_letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
