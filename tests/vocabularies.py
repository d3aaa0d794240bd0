"""Small cased vocabularies of the three kinds, with the markers at RoBERTa's ids."""

import string

import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from assist_jax.text.tokenizer import Tokenizer

MARKERS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
TEXT = "the The acorn house House hotel name price range cheap none do not care at in please 17 15 guest"
WORDS = TEXT.split()
CHARACTERS = sorted(set(string.ascii_letters + string.digits + string.punctuation + "öÖüÜéß北京在我住"))


def byte_level():
    """No letter outside ASCII is merged, so each of those lies in several tokens."""
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=MARKERS, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator([*WORDS, f" {TEXT}"], trainer)
    return backend


def sentencepiece():
    """As in XLM-R's, the markers are pieces with the best score, and some pieces hold digits and punctuation."""
    pieces = [*(f"▁{word}" for word in WORDS), "orn", ":15", "▁5.", "-7"]
    scored = [*((m, 0.0) for m in MARKERS), *((p, -2.0) for p in pieces), *((c, -5.0) for c in ["▁", *CHARACTERS])]
    backend = tokenizers.Tokenizer(models.Unigram(scored, unk_id=3))
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    backend.decoder = decoders.Metaspace()
    backend.add_special_tokens(MARKERS)
    return backend


def wordpiece():
    pieces = [*MARKERS, *WORDS, "##orn", *CHARACTERS, *(f"##{c}" for c in CHARACTERS)]
    backend = tokenizers.Tokenizer(models.WordPiece({p: i for i, p in enumerate(pieces)}, unk_token="<unk>"))
    backend.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=False)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    backend.add_special_tokens(MARKERS)
    return backend


def wrapped(backend):
    """Returns our tokenizer as a stored model gets it back."""
    return Tokenizer.from_json(Tokenizer.pretrained(backend, 0, 2, 3).to_json())
