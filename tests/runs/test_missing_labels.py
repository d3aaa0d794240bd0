"""Corpora in which some turns have no label: how they are read, filled in, trained on and checked."""

import json
import math
import random
from dataclasses import replace

import pytest
from browser import browsing
from hypothesis import given
from hypothesis import strategies as st
from reviewing import LISTED_LABELS, as_states, write_page
from support import dialogue, one_device, small_config, small_run, states_of, training_data_of, write_prepared

import assist_jax
from assist_jax import UserError
from assist_jax.auditing.audited import Audited
from assist_jax.corpus import demo, jsonl
from assist_jax.corpus.consensus import with_usual_names
from assist_jax.corpus.gaps import has_gaps, held_to_labels, labelled_part, with_gaps_of
from assist_jax.corpus.noise import LATE, MISSED, REWORDED, Noise, estimated_noise, values_of
from assist_jax.corpus.readers import read_file
from assist_jax.corpus.schema import build_schema
from assist_jax.dialogue import Dialogue, Turn, labelled_pairs
from assist_jax.models.model import Model, read_settings
from assist_jax.options import TableOptions
from assist_jax.runs import results
from assist_jax.runs.choices import choose
from assist_jax.runs.corrector_labels import unchecked_labels
from assist_jax.runs.executor import run_assist
from assist_jax.runs.initial_model import with_pseudo_candidates
from assist_jax.runs.tables import scores_table

TRUTH = demo.generate({"train": 120, "dev": 60, "test": 20}, noisy=False)
LAST_ONLY, NOTHING = dialogue("last", None, {}), dialogue("none", None)
CLEAN = [{"id": "c", "turns": [{"user": "in Leeds for 2", "state": {"city": "Leeds", "guests": "2"}}]}]


def labels(dialogue):
    return [turn.state for turn in dialogue.turns]


def read(train, **flags):
    return [labels(own) for own in assist_jax.load_corpus(train=train, dev=CLEAN, **flags).splits["train"]]


def test_a_last_state_is_spread_over_the_turns_that_brought_it():
    texts = ["a cheap hotel", "with parking", "and a table at 7pm, cheap too", "for two", "bye"]
    last = {"hotel-price": "cheap", "hotel-parking": "yes", "table-price": "cheap", "table-time": "19:00"}
    last["table-people"] = "2"
    turns = [Turn("", text) for text in texts]
    guessed = labelled_part(Dialogue("d", (*turns[:3], replace(turns[3], state=last), turns[4])))
    assert [len(state) for state in guessed.states] == [1, 2, 4, 5]
    assert guessed.states[2].keys() == last.keys() - {"table-people"}
    assert not labelled_part(NOTHING).turns


def test_a_tracker_times_the_values_and_the_labels_decide_them():
    gappy = dialogue("d", None, None, {"area": "east", "day": "monday"}, None)
    wrong = {"area": "west", "stars": "4"}
    tracked = dialogue("d", {"day": "sunday"}, wrong | {"day": "monday"}, wrong | {"day": "monday"}, wrong)
    held = held_to_labels(tracked, gappy).states
    assert held == [{"day": "sunday"}, *[{"area": "east", "day": "monday"}] * 2, {"area": "east"}]


STATES = st.dictionaries(st.sampled_from("ab"), st.sampled_from("xyz"))


@given(st.lists(st.tuples(STATES, st.booleans()), min_size=1, max_size=6), st.data())
def test_held_states_keep_every_label_and_a_tracker_that_never_changes_its_mind_is_kept_if_right(turns, data):
    gappy = dialogue("d", *(state if is_kept else None for state, is_kept in turns))
    held = held_to_labels(dialogue("d", *(data.draw(STATES) for _ in turns)), gappy)
    assert not has_gaps(held) and all(old in (None, new) for old, new in zip(labels(gappy), held.states, strict=True))
    true = data.draw(st.sampled_from([d for d in TRUTH["dev"] if all(set(s) <= set(d.states[-1]) for s in d.states)]))
    assert held_to_labels(true, with_gaps_of(true, LAST_ONLY)).states == true.states


def test_the_estimated_noise_is_near_that_which_was_added():
    true, added = TRUTH["train"] + TRUTH["dev"], Noise(0.3, (MISSED, LATE, REWORDED), 0.1)
    found = estimated_noise([added.added_to(own, values_of(true)) for own in true], true)
    assert found.share == pytest.approx(0.3, abs=0.06) and 0.02 < found.made_up < 0.12
    assert all(0.2 < found.faults.count(fault) / len(found.faults) < 0.5 for fault in added.faults)


def sheet(blank, mark=""):
    return [
        {"id": f"d{n}", "user": f"turn {turn} of {n}", "city": mark if n < blank or not turn else "York"}
        for n in range(20)
        for turn in range(2)
    ]


def test_a_sheet_with_many_blank_dialogues_is_refused_until_a_flag_or_the_sheet_decides():
    with pytest.raises(UserError, match=r"12 of 20 dialogues.*--blank_rows=unlabelled"):
        read(sheet(12))
    assert read(sheet(12), blank_rows="unlabelled")[11:13] == [[None, None], [None, {"city": "York"}]]
    assert read(sheet(12), blank_rows="empty")[11] == read(sheet(12, "none"))[11] == read(sheet(2))[0] == [{}, {}]
    assert read([{"id": "d", "user": "no slot column"}]) == [[None]]
    last_only = [{"id": n, "user": "hello", "city": "York" * (turn == 2)} for n in range(6) for turn in range(3)]
    with pytest.raises(UserError, match="all rows but the last"):
        read(last_only)


def test_only_the_noisy_set_may_lack_labels_and_then_needs_a_clean_one():
    logs = [{"id": "d", "turns": [{"user": "hello"}]}]
    with pytest.raises(UserError, match='there is no "state"'):
        assist_jax.load_corpus(train=CLEAN, dev=logs)
    with pytest.raises(UserError, match="has no labels, and there is no clean set"):
        assist_jax.load_corpus(train=logs)


ARGUMENTS = {"city": "York", "guests": 4, "session": "x81"}
CALLS = {
    "OpenAI": {"role": "assistant", "tool_calls": [{"function": {"name": "book", "arguments": json.dumps(ARGUMENTS)}}]},
    "Responses": {"type": "function_call", "name": "book", "arguments": json.dumps(ARGUMENTS)},
    "Anthropic": {"role": "assistant", "content": [{"type": "tool_use", "name": "book", "input": ARGUMENTS}]},
    "Gemini": {"role": "model", "parts": [{"functionCall": {"name": "book", "args": ARGUMENTS}}]},
    "ShareGPT": {"from": "function_call", "value": json.dumps({"name": "book", "arguments": ARGUMENTS})},
}


@pytest.mark.parametrize("api", CALLS)
def test_the_arguments_of_a_tool_call_label_the_turn_before_it(api):
    result = {"role": "tool", "content": json.dumps({"name": "book", "arguments": {"city": "Hull"}})}
    said = [{"role": role, "content": "words"} for role in ("user", "assistant", "user", "assistant", "user")]
    log = {"id": "d", "messages": [*said[:3], CALLS[api], result, *said[3:]]}
    assert read([log]) == [[None, {"city": "York", "guests": "4"}, None]]


def test_with_no_noisy_label_the_teacher_learns_the_clean_set_alone():
    logs = [with_gaps_of(own, NOTHING) for own in TRUTH["train"]]
    chosen = choose({"train": logs, "dev": TRUTH["dev"]}, {}, "cpu")
    assert (chosen["aux_init"].value, chosen["aux_model"].value) == ("encoder", "read_once")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A third of its dialogues have no labels, a third their last state, and a third all their labels."""
    folder, rng = tmp_path_factory.mktemp("gaps"), random.Random(0)
    train = [with_gaps_of(own, rng.choice((NOTHING, LAST_ONLY, own))) for own in TRUTH["train"]]
    write_prepared(folder / "data", TRUTH | {"train": train})
    flags = {"aux_model": "corrector", "aux_init": "baseline", "primary_init": "aux", "safeguards": True}
    made = small_run(
        small_config(folder / "data", folder / "run", **flags, aux_epochs=2, primary_epochs=1, forecast=True)
    )
    run_assist(made)
    return made


def test_the_teacher_fills_the_gaps_and_is_held_to_the_labels_beside_them(run):
    pairs = list(zip(run.dialogues("train"), read_file(run.labels_path(run.stages["aux"])), strict=True))
    assert all(new.states[-1] == old.states[-1] for old, new in pairs if has_gaps(old) and any(old.states))
    assert sum(any(new.states) for old, new in pairs if not any(old.states)) > 10


def test_no_stage_learns_that_an_unlabelled_turn_is_empty(run):
    model = Model.load(run.folder / "primary")
    baseline, primary = (training_data_of(run, name, model).data.examples.per_turn for name in ("baseline", "primary"))
    turns = [len(own.turns) * any(own.states) for own in run.dialogues("train")]
    assert baseline["is_last"].sum() == sum(turns) < primary["is_last"].sum()
    own, pseudo = (primary["targets"][:, kind].any(1).mean() for kind in range(2))
    assert own >= pseudo - 0.05


def test_a_corrector_with_no_labels_from_before_the_check_learns_from_generated_ones(run):
    first, again, other = ([d.states for d in unchecked_labels(run, draw).values()] for draw in (0, 0, 1))
    assert first == again != other and first != [d.states for d in TRUTH["dev"]]
    assert training_data_of(run, "aux", Model.load(run.folder / "aux")).data.examples.per_turn["is_shown"].any()


def test_the_forecast_scales_what_the_second_half_of_the_clean_set_gained(run):
    stored = results.read(run)
    half = read_file(run.folder / "predictions" / "aux_half_test.jsonl")
    doubling = stored["aux"]["jga"] - assist_jax.score_states(*map(states_of, (TRUTH["test"], half)))["jga"]
    scale, errors = math.log(95 / 45) / math.log(45 / 22), 100 - stored["aux"]["jga"]
    left = 100 - stored["primary"]["jga"]
    expected = left - left * (errors / (errors + doubling)) ** scale if doubling > 0 else scale * doubling
    assert stored["forecast"]["gain"] == pytest.approx(expected, abs=0.03)
    assert stored["forecast"]["high"] <= left
    assert read_settings(run.folder / "aux_half")["origin"]["clean_dialogues"] == 22
    assert "Checking 50 more dialogues" in scores_table(stored)


def test_an_audit_drafts_the_dialogues_with_gaps_and_raises_no_suspect_in_them(run):
    gappy, flags = {d.id for d in run.dialogues("train") if has_gaps(d)}, {"model": run.folder / "primary"}
    with one_device():
        drafts = assist_jax.draft_labels(run.data.folder, **flags)
        suspects = assist_jax.find_label_errors(run.data.folder, **flags)
    assert {draft["id"] for draft in drafts} == gappy and not gappy & {suspect["id"] for suspect in suspects}
    assert drafts[0]["doubt"] > drafts[-1]["doubt"] and all("state" in t for d in drafts for t in d["turns"])


def test_the_page_starts_from_a_draft_which_counts_only_once_it_is_checked(tmp_path):
    east, both = {"area": "east"}, {"area": "west", "day": "friday"}
    logs = [dialogue("d1", None, None, None, None), dialogue("d2", None, None), dialogue("d3", None)]
    drafts = [(logs[1].relabelled([east, east]), 0.5), (logs[0].relabelled([{}, east, both, {"day": "friday"}]), 2.0)]
    jsonl.write(file := tmp_path / "logs.jsonl", logs)
    url = write_page(tmp_path / "review.html", Audited.of_file(file, None, TableOptions()), [], drafts=drafts)
    with browsing(url) as page:
        assert as_states(page.evaluate(LISTED_LABELS)) == drafts[1][0].states
        assert page.evaluate("exporting.lines()") == []
        page.keyboard.press("c")
        page.evaluate("actions.setValue({id: 'd2', turn: 1, slot: 'area'}, 'north')")
        assert as_states(page.evaluate(LISTED_LABELS)) == [east, {"area": "north"}]
        decisions = json.loads(page.evaluate("JSON.stringify(exporting.lines())"))
    corrected = assist_jax.apply_review(decisions, input=file).splits
    assert [own.states for own in corrected["dev"]] == [drafts[1][0].states] and "noisy_dev" not in corrected
    assert not has_gaps(corrected["dev"][0]) and corrected["train"] == logs[1:]


def test_more_checking_is_never_forecast_to_do_harm(run):
    stored = results.read(run)
    for gain, said in ((2.6, "would gain an estimated +2.6 JGA"), (-2.6, "would probably gain little")):
        assert said in scores_table(stored | {"forecast": stored["forecast"] | {"gain": gain}})


def test_a_student_lists_the_values_of_its_pseudo_labels_and_not_the_noisy_labels_strays(run):
    teacher, noisy = Model.load(run.folder / "aux"), run.dialogues("train")
    only_noisy = set(labelled_pairs(noisy)) - set(labelled_pairs(run.dialogues("clean")))
    slot, stray = min(pair for pair in only_noisy if pair[1] != "dontcare")  # A small corpus always lists that one.
    pseudo = [
        d.relabelled([{s: v for s, v in state.items() if (s, v) != (slot, stray)} for state in d.states]) for d in noisy
    ]
    pseudo[0] = pseudo[0].relabelled([{slot: "nowhere"}] * len(pseudo[0].turns))
    schema = with_pseudo_candidates(run, teacher, pseudo).schema
    assert (slot, stray) in teacher.schema.index.keys() - schema.index.keys() and (slot, "nowhere") in schema.index
    assert stray not in schema.counts.get(slot, {}) and schema.types == teacher.schema.types
    stages = (run.variant(pseudo_candidates=True, alpha=alpha).stages["primary"] for alpha in (0.9, 0.4))
    assert [stage.renews_candidates for stage in stages] == [True, False]


def test_a_name_gives_way_to_a_more_usual_one_that_overlaps_it_and_was_said():
    def said(text, name):
        turns = (Turn(text, "good", {"name": name}), Turn("anything else?", "no", {"name": name}))
        return Dialogue(name, turns)

    offer, usual = "Try Adam Pollock.", [said("Adam Pollock is free.", "Adam Pollock")] * 3
    odd = [said(offer, "Adam"), said(offer, "Try Adam Pollock"), said("Try Adam.", "Adam"), said(offer, "Poll")]
    odd.append(said("Adam Pollock Junior is free.", "Adam Pollock Junior"))
    schema = build_schema(usual, (), "train", {})

    def names(clean):
        return [{s["name"] for s in d.states} for d in with_usual_names(odd + usual, clean, schema)][: len(odd)]

    assert names([]) == [{"Adam Pollock"}, {"Adam Pollock"}, {"Adam"}, {"Poll"}, {"Adam Pollock"}]
    assert names(odd[-1:])[-1] == {"Adam Pollock Junior"}
