"""Turns text into token ids, with a tokenizer that can be stored as one file."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import accumulate

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from assist_jax.storage.digests import digest

# Reads token ids as characters and words, whichever way the vocabulary writes them.
#
# | vocabulary | `in Köln` | a word's start |
# |---|---|---|
# | WordPiece | `in` `K` `##öln` | is unmarked, and each punctuation mark is a word |
# | SentencePiece | `▁in` `▁K` `öln` | is marked after a space only, and a token may hold punctuation, as `▁5.` does |
# | byte-level BPE | `Ġin` `ĠK` `Ã` `¶` `ln` | is marked after a space only, and a token may hold part of a character |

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


_SCRATCH_WORDS = 20_000
_PROBE = "A Caf\u00e9 in \u5317\u4eac, at 17:15; can't co-op"


class Tokenizer:
    """A Hugging Face tokenizer that adds, pads and cuts nothing, and reads a typed `[SEP]` as plain text.

    Trackers tokenise texts apart and join the ids. That gives the ids of the texts joined by spaces.

    Args:
        backend: The vocabulary and its rules.
        cls_id: The token that opens an input.
        sep_id: The token that ends each part of it.
        unk_id: The token for what the vocabulary lacks.
        spaced: Whether to read a text with exactly one space before each word, the first too. Byte-level BPE needs
            this, because it gives a word other tokens after a space, and gives further spaces tokens of their own.
    """

    def __init__(
        self, backend: tokenizers.Tokenizer, cls_id: int, sep_id: int, unk_id: int, spaced: bool = False
    ) -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        self._backend, self._spaced = backend, spaced
        self.cls_id, self.sep_id, self.unk_id = cls_id, sep_id, unk_id
        # SentencePiece has its markers among its ordinary pieces, where the setting above does not reach them.
        markers = {i: backend.id_to_token(i) or "" for i in (cls_id, sep_id)}
        self._obeyed = [text for i, text in markers.items() if i in backend.encode(text, add_special_tokens=False).ids]

    @classmethod
    def pretrained(cls, backend: tokenizers.Tokenizer, cls_id: int, sep_id: int, unk_id: int) -> "Tokenizer":
        """Wraps an encoder's own tokenizer, which is `spaced` if a space changes the tokens of the word after it."""
        plain = cls(backend, cls_id, sep_id, unk_id)
        alone, twice = plain.encode(["a", "a a"])
        return plain if twice == 2 * alone else cls(backend, cls_id, sep_id, unk_id, spaced=True)

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> "Tokenizer":
        """Builds a WordPiece vocabulary for an untrained encoder, from the commonest words and all letters."""
        normalizer, splitter = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        uses = Counter(word for text in texts for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(text)))
        characters = sorted({character for word in uses for character in word})
        words = sorted(uses, key=lambda word: (-uses[word], word))[:_SCRATCH_WORDS]
        tokens = dict.fromkeys(
            ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words, *characters, *(f"##{c}" for c in characters)]
        )
        backend = tokenizers.Tokenizer(models.WordPiece({t: i for i, t in enumerate(tokens)}, unk_token="[UNK]"))
        backend.normalizer, backend.pre_tokenizer = normalizer, splitter
        return cls(backend, cls_id=2, sep_id=3, unk_id=1)

    @classmethod
    def from_json(cls, text: str) -> "Tokenizer":
        """Reads a tokenizer from what `to_json` returned."""
        record = json.loads(text)
        return cls(tokenizers.Tokenizer.from_str(json.dumps(record["tokenizer"])), **record["special"])

    def to_json(self) -> str:
        """Returns the vocabulary, its rules and the special ids as one JSON text."""
        special = {"cls_id": self.cls_id, "sep_id": self.sep_id, "unk_id": self.unk_id}
        special |= {"spaced": True} if self._spaced else {}
        return json.dumps({"special": special, "tokenizer": json.loads(self._backend.to_str())}, sort_keys=True)

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes with the vocabulary and its rules, but not with how a library stores them."""
        return digest(sorted(self.vocabulary.items()), self.encode([_PROBE]), self.cls_id, self.sep_id, self.unk_id)

    @cached_property
    def vocabulary(self) -> dict[int, str]:
        """The text of each token, by its id."""
        return {number: token for token, number in self._backend.get_vocab().items()}

    @cached_property
    def spelling(self) -> Spelling:
        """What the tokens stand for in a text."""
        return Spelling(self.vocabulary, "".join(self._backend.encode("a a", add_special_tokens=False).tokens))

    @cached_property
    def is_cased(self) -> bool:
        """Whether capitals have other tokens than small letters."""
        capital, small = self.encode(["A", "a"])
        return capital != small

    @property
    def first_free_id(self) -> int:
        """The id after the vocabulary's last."""
        return max(self.vocabulary) + 1

    def passage(self, ids: Sequence[int], text: str) -> str | None:
        """Returns the last stretch of `text` that has exactly these token ids, as it is written there, or None."""
        text = self._as_read(text)
        encoding, wanted = self._backend.encode(text, add_special_tokens=False), list(ids)
        found, offsets = encoding.ids, encoding.offsets
        for start in range(len(found) - len(wanted), -1, -1):
            if found[start : start + len(wanted)] == wanted:
                return text[offsets[start][0] : offsets[start + len(wanted) - 1][1]].strip()
        return None

    def join(self, ids: Sequence[int]) -> str:
        """Returns token ids as text, without the special ones. WordPiece loses the spacing around punctuation."""
        known = [i for i in ids if i in self.vocabulary and i not in (self.cls_id, self.sep_id, self.unk_id)]
        if not self.spelling.is_wordpiece:
            return "".join(self.spelling.texts(known)).strip()
        text: str = self._backend.decode(known)
        return re.sub(r" ?([-:/']) ?", r"\1", text.replace(" ##", "").removeprefix("##"))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns the token ids of each text."""
        ids: list[list[int]] = []
        for start in range(0, len(texts), 8192):  # An encoding is far larger than its ids.
            batch = [self._as_read(text) for text in texts[start : start + 8192]]
            ids += [encoding.ids for encoding in self._backend.encode_batch_fast(batch, add_special_tokens=False)]
        return ids

    def located(self, texts: Sequence[str]) -> Iterator[tuple[str, list[int], list[tuple[int, int]]]]:
        """Yields each text as it is read, its token ids, and where in that text each token starts and ends."""
        for start in range(0, len(texts), 8192):
            batch = [self._as_read(text) for text in texts[start : start + 8192]]
            encodings = self._backend.encode_batch(batch, add_special_tokens=False)
            yield from ((text, own.ids, own.offsets) for text, own in zip(batch, encodings, strict=True))

    def _as_read(self, text: str) -> str:
        """Returns the text that the backend is given."""
        for marker in self._obeyed:
            text = text.replace(marker, f"{marker[0]} {marker[1:]}")
        return "".join(f" {word}" for word in text.split()) if self._spaced else text
