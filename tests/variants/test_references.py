"""A turn that refers to other services is retold with the nouns and the values of another dialogue."""

import random

from assist_jax.corpus.schema import build_schema
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.variants.references import References
from assist_jax.variants.varying import Varier

PLACES = {"hotel": "acorn house", "restaurant": "cotto", "attraction": "folk museum"}
OTHERS = {"hotel-name": "avalon", "restaurant-name": "hakka", "attraction-name": "polar museum"}


def ride(text, start, end, **more):
    before = {f"{service}-name": PLACES[service] for service in (start, end)}
    state = before | {"taxi-from": PLACES[start], "taxi-to": PLACES[end]} | more
    return Dialogue(text, (Turn("", " and ".join(before.values()), before), Turn("", text, state, services=("taxi",))))


RIDES = 3 * [
    ride("A taxi from the hotel to the restaurant at 17:15", "hotel", "restaurant", **{"taxi-at": "17:15"}),
    ride("Take me to the museum from my restaurant", "restaurant", "attraction"),
    ride("From the museum to the hotel", "attraction", "hotel"),
]


def retold(dialogues, state):
    references, rng = References(dialogues), random.Random(0)
    return [turn for _ in range(200) if (turn := references.retold(state, rng))]


def test_each_slot_takes_the_value_of_the_noun_that_is_meant_for_it():
    nouns, turns = {"avalon": "hotel", "hakka": "restaurant", "polar museum": "museum"}, retold(RIDES, OTHERS)
    assert len({turn.user for turn in turns}) == 18, "three wordings, each with six journeys"
    for turn in turns:
        text = turn.user.lower().replace(" my ", " the ")
        assert all(f"{way} the {nouns[turn.state[f'taxi-{way}']]}" in text for way in ("from", "to"))
        assert ("17:15" in text) == ("taxi-at" in turn.state) and turn.services == ("taxi",)


def test_nothing_is_retold_without_enough_to_refer_to_or_enough_examples():
    assert not retold(RIDES, {"hotel-name": "avalon"})
    assert not retold(RIDES, {"hotel-name": "avalon", "restaurant-name": "dontcare"})
    assert not retold(RIDES[:3], OTHERS)


def test_a_place_without_a_noun_must_be_the_only_other_one():
    dialogues = RIDES + 3 * [ride("Between the two, leaving the hotel", "hotel", "restaurant")]
    two = {"hotel-name": "avalon", "restaurant-name": "hakka"}
    assert not any("Between" in turn.user for turn in retold(dialogues, OTHERS))
    assert {(turn.user, turn.state["taxi-to"]) for turn in retold(dialogues, two) if "Between" in turn.user} == {
        ("Between the two, leaving the hotel", "hakka"),
        ("Between the two, leaving the restaurant", "avalon"),
    }


def test_a_turn_whose_labels_miss_one_of_its_nouns_is_not_retold():
    first, second = ride("Lacking: from the hotel to the restaurant", "hotel", "restaurant").turns
    lacking = Turn("", second.user, {slot: value for slot, value in second.state.items() if slot != "taxi-to"})
    assert not any("Lacking" in turn.user for turn in retold([*RIDES, Dialogue("d", (first, lacking))], OTHERS))


def test_a_variant_refers_only_to_what_both_kinds_of_label_agree_on():
    vary = Varier(RIDES, build_schema(RIDES, (), "train", {}), "0")
    kinds = [Dialogue("d", (Turn("", "hello", OTHERS | {"hotel-name": name}),)) for name in ("avalon", "alpha")]
    for variant in vary(kinds):
        assert {variant.states[-1]["taxi-from"], variant.states[-1]["taxi-to"]} == {"hakka", "polar museum"}
