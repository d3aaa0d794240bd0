"""Text to token ids, for a tokenizer that can be stored as one file."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from assist_jax.storage import digest

_SCRATCH_WORDS = 20_000
_PROBE = "A Caf\u00e9 in \u5317\u4eac, at 17:15; can't co-op"


class Tokenizer:
    """A Hugging Face tokenizer that adds, pads and cuts nothing, and reads a typed `[SEP]` as plain text."""

    def __init__(self, backend: tokenizers.Tokenizer, cls_id: int, sep_id: int, unk_id: int) -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        self._backend = backend
        self.cls_id, self.sep_id, self.unk_id = cls_id, sep_id, unk_id

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> "Tokenizer":
        """A WordPiece vocabulary of the commonest words and every character, for an untrained encoder."""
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
        """The reverse of `to_json`."""
        record = json.loads(text)
        return cls(tokenizers.Tokenizer.from_str(json.dumps(record["tokenizer"])), **record["special"])

    def to_json(self) -> str:
        """Everything that the tokenizer is."""
        special = {"cls_id": self.cls_id, "sep_id": self.sep_id, "unk_id": self.unk_id}
        return json.dumps({"special": special, "tokenizer": json.loads(self._backend.to_str())}, sort_keys=True)

    @cached_property
    def fingerprint(self) -> str:
        """Changes when the vocabulary or its rules do, but not with the library's way of storing them."""
        return digest(sorted(self.vocabulary.items()), self.encode([_PROBE]), self.cls_id, self.sep_id, self.unk_id)

    @cached_property
    def vocabulary(self) -> dict[int, str]:
        """Each id's token."""
        return {number: token for token, number in self._backend.get_vocab().items()}

    @property
    def first_free_id(self) -> int:
        """The id after the vocabulary's last."""
        return max(self.vocabulary) + 1

    def passage(self, ids: Sequence[int], text: str) -> str | None:
        """The last stretch of `text` that has exactly these tokens, as it is written there."""
        encoding, wanted = self._backend.encode(text, add_special_tokens=False), list(ids)
        found, offsets = encoding.ids, encoding.offsets
        for start in range(len(found) - len(wanted), -1, -1):
            if found[start : start + len(wanted)] == wanted:
                return text[offsets[start][0] : offsets[start + len(wanted) - 1][1]]
        return None

    def join(self, ids: Sequence[int]) -> str:
        """Tokens as text, without the special ones. Letter case and the spacing of punctuation are lost."""
        known = [i for i in ids if i in self.vocabulary and i not in (self.cls_id, self.sep_id, self.unk_id)]
        text: str = self._backend.decode(known)
        return re.sub(r" ?([-:/']) ?", r"\1", text.replace(" ##", "").removeprefix("##"))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text."""
        ids: list[list[int]] = []
        for start in range(0, len(texts), 8192):  # An encoding is far larger than its ids.
            batch = self._backend.encode_batch_fast(list(texts[start : start + 8192]), add_special_tokens=False)
            ids += [encoding.ids for encoding in batch]
        return ids
