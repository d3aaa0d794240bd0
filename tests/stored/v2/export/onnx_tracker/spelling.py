"""Reads token ids as characters and words, whichever way the vocabulary writes them.

| vocabulary | `in Köln` | a word's start |
|---|---|---|
| WordPiece | `in` `K` `##öln` | is unmarked, and each punctuation mark is a word |
| SentencePiece | `▁in` `▁K` `öln` | is marked after a space only, and a token may hold punctuation too, as `▁5.` does |
| byte-level BPE | `Ġin` `ĠK` `Ã` `¶` `ln` | is marked after a space only, and a token may hold part of a character |
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {256 + number: byte for number, byte in enumerate(sorted(set(range(256)).difference(_PRINTABLE)))}
"""Byte-level BPE writes a printable byte as its Latin-1 character, and the others, in order, from U+0100 on."""
_BYTE_CHARACTERS = frozenset(map(chr, [*_PRINTABLE, *_BYTE_OF]))
_LATER_BYTES = bytes(range(0x80, 0xC0))
"""In UTF-8, the bytes that never begin a character."""
_PAUSES = ".,;:!?-"


class Spelling:
    """Tells what text some tokens stand for, and where its words begin and end.

    Args:
        vocabulary: The text of each token, by its id.
        sample: The joined tokens of two words, which show how the vocabulary writes a space.
    """

    def __init__(self, vocabulary: dict[int, str], sample: str) -> None:
        self._vocabulary, self._is_byte_level = vocabulary, "Ġ" in sample
        self.is_wordpiece = not self._is_byte_level and "▁" not in sample
        self._bytes, self._text = cache(self._token_bytes), cache(self._token_text)

    def texts(self, ids: Sequence[int]) -> list[str]:
        """Returns the text of each token, with the space before it. An id that is no token's gives a NUL.

        A character whose bytes lie in several tokens goes to the first of them, so the others may be empty.
        """
        if not self._is_byte_level:
            return list(map(self._text, ids))
        texts, carried = [], b""
        for token in reversed(ids):
            both = self._bytes(token) + carried
            own = both.lstrip(_LATER_BYTES)
            carried = both[: len(both) - len(own)]
            texts.append(own.decode(errors="ignore"))
        return texts[::-1]

    def whole_words(self, ids: Sequence[int], first: int, last: int) -> Sequence[int]:
        """Returns the ids from `first` to `last`, and beyond them the rest of the words that they begin and end in."""
        texts = self.texts(ids)
        while first and self._continues(texts, first):
            first -= 1
        while last + 1 < len(ids) and self._continues(texts, last + 1):
            last += 1
        return ids[first : last + 1]

    def trimmed(self, passage: str, ids: Sequence[int]) -> str:
        """Returns the `passage` of these ids without punctuation that only shares a token with its outer words."""
        texts = [text.strip() for text in self.texts(ids)] or [""]
        start = len(texts[0]) - len(texts[0].lstrip(_PAUSES) or texts[0])
        end = len(texts[-1]) - len(texts[-1].rstrip(_PAUSES) or texts[-1])
        return passage[start : len(passage) - end]

    def last_span(self, value: Sequence[int], ids: Sequence[int]) -> tuple[int, int] | None:
        """Returns the first and the last token of the last stretch of `ids` that spells the tokens of `value`.

        Characters are compared, in any case, because a value has other tokens with a capital or after a bracket.
        Spaces around punctuation do not count.
        """
        texts = [text.casefold() for text in self.texts(ids)]
        text, ends = "".join(texts), list(accumulate(map(len, texts)))
        wanted = "".join(self.texts(value)).casefold()
        pattern = re.escape(wanted) if self.is_wordpiece else " ?".join(map(re.escape, re.findall(r"\w+|\S", wanted)))
        for match in reversed(list(re.finditer(f"(?=({pattern}))", text)) if pattern else []):
            start, end = match.span(1)
            if end in ends if self.is_wordpiece else not (_inside_word(text, start) or _inside_word(text, end)):
                # The second search reaches the empty tokens that hold the last character's later bytes.
                return bisect_right(ends, start), max(bisect_right(ends, end - 1), bisect_right(ends, end) - 1)
        return None

    def _continues(self, texts: list[str], token: int) -> bool:
        """Tells whether a token belongs to the same word as the one before it."""
        if self.is_wordpiece:
            return not texts[token].startswith(" ")
        before = "".join(texts[:token])[-1:]
        return not texts[token] or before == " " or _inside_word(before + texts[token], len(before))

    def _token_text(self, token: int) -> str:
        text = self._vocabulary.get(token, "\0")
        if self.is_wordpiece:
            return text[2:] if text.startswith("##") else f" {text}"
        return text.replace("▁", " ")

    def _token_bytes(self, token: int) -> bytes:
        text = self._vocabulary.get(token, "\0")
        # A token that was added to the vocabulary afterwards is written as it is.
        return text.translate(_BYTE_OF).encode("latin-1") if _BYTE_CHARACTERS.issuperset(text) else text.encode()


def _inside_word(text: str, place: int) -> bool:
    """Tells whether `place` lies between two characters of one word. Wide characters, as in Chinese, stand alone."""
    return 0 < place < len(text) and all(
        unicodedata.category(character)[0] in "LMN" and unicodedata.east_asian_width(character) != "W"
        for character in text[place - 1 : place + 1]
    )
