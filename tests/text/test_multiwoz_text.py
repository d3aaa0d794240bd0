"""The published preprocessing of MultiWOZ's utterances."""

import re

import pytest

from assist_jax.corpus.readers import read_file
from assist_jax.text.multiwoz_text import normalise_text


@pytest.mark.parametrize(
    ("raw", "published"),
    [
        ("I'd like two cheaper hotels by 5pm.", "i would like 2 cheap -er hotel -s by 17:00 ."),
        ("It doesn\u2019t matter; we'd take a B&B/guesthouse", "it does not matter , we'd take a bed and breakfast "
         "and guest house"),
        ("I 'm sure it does n't , and I ca n't", "i am sure it does not , and i cannot"),
        ("King's College (free) costs 10.10 or 1,000..", "king s college free costs 10:10 or 1,000 ."),
        ("Call 01223 356-555 about Restaurant Two Two", "call 01223356555 about restaurant 2 two"),
        ("after 930, at 7, from 24:15 until 12:30 PM", "after 09:30 , at 07:00 , from 00:15 until 12:30"),
        ("A zero-star musuem\n in 'the weat'. Good bye!", "a 0 star museum in the west . goodbye !"),
        ("", ""),
    ],
)  # fmt: skip
def test_each_rule_applies_once(raw, published):
    assert normalise_text(raw) == published
    assert normalise_text(published) == published


def test_raw_multiwoz_becomes_the_published_text_which_stays_as_it_is(real_data, multiwoz):
    def pieces(text):  # BERT's tokenizer splits at the same places.
        return re.findall(r"\w+|\S", text.lower())

    raw = {d.id: d.turns for d in read_file(real_data / "formats" / "raw_multiwoz21_dev.zip")}
    turns = [pair for d in multiwoz["dev"] for pair in zip(raw.get(d.id, ()), d.turns, strict=False)]
    pairs = [pair for a, b in turns for pair in ((a.user, b.user), (a.system, b.system)) if pair[1]]
    assert len(pairs) > 6000
    assert sum(pieces(text) == pieces(published) for text, published in pairs) < 0.7 * len(pairs)
    assert sum(pieces(normalise_text(text)) == pieces(published) for text, published in pairs) > 0.99 * len(pairs)
    assert [published for _, published in pairs if pieces(normalise_text(published)) != pieces(published)] == []
