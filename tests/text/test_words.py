"""How values are found in a text and told apart, and how a turn is cut into pieces. Nothing here needs a network."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from vocabularies import byte_level, sentencepiece, wordpiece, wrapped

from assist_jax import Catalogue
from assist_jax.batching import Role
from assist_jax.text.words import words_of
from assist_jax.trackers.read_once.turns import BEGINS, LONGEST_SPAN, TurnReader, all_spans, most_mentions
from assist_jax.trackers.read_once.value_ids import value_id

TWINS = ["C", "C++", "C#", "$", "$$", "s21", "s21+", "A+", "A-", "5", "-5", "1/12", "11/2", "Yahoo", "Yahoo!"]
TWINS += ["23", "2 3", "resume", "résumé", "कल", "काल"]


@pytest.fixture(scope="module", params=[byte_level, sentencepiece, wordpiece])
def tokenizer(request):
    return wrapped(request.param())


def found(values, text):
    return [(text[start:end], value) for start, end, _, value in Catalogue({"slot": values}).find(words_of(text))]


def read(tokenizer, user, system="", values=(), window=512):
    reader = TurnReader(tokenizer, {"slot": values}, {}, window, False)
    return reader, reader.read([(system, user)])[0]


def passages(turn):
    return [turn.text[turn.rows[m.first, 3] : turn.rows[m.last, 4]] for m in turn.mentions]


@pytest.mark.parametrize(
    ("value", "text", "said"),
    [
        ("guesthouse", "at the Guest  House, ok", "Guest  House"),
        ("co-op", "the Co op.", "Co op"),
        ("St. John's", "near st johns", "st johns"),
        ("anna", "Anna's place", "Anna"),
        ("ΟΔΟΣ", "η οδος", "οδος"),
        ("17:15", "by \uff11\uff17:\uff11\uff15.", "\uff11\uff17:\uff11\uff15"),
        ("北京饭店", "我要去北京饭店吧", "北京饭店"),
        ("บ้านสวน", "โรงแรมบ้านสวนครับ", "บ้านสวน"),
        ("서울", "서울에서 출발", "서울"),
        ("cheap", "cheap\U0001f600", "cheap"),
    ],
)
def test_a_value_is_found_whatever_its_case_spaces_punctuation_and_script(value, text, said):
    assert found([value], text) == [(said, value)]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("north", "northern lights"),
        ("ely", "lovely"),
        ("old mill", "the Bold Mill"),
        ("5", "about 1.5 hours, at 15 or 5:30"),
        ("15", "about 1.5 hours, or 1 5"),
        ("don", "i don't know"),
        ("s", "Anna's"),
        ("कल", "कला"),
        ("บ", "บ้าน"),
    ],
)
def test_a_value_is_not_found_inside_a_longer_word(value, text):
    assert found([value], text) == []


@pytest.mark.parametrize("twin", TWINS)
def test_values_that_differ_in_a_sign_or_a_mark_stay_apart(twin):
    assert [other for other in TWINS if value_id(other) == value_id(twin)] == [twin]
    assert [value for _, value in found(TWINS, f"take {twin} please")] == [twin]


@pytest.mark.parametrize(
    ("text", "value", "copied"),
    [
        ("at the Guest  House, ok", "guesthouse", "Guest House"),
        ("send $1,200 now", "$1,200", "$1,200"),
        ("at Bob's Co-op.", "bob 's co - op", "Bob's Co-op"),
        ("the Inn (Old) is", "inn (old)", "Inn (Old)"),
        ("the hotel (Old\nMill).", "old mill", "Old Mill"),
        ("room 2 \n 3 please", "2 3", "2 3"),
        ("in Ko\u0308ln", "KÖLN", "Köln"),
        ("我住在北京", "住在", "住在"),
        ("the Bold Mill", "old mill", None),
    ],
)
def test_a_span_has_its_values_id_and_is_copied_as_it_was_written(tokenizer, text, value, copied):
    reader, turn = read(tokenizer, text, "hotel name?")
    assert reader.spelled(turn, [value_id(value)]).get(value_id(value)) == copied


def test_a_mention_covers_the_tokens_of_its_words(tokenizer):
    values = ["acorn house", "köln", "17:15", "北京", "orn"]
    _, turn = read(tokenizer, "at 17:15. 我住在北京", "The (ACORN House) in Köln?", values)
    assert passages(turn) == ["ACORN House", "Köln", "17:15", "北京"]
    assert [turn.rows[m.first, 1] for m in turn.mentions] == [Role.SYSTEM, Role.SYSTEM, Role.USER, Role.USER]


@pytest.mark.parametrize(("text", "value"), [("Co op", "CO-OP"), ("st johns", "St. John's"), ("บ้านสวน", "บ้านสวน")])
def test_the_span_that_spells_a_catalogues_value_is_that_value(tokenizer, text, value):
    reader = TurnReader(tokenizer, {"slot": ()}, {}, 64, False)
    turns = reader.read([("", "the hotel"), ("at the", f"the {text} please")], [Catalogue({"slot": [value, "op"]})])
    mention, (firsts, lasts, ids) = turns[1].mentions[0], all_spans(reader.token_arrays(turns))
    is_own = (firsts - len(turns[0].rows) == mention.first) & (lasts - len(turns[0].rows) == mention.last)
    assert ids[is_own].tolist() == [value_id(value)] * (mention.last - mention.first < LONGEST_SPAN)
    assert reader.spelled(turns[1], [value_id(value)]) == {value_id(value): value}


def test_a_value_that_is_longer_than_the_window_is_still_marked(tokenizer):
    name = " ".join(f"house {number}" for number in range(30))
    _, turn = read(tokenizer, f"at the {name} please", values=[name], window=16)
    assert [mention.value for mention in turn.mentions] == [name] and name.startswith(passages(turn)[0])


def test_a_long_turn_is_cut_between_sentences_and_never_within_a_value_or_a_number():
    tokenizer, text = wrapped(wordpiece()), "the acorn house please. at the guest house in the hotel. " * 9
    _, turn = read(tokenizer, text, values=["acorn house"], window=24)
    assert len(turn.pieces) > 4 and passages(turn) == ["acorn house"] * 9
    assert {tokenizer.vocabulary[token] for token in turn.rows[np.cumsum(turn.pieces) - 2, 0]} == {"."}
    _, turn = read(tokenizer, "at 17.15 in the hotel " * 12, window=20)
    assert len(turn.pieces) > 3 and (turn.rows[np.cumsum(turn.pieces)[:-1] + 2, 2] & BEGINS).all()


def test_a_turn_with_too_many_mentions_for_one_piece_keeps_them_all():
    _, turn = read(wrapped(wordpiece()), "the " * 100, values=["the", "the the", "the the the"])
    counts = np.bincount(np.searchsorted(np.cumsum(turn.pieces), [m.first for m in turn.mentions], "right"))
    assert counts.sum() == 100 + 99 + 98 and counts.max() <= most_mentions(1)


PARTS = ["the", "acorn house", "Köln", "17:15", "北京", "x" * 120, "C++", "$", "-", "'s", "(", ")", ".", "</s>"]
PARTS += [" ", " ", "  ", "\n", "\t", "\0", "\u200b", "\u0301", "\u00a0", "\U0001f600", "บ้าน", "İ", "½", "2"]
TEXTS = st.lists(st.sampled_from(PARTS), max_size=30).map("".join)


@given(TEXTS, TEXTS)
def test_any_turn_is_read_whole_in_pieces_that_fit_and_each_span_can_be_spelled(tokenizer, system, user):
    (reader, turn), (_, whole) = (read(tokenizer, user, system, PARTS, window) for window in (16, 10**5))
    assert max(turn.pieces) <= 16 and sum(turn.pieces) == len(turn.rows) and len(whole.pieces) == 1
    spoken = [own.rows[np.isin(own.rows[:, 1], (Role.SYSTEM, Role.USER))].tolist() for own in (turn, whole)]
    assert spoken[0] == spoken[1] and [m.value for m in turn.mentions] == [m.value for m in whole.mentions]
    piece = np.repeat(np.arange(len(turn.pieces)), turn.pieces)
    assert all(m.first <= m.last and piece[m.first] == piece[m.last] for m in turn.mentions)
    ids = set(all_spans(reader.token_arrays([turn]))[2].tolist())
    assert {value_id(text) for text in reader.spelled(turn, ids).values()} == ids
