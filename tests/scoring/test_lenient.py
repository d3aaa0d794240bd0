"""`--lenient` forgives ways of writing one answer, and never equates two answers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from assist_jax.scoring.values import Spelling


def forms(slot, *values):
    return {Spelling(lenient=True).normalise(slot, value)[0] for value in values}


@pytest.mark.parametrize(
    ("slot", "values"),
    [
        ("grade", "A; A+; A-; A*; AB; AB-; A and B; A- student; A student"),
        ("language", "C; C++; C#; F#; .net; net"),
        ("amount", "5; -5; +5; \u22125; .5; 5%; $5; €5; <5; >5; >=5; !=5; ~5; 5+; 5'; 5\"; 5k; 5s"),
        ("amount", "112; 1/12; 11/2; 1-12; 11-2; 1 12; 11 2; 1.12; 11.2; 1,12; 1:12; 1 and 12; 1 1/2"),
        ("amount", "2; 20; 2.000; 2,000; 02; 2.0.1; 1.1; 1.10"),
        ("price", "$; $$; $$$; ?; !"),
        ("model", "iphone x; iphone xs; iphone 6; iphone 6s; s21; s21+; 1990; 1990s"),
        ("length", "2 stars; 2 nights; 2 people; 2 days"),
        ("film", "all stars; all; dark side; dark; village people; village; glass; glas"),
        ("first name", "Andrea; Andreas"),
        ("time", "7am; 7pm; 12am; 12pm; 13am; 1am; 130; 1:30; 7"),
        ("word", "कमल; कमला; कोमल; की मत; ปู; ปี; ป่า; ป้า; ma; má; mà; كَتَبَ; كُتُب; か; が; 👍; 👎"),
    ],
)
def test_different_values_stay_different(slot, values):
    values = values.split("; ")
    assert len(forms(slot, *values)) == len(values), [(value, forms(slot, value)) for value in values]


@pytest.mark.parametrize(
    ("slot", "values"),
    [
        ("people", "2; 2.0; 2.00; 2,0; two; 2 people; 2."),
        ("amount", "1000; 1,000; 1,000.00"),
        ("amount", "-5; -5.0"),
        ("hotel-stars", "4; 4 stars; four-star; 4-star"),
        ("hotel-book stay", "3; 3 nights"),
        ("area", "centre; the center; centre of town"),
        ("area", "north; north side; the north part of town"),
        ("price", "moderate; moderately priced; moderately-priced"),
        ("type", "guest house; guesthouse; guest-house; guesthouses"),
        ("name", "St. John's; saint johns; \"St John’s\"; st john 's."),
        ("name", "Fish & Chips; fish and chips; Fish, Chips!"),
        ("name", "A & B; a and b"),
        ("time", "19:00; 7pm; 7 p.m.; 7:00 PM; 19.00; 1900; 19:00:00"),
    ],
)
def test_ways_of_writing_one_value_are_forgiven(slot, values):
    assert len(forms(slot, *values.split("; "))) == 1, [(value, forms(slot, value)) for value in values.split("; ")]


@given(st.text("0123456789", min_size=2, max_size=4), st.sampled_from("/-+.: x"), st.data())
def test_a_mark_between_digits_counts_and_so_does_its_place(digits, mark, data):
    digits = digits.replace("0", "7")
    places = data.draw(st.sets(st.integers(1, len(digits) - 1), min_size=1))
    assert len(forms("code", digits, *(digits[:place] + mark + digits[place:] for place in places))) == 1 + len(places)


@given(st.sampled_from(["क", "ป", "a", "7", "type b"]), st.characters(categories=["Mn", "Mc", "Sm", "Sc", "So"]))
def test_a_symbol_or_a_vowel_sign_always_counts(word, sign):
    assert len(forms("slot", word, word + sign)) == 2


def test_the_usual_rules_keep_a_space_after_a_vowel_sign():
    assert Spelling().normalise("word", "की मत")[0] != Spelling().normalise("word", "कीमत")[0]
