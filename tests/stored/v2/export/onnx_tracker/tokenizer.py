"""Turns text into token ids, with a tokenizer that can be stored as one file."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from .spelling import Spelling
from .digests import digest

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
