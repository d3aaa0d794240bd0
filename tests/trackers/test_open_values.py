"""Values from the dialogue's own words, and the swaps that teach them."""

import random
import string
from dataclasses import replace

import numpy as np
import pytest
import tokenizers
from support import (
    AUX_DST,
    labelled,
    random_model,
    small_config,
    small_run,
    train,
    turn_tokens,
    write_prepared,
)

from assist_jax import Tracker
from assist_jax.batching import Context
from assist_jax.corpus.schema import build_schema
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.models.registry import TRACKERS
from assist_jax.text.multiwoz_text import normalise_text
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.trackers.paper.aux_dst_inputs import COPY, KEEP
from assist_jax.trackers.paper.swaps import choose_swaps, swapped


def bookings(prefix, count, minutes):
    rng, made = random.Random(prefix), []
    for number in range(count):
        time, day = f"{rng.randrange(10, 20)}:{rng.choice(minutes)}", rng.choice(("monday", "friday"))
        first = Turn(
            "",
            rng.choice(("a table at {} please", "we arrive at {} , thanks", "{} suits us")).format(time),
            {"time": time},
        )
        made.append(
            Dialogue(f"{prefix}{number}", (first, Turn("which day ?", f"on {day}", {"time": time, "day": day})))
        )
    return made


def test_a_tracker_learns_to_copy_and_keep_times_that_no_label_had(tmp_path):
    usual = ("00", "15", "30", "45")
    write_prepared(tmp_path / "data", {"train": bookings("t", 400, usual), "dev": bookings("d", 20, usual)})
    flags = {
        **AUX_DST,
        "open_values": True,
        "swap_share": 0.4,
        "alpha": 0.0,
        "primary_epochs": 6,
        "primary_learning_rate": 0.005,
        "dropout": 0.0,
        "word_dropout": 0.0,
    }
    train(
        small_run(small_config(tmp_path / "data", tmp_path / "run", **flags, patience=6, select_metric="fga")),
        "primary",
    )
    tracker, unseen = Tracker.load(tmp_path / "run" / "primary"), bookings("u", 40, ("07", "12", "38", "41"))
    assert not {d.states[0]["time"] for d in unseen} & set(tracker.slots["time"])
    assert sum(ours.states == gold.states for ours, gold in zip(tracker.track(unseen), unseen, strict=True)) >= 32


@pytest.fixture(scope="module")
def model():
    names = [f"the {letter * 3}ford arms" for letter in string.ascii_lowercase]
    known = [
        Dialogue(name, (Turn(string.ascii_lowercase + " - '", name, {"name": name, "day": "friday"}),))
        for name in names
    ]
    return random_model(known, open_values=True)


def test_a_new_value_is_copied_where_it_is_said_then_kept_and_else_gives_no_loss(model):
    turns = [
        ("try the Co-op", "yes", "co-op"),
        ("", "thanks", "co-op"),
        ("", "that one", "unsaid"),
        ("", "the aaaford arms", "the aaaford arms"),
    ]
    examples = labelled(model, [Dialogue("d", tuple(Turn(s, u, {"name": v}) for s, u, v in turns))]).examples
    targets, spans = (examples.per_turn[name][:, 0, 1] for name in ("targets", "spans"))
    assert targets.tolist() == [model.schema.width + COPY, model.schema.width + KEEP, -1, 1]
    said = [
        tokens["token"][first : last + 1].tolist()
        for tokens, (first, last) in zip(turn_tokens(examples), spans, strict=True)
    ]
    assert said == model.tokenizer.encode(["co-op", "", "", "the aaaford arms"])


@pytest.mark.parametrize(
    ("text", "value"),
    [("Bob's Co-op", "bob's co-op"), ("The Aaafort Arms", "the aaaford arms"), ("- -", None), ("None", None)],
)
def test_a_copied_value_keeps_its_spelling_unless_it_is_a_candidates(model, text, value):
    context = Context(model.inputs.tokenize([Turn("", text)]), 0, {})
    last = 1 + len(model.tokenizer.encode([text])[0])
    outputs = {"contexts": [context], "span": np.array([[[0, 0], [2, last]]])}
    assert model.inputs.value(outputs, 0, 1, model.schema.width + COPY) == value


@pytest.mark.parametrize("invent", [False, True])
def test_swaps_change_text_and_label_together_and_leave_closed_slots(invent):
    dialogues = bookings("s", 200, ("00", "30"))
    schema = build_schema(dialogues, (), "train_dev", {})
    chosen = list(choose_swaps(dialogues, schema, 0.5, invent, 0))
    assert 70 < sum(map(bool, chosen)) < 120
    results = [swapped(dialogue, swaps, schema, invent) for dialogue, swaps in zip(dialogues, chosen, strict=True)]
    for old, new, swaps in zip(dialogues, results, chosen, strict=True):
        time = new.states[0]["time"]
        assert new.turns[0].user == old.turns[0].user.replace(old.states[0]["time"], time)
        assert new.states[1] == old.states[1] | {"time": time}
        assert (new != old) == bool(swaps)
    assert any(("time", new.states[0]["time"]) not in schema.index for new in results) == invent


def test_a_value_inside_another_is_never_swapped():
    names = [Dialogue(str(n), (Turn("", "", {"name": f"n{n}", "town": f"t{n}"}),)) for n in range(20)]
    nested = Dialogue("d", (Turn("", "the ely inn in ely", {"name": "ely inn", "town": "ely"}),))
    assert list(choose_swaps([nested], build_schema(names, (), "train_dev", {}), 1, True, 0)) == [{}]


def test_a_cased_encoder_finds_a_value_in_any_case_and_only_as_whole_tokens(model):
    pieces = ["[UNK]", "[CLS]", "[SEP]", "a", "A", "the", "The", "acorn", "Ac", "##orn", "##ornet", "none"]
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece({t: i for i, t in enumerate(pieces)}, unk_token="[UNK]"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    cased = replace(model, tokenizer=Tokenizer(backend, 1, 2, 0))
    said = ["a The Acorn a", "The Acorn the Acornet", "the Acornet"]
    examples = labelled(cased, [Dialogue(text, (Turn("", text, {"name": "the acorn"}),)) for text in said]).examples
    assert examples.per_turn["spans"][:, 0, 1].tolist() == [[3, 5], [2, 4], [-1, -1]]


@pytest.mark.parametrize("kind", ["aux_dst", "som_dst"])
def test_multiwoz_text_reads_raw_text_as_the_normalised_one(model, kind):
    def tokens(flag, text):
        config = replace(model.architecture.config, multiwoz_text=flag)
        inputs = TRACKERS[kind].inputs(model.tokenizer, model.schema, config)
        return inputs.examples([Context(inputs.tokenize([Turn(text, text)]), 0, {})]).per_token["token"].tolist()

    raw = "I don't need a B&B"
    assert tokens(False, raw) != tokens(True, raw) == tokens(False, normalise_text(raw))
