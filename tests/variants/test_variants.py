"""Generated variants change a dialogue's text and labels together."""

import random
import re
import tomllib

import pytest
from support import ROOT

from assist_jax.corpus import demo
from assist_jax.corpus.schema import build_schema, service_of
from assist_jax.corpus.slot_types import with_types
from assist_jax.dialogue import DONTCARE, Dialogue, Turn
from assist_jax.text.phrases import TIME
from assist_jax.text.value_types import ValueType, phrase_in
from assist_jax.variants import varying, wordings
from assist_jax.variants.questions import questions_by_slot
from assist_jax.variants.varying import Varier

TURNS = (
    wordings.CHANGE,
    wordings.SET,
    wordings.TAKE_BACK,
    wordings.DONT_CARE,
    wordings.RULE_OUT,
    wordings.BUSY,
    wordings.ASIDE,
    wordings.NO_PREFERENCE,
    wordings.ANSWER,
)


@pytest.fixture(scope="module")
def true():
    return demo.generate({"train": 150}, noisy=False)["train"]


def varied(dialogues, *others, seed="0"):
    vary = Varier(dialogues, with_types(build_schema(dialogues, (), "train", {}), dialogues), seed)
    return [vary(kinds) for kinds in zip(dialogues, *others, strict=True)]


def test_a_variant_keeps_every_labelled_state_in_order_under_each_kind_of_label(true):
    noisy = demo.generate({"train": 150})["train"]
    variants = varied(true, noisy)
    for originals, kinds in zip(zip(true, noisy, strict=True), variants, strict=True):
        assert len({tuple((turn.system, turn.user) for turn in own.turns) for own in kinds}) == 1
        for original, variant in zip(originals, kinds, strict=True):
            states = iter(variant.states)
            assert all(state in states for state in original.states) and variant.states[-1] == original.states[-1]
    assert variants == varied(true, noisy) != varied(true, noisy, seed="1")


def test_a_changed_value_is_said_in_its_turn_and_each_kind_of_detour_occurs(true, monkeypatch):
    monkeypatch.setattr(varying, "_MISTYPED", 0)
    kinds = set()
    for original, (variant,) in zip(true, varied(true), strict=True):
        for turn, before in zip(variant.turns[1:], variant.states, strict=False):
            if turn.state not in original.states:
                (slot,) = {slot for slot, _ in turn.state.items() ^ before.items()}
                value = turn.state.get(slot)
                kinds.add(value if value in (None, DONTCARE) else "change")
                if value not in (None, DONTCARE) and not any(map(str.isdigit, value)):
                    assert value.replace("'", "") in turn.user.lower().replace("'", "")
    assert kinds >= {None, "change"}


def test_a_time_in_any_wording_is_read_as_that_time_or_its_twin_twelve_hours_off():
    rng, clock = random.Random(0), ValueType(TIME, "{hour12}:{minute:02}")
    for hour, minute in [(rng.randrange(1, 23), rng.choice((0, 5, 15, 30, 45))) for _ in range(400)]:
        text = wordings.time_words(hour, minute, rng)
        assert clock.written(phrase_in(text, TIME), text) == f"{hour % 12 or 12}:{minute:02}"


def test_no_wording_gives_a_sentence_of_the_benchmark():
    def pattern(wording):
        escaped = re.sub(r"\\\{\w+\\\}", r"[\\w:]+(?: [\\w:]+)?", re.escape(wording))
        return escaped.replace(r"\[", "(?:").replace(r"\]", ")").replace(r"\|", "|")

    ways = "|".join(pattern(wording) for own in TURNS for wording in own)
    generated = re.compile(f"{pattern(wordings._OPENING)}(?:{ways}){pattern(wordings._CLOSING)}", re.IGNORECASE)
    cases = tomllib.loads((ROOT / "benchmarks" / "everyday.toml").read_text())["cases"]
    assert generated.fullmatch("Actually, make it 7pm please")
    # A slip of typing is tested in a bare answer too, which any wording of one value would give.
    assert not [
        said for own in cases.values() for _, said, _ in own if generated.fullmatch(said) and said.count(" ") > 1
    ]


def test_a_question_belongs_to_the_slot_that_its_words_ask_for():
    def asked(system, answer, slot):
        turns = (Turn("", "a table", {"r-people": "2"}), Turn(system, answer, {"r-people": "2", slot: answer}))
        return Dialogue(system, turns)

    food, area = "Sure. Which cuisine would you like?", "Which area would you like?"
    dialogues = [asked(food, "thai", "r-food"), asked(area, "north", "r-area")] * 4
    dialogues += [asked("Which would you like?", "thai", "r-food"), asked("Cuisine or area?", "thai", "r-food")]
    assert questions_by_slot(dialogues, service_of) == {"r-food": [food] * 4, "r-area": [area] * 4}
    assert questions_by_slot(dialogues[:6], service_of) == {}


def test_an_answer_holds_until_a_label_fills_its_slot(true, monkeypatch):
    monkeypatch.setattr(Varier, "_detour", lambda *_: ("", []))
    vary = Varier(true, with_types(build_schema(true, (), "train", {}), true).with_dontcare(), "0", asks=True)
    answers = []
    for original in true:
        (variant,) = vary([original])
        if variant.states == original.states:
            continue
        at = next((n for n, state in enumerate(original.states) if variant.states[n] != state), len(original.turns))
        ((slot, value),) = variant.states[at].items() - variant.states[at - 1].items()
        answers.append(value)
        assert "?" in variant.turns[at].system and slot not in original.states[at - 1]
        holds = True
        for state, own in zip(original.states[at:], variant.states[at + 1 :], strict=True):
            holds = holds and slot not in state
            assert own == (state | {slot: value} if holds else state)
    assert 20 < answers.count(DONTCARE) < len(answers) - 10


def test_two_labels_side_by_side_keep_no_words_from_being_shortened(monkeypatch):
    # In either order, which a set leaves to chance, these two would spell `i will`.
    monkeypatch.setattr(varying, "_RESPELLED", 1)
    dialogue = Dialogue("a", (Turn("i will look", "", {"hotel": "willow safari", "food": "will thai"}),))
    assert varied([dialogue])[0][0].turns[0].system != "i will look"
