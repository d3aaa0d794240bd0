"""A copy gives way to the well-known value that it stands for, and to no other."""

import pytest
from vocabularies import wordpiece, wrapped

from assist_jax.corpus.catalogue import Catalogue
from assist_jax.text.known_names import KnownNames
from assist_jax.trackers.read_once.turns import TurnReader, ranking
from assist_jax.trackers.read_once.value_ids import value_id

NAMES = (
    "London Kings Cross",
    "London Bridge",
    "The Slug and Lettuce",
    "Graffiti",
    "Ashley Hotel",
    "Gonville Hotel",
    "Lensfield Hotel",
    "Cambridge Belfry",
    "Australian",
    "North American",
    "Non Smoking",
    "Toy Story 2",
    "International Terminal A",
)
USES = dict.fromkeys(NAMES, 10) | {"Rare Lodge": 2}


@pytest.mark.parametrize(
    ("copy", "meant"),
    [
        ("kings cross", "London Kings Cross"),
        ("london s kings cross", "London Kings Cross"),
        ("slug and lettuce", "The Slug and Lettuce"),
        ("the Graffiti", "Graffiti"),
        ("graffiti hotel", "Graffiti"),
        ("Ashley", "Ashley Hotel"),
        ("cambridge belfy", "Cambridge Belfry"),
    ],
)
def test_a_name_that_is_cut_short_padded_or_misspelled_is_recognised(copy, meant):
    assert KnownNames(USES).meant(copy) == meant


@pytest.mark.parametrize(
    "copy",
    [
        "London",
        "Rare",
        "the",
        "Ashley Lodge",
        "Graffiti North",
        "Austrian",
        "South American",
        "Smoking",
        "Toy Story",
        "Toy Story 3",
        "International Terminal B",
    ],
)
def test_a_copy_that_could_be_another_value_stays(copy):
    assert KnownNames(USES).meant(copy) == copy


@pytest.mark.parametrize("uses", [USES | {f"new {n}": 1 for n in range(10)}, {"Ashley Hotel": 10}])
def test_nothing_is_recognised_where_new_values_are_common_or_labels_are_few(uses):
    assert KnownNames(uses).meant("Ashley") == "Ashley"


def written(slot, state=None, catalogue=None, **options):
    counts = {"name": {name: (uses, uses) for name, uses in USES.items()}}
    reader = TurnReader(wrapped(wordpiece()), {"name": USES, "to": ()}, counts, 32, False, **options)
    return reader.written(
        slot, value_id("ashley"), state or {}, ["ashley"], [Catalogue(catalogue)] if catalogue else []
    )


def test_a_catalogue_or_a_slot_that_is_declared_open_keeps_the_copy():
    assert written("name") == "Ashley Hotel"
    assert written("name", catalogue={"name": ["Ashley"]}) == "Ashley"
    assert written("name", declared_open=["name"]) == written("name", {"name": "ashley"}) == "ashley"


def test_a_slot_that_took_the_copy_from_another_goes_on_writing_it_as_that_one_did():
    assert written("to") == "ashley"
    assert written("to", {"name": "Ashley Hotel"}) == "Ashley Hotel"
    assert written("to", {"name": "Graffiti", "to": "Ashley Hotel"}) == "Ashley Hotel"


def test_values_that_are_written_alike_are_ranked_once():
    assert ranking([("a", 0.5), (None, 0.25), ("a", 0.125)]) == [("a", 0.625), (None, 0.25)]
