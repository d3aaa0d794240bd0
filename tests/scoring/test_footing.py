"""Whatever is done to the gold is done to the predictions, however either side is written."""

import io
import json
import random
import zipfile

import pandas as pd
import pytest
from samples import lines, source

from assist_jax import UserError, load_corpus, score_predictions, score_states
from assist_jax.config import ScoringConfig
from assist_jax.corpus.readers import FORMATS
from assist_jax.scoring.footing import Footing
from assist_jax.scoring.prediction_files import read_states
from assist_jax.scoring.systems import System, gold_of

SLOTS = ("hotel-name", "hotel-type", "hotel-parking", "train-leaveAt", "train-day", "hospital-department", "hotel-pets")
TYPED = (
    *("guesthouse", "Guest House", "rosa's b & b", "king 's", "Alpha - Milton", "night - club", "portugese", "twelve"),
    *("9:15", "09:15", "9:15:", "09 : 15", "5:45 pm", "24:30", "2", "2.0", "2,0", "a|b", "b>a", "free", "未提及"),
    *("TRUE", "false", "don't care", "Dont Care", "None", "not mentioned", "#N/A", "NULL", "cafe\u0301", "two  spaces"),
)
"""Values that some reader changes."""


def by_domain(state, inner=lambda slots: slots):
    domains = {}
    for slot, value in state.items():
        domains.setdefault(slot.split("-")[0], {})[slot.split("-")[1]] = value
    return {domain: inner(slots) for domain, slots in domains.items()}


def acts(state):
    return [{"act": "inform", "slots": [pair]} for pair in state.items()]


def changes(states):
    pairs = zip([{}, *states], states, strict=False)
    return [dict.fromkeys(before, "none") | state for before, state in pairs]


def frames(state, values=lambda slots: {slot: [value] for slot, value in slots.items()}):
    own = {slot.split("-")[0]: {} for slot in SLOTS} | by_domain(state)
    return [{"service": service, "state": {"slot_values": values(slots)}} for service, slots in own.items()]


def columns(slots):
    return {"slot_name": list(slots), "slot_value_list": [[value] for value in slots.values()]}


def each(write, key="turns", name="id", **more):
    """Returns a writer of JSON Lines, whose turns `write` makes of a dialogue's states."""
    return lambda labels: source(lines({name: d, key: write(states), **more} for d, states in labels.items()))


def turns(write, *place, **more):
    return each(lambda states: list(map(write, states)), *place, **more)


def replies(said, reply, *place, **more):
    return each(lambda states: [message for state in states for message in (said, reply(state))], *place, **more)


def frame(labels, titles=("id", "turn", "system", "user"), slots=SLOTS):
    rows = [[d, t, "", "hi", *map(state.get, slots)] for d in labels for t, state in enumerate(labels[d])]
    return pd.DataFrame(rows, columns=[*titles, *slots])


def saved(labels, name, save):
    save(frame(labels), file := io.BytesIO(), index=False)
    return source(file.getvalue(), name)


def keyed(write):
    return lambda labels: source(json.dumps({d: list(map(write, states)) for d, states in labels.items()}))


def events(state):
    slots = ({"event": "slot", "name": slot, "value": state.get(slot)} for slot in SLOTS)
    return [{"event": "user", "text": "hi"}, *slots]


def studio(state):
    return {
        "user utterance": "hi",
        "dst accumulated": ", ".join(f"{s.replace('-', ' ')} {v}" for s, v in state.items()),
    }


USER = {"speaker": "user", "utterance": "hi"}
STAR = ("Dialogue ID", "Turn Index", "System Response", "User Utterance")
PLAIN = turns(lambda state: {"state": state})
WRITERS = {
    "JSON Lines": PLAIN,
    "JSON turns": turns(lambda state: {"usr": "hi", "belief": by_domain(state)}),
    "chat log": turns(lambda state: {"role": "user", "content": "hi", "state": state}, "messages"),
    "raw MultiWOZ": replies(
        {"text": "hi"}, lambda s: {"text": "", "metadata": by_domain(s, lambda o: {"semi": o})}, "log"
    ),
    "TRADE": turns(lambda state: {"transcript": "hi", "belief_state": acts(state)}, "dialogue"),
    "WOZ 2.0": turns(lambda state: {"asr": [], "transcript": "hi", "belief_state": acts(state)}, "dialogue"),
    "ASSIST v2": each(lambda s: [{"transcript": "hi", "turn_label": [*c.items()]} for c in changes(s)], "dialogue"),
    "CamRest676": each(lambda s: [{"usr": {"transcript": "hi", "slu": acts(c)}} for c in changes(s)], "dial"),
    "DSTC2": turns(lambda state: {"transcription": "hi", "goal-labels": state}),
    "RiSAWOZ": turns(lambda state: {"user_utterance": "hi", "belief_state": {"inform slot-values": state}}, "dialogue"),
    "DialogStudio": turns(studio, "log", **{"dst knowledge": "( hotel : ( ) | train : ( ) | hospital : ( ) )"}),
    "SGD": turns(lambda state: USER | {"frames": frames(state)}),
    "MultiWOZ 2.2": turns(lambda state: USER | {"frames": frames(state)}),
    "Hugging Face": turns(lambda state: USER | {"speaker": 0, "frames": frames(state, columns)}),
    "ConvLab-3": turns(lambda state: USER | {"utt_idx": 0, "state": by_domain(state)}),
    "ConvLab-3 of SGD": turns(lambda state: USER | {"utt_idx": 0, "state": by_domain(state)}, dataset="sgd"),
    "CrossWOZ": replies(
        {"role": "usr", "content": "hi", "user_state": []},
        lambda state: {"role": "sys", "content": "", "sys_state_init": by_domain(state)},
        "messages",
    ),
    "Rasa events": each(lambda states: [event for state in states for event in events(state)], "events", "sender_id"),
    "rows": lambda labels: source(frame(labels).to_json(orient="records")),
    "spreadsheet": lambda labels: saved(labels, "labels.csv", pd.DataFrame.to_csv),
    "workbook": lambda labels: saved(labels, "labels.xlsx", pd.DataFrame.to_excel),
    "STAR TSV": lambda labels: source(frame(labels, STAR).to_csv(sep="\t", index=False)),
    "SUMBT TSV": lambda labels: source(frame(labels, STAR, (*SLOTS, "bus-day")).to_csv(sep="\t", index=False)),
    "rows of a tracker": lambda labels: source(frame(labels).drop(columns=["user", "system"]).to_csv(index=False)),
    "FGA/GCA": keyed(lambda state: {"gt": by_domain(state), "pr": by_domain(state)}),
    "T5DST": keyed(lambda state: {side: list(map("-".join, state.items())) for side in ("turn_belief", "pred_belief")}),
    "MultiWOZ_Evaluation": keyed(lambda state: {"state": by_domain(state)}),
}


def random_labels(rng, ids):
    def state():
        return {slot: rng.choice(TYPED) for slot in rng.sample(SLOTS, rng.randint(1, 4))} | {"hotel-name": "the mill"}

    return {name: [state() | {rng.choice(SLOTS[1:]): rng.choice(TYPED)} for _ in range(6)] for name in ids}


def right_turns(predicted, gold, **flags):
    """Counts the turns that are exactly right, without the cost of all other scores."""
    comparison = System("", predicted, gold_of(gold), ScoringConfig(**flags)).comparison
    return sum(int((block.gold == block.predicted).all(axis=1).sum()) for block in comparison.blocks())


def test_every_reader_has_a_writer_here():
    assert {layout.name for layout in FORMATS} <= WRITERS.keys()


@pytest.mark.parametrize("name", WRITERS)
def test_a_files_own_labels_as_it_writes_them_score_100_on_either_side(name):
    layouts = set()
    for seed, ids in enumerate(2 * [("MUL0001.json", "sng2", "PMUL3"), ("a", "b", "c")]):
        labels = random_labels(random.Random(f"{name} {seed}"), ids)
        file, plain = (read_states(write(labels), merges=False) for write in (WRITERS[name], PLAIN))
        labels[ids[0]][0]["hotel-name"] = "the barn"
        wrong = read_states(PLAIN(labels), merges=False)
        for flags in ({}, {"as_typed": True}, {"lenient": True}):
            assert (right_turns(plain, file, **flags), right_turns(file, plain, **flags)) == (18, 18), (seed, flags)
        assert right_turns(wrong, file) == 17
        layouts.add(file.layout)
    assert name.split(" of ")[0] in layouts


@pytest.mark.parametrize("name", ["raw MultiWOZ", "spreadsheet", "STAR TSV", "ConvLab-3 of SGD"])
@pytest.mark.parametrize("ids", [("MUL0001.json", "SNG0002.json"), ("a", "b")])
def test_the_prepared_labels_of_a_file_score_100_against_it(name, ids):
    labels = random_labels(random.Random(name), ids)
    prepared = load_corpus(train=WRITERS[name](labels)).splits["train"]
    assert scored(prepared, WRITERS[name](labels))["jga"] == 100


def scored(predictions, gold=None, **flags):
    predictions, gold = (source(side) if isinstance(side, str) else side for side in (predictions, gold))
    [report] = score_predictions(predictions, gold, **flags)["systems"].values()
    return report


def test_the_published_labels_of_multiwoz_score_100(real_data):
    raw = real_data / "formats" / "raw_multiwoz21_dev.zip"
    with zipfile.ZipFile(raw) as archive:
        published = json.loads(archive.read("val.json"))
    labels = {name: [entry["metadata"] for entry in own["log"][1::2]] for name, own in published.items()}
    assert scored(PLAIN(labels), raw)["jga"] == 100


def test_a_clean_gold_takes_published_spellings_but_no_invented_slot():
    gold = WRITERS["STAR TSV"]({"MUL1.json": 2 * [{"hotel-type": "false", "train-leaveAt": "09:15"}]})
    guess = {"hotel-type": "guesthouse", "train-leave": "9:15", "hospital-department": "skin"}
    report = scored(PLAIN({"MUL1.json": [guess, guess | {"hotel-colour": "red"}]}), gold)
    assert (report["jga"], report["unknown_slots"]) == (50, ["hotel-colour"])
    assert report["normalised"]["left_out_slots"] == ["hospital-department"]


def test_near_values_are_one_value_in_a_table_unless_they_are_compared_as_typed():
    gold = "id,user,Area,area,time\na,hi,East,,09:30\nb,hi,,east,#N/A\n"
    guess = PLAIN({"a": [{"area": "east.", "time": "9:30:00"}], "b": [{"Area": "East"}]})
    assert [scored(guess, gold, **flags)["jga"] for flags in ({}, {"as_typed": True}, {"near_values": "keep"})] == [
        100,
        0,
        0,
    ]


def test_a_column_that_is_no_slot_is_scored_on_neither_side_unless_the_gold_fills_it():
    sheet = pd.DataFrame({"id": "d", "user": "hi", "area": "east", "row id": list("abcdefg")})
    own = PLAIN({"d": [{"area": "east", "row id": letter} for letter in "gfedcba"]})
    assert scored(own, sheet)["jga"] == scored(sheet, PLAIN({"d": 7 * [{"area": "east"}]}))["jga"] == 100
    assert scored(sheet, own)["jga"] == pytest.approx(100 / 7, abs=0.01)
    assert scored(own, sheet.assign(area="west"), ignore_columns="area,row id")["jga"] == 100


def test_a_slot_that_the_other_file_would_take_for_a_text_is_refused():
    guess, gold = "id,turn,customer,issue\nd,0,Ann,boot\n", PLAIN({"d": [{"customer": "Ann", "issue": "boot"}]})
    with pytest.raises(UserError, match=r"'customer' would be read as a text.*--slot_columns"):
        scored(guess, gold)
    assert scored(guess, gold, slot_columns="customer,issue")["jga"] == 100


FINAL = {"call-1": {"inn-area": "east", "inn-food": "thai|greek"}, "call-2": {"inn-area": "west"}, "call-3": {}}
WHOLE = PLAIN({name: [{"inn-area": "north"}, state] for name, state in FINAL.items()})


def written(separator):
    return {name: separator.join(map("=".join, state.items())) for name, state in FINAL.items()}


FINAL_FILES = {
    "states by id": json.dumps(FINAL),
    "nested states by id": json.dumps({name: by_domain(state) for name, state in FINAL.items()}, indent=1),
    "rows by id": json.dumps({name: {"pred": state} for name, state in FINAL.items()}),
    "texts by id": json.dumps(written(", ")),
    "lists by id": json.dumps({name: list(map("-".join, state.items())) for name, state in FINAL.items()}),
    "rows": lines({"id": name, "final_state": state} for name, state in FINAL.items()),
    "a column a slot": pd.DataFrame({"id": name, **state} for name, state in FINAL.items()).to_csv(index=False),
    "an array": json.dumps(list(FINAL.values())),
    **{
        f"pairs with {separator!r}": pd.Series(written(separator), name="state").rename_axis("id").to_csv()
        for separator in ("|", " | ", "||", "&", " / ", " ", "\t", "；")
    },
}


@pytest.mark.parametrize("name", FINAL_FILES)
def test_final_states_are_scored_against_the_last_turns(name):
    for report in (scored(FINAL_FILES[name], WHOLE), scored(WHOLE, FINAL_FILES[name])):
        assert [report[key] for key in ("jga", "turns", "dialogues", "correct", "only_last_turns")] == [
            100,
            3,
            3,
            3,
            True,
        ]


def test_bare_states_need_all_values_of_a_list_and_one_state_for_each_place():
    gold, guess = (
        [{"inn": {"semi": {"stars": own}}} for own in side] for side in ([[4, 5]] * 3, [[5, 4], [4], [4, 5, 3]])
    )
    assert scored(guess, gold)["jga"] == scored(guess, gold, as_typed=True)["jga"] == pytest.approx(100 / 3, abs=0.01)
    with pytest.raises(UserError, match=r"has 3 states without ids, which are matched by position, but .* has 2"):
        scored(guess[:2], gold, missing_as_empty=True)
    with pytest.raises(UserError, match=r"has none of the slots .*--columns=id="):
        scored(3 * [{"call": "a", "answer": "inn-area=east"}], WHOLE)


@pytest.mark.parametrize(
    ("gold", "predicted"),
    [(["leek", "corn"], ["leek"]), (["leek"], ["leek", "tuna"]), (["18:30", "20:30"], "20:30"), ("4|5", ["5", "4"])],
)
def test_a_list_is_refused_where_the_score_depends_on_what_it_means(gold, predicted):
    with pytest.raises(UserError, match="--lists=values"):
        score_states([{"s": gold}], [{"s": predicted}])
    both = [score_states([{"s": gold}], [{"s": predicted}], lists=lists)["jga"] for lists in ("values", "spellings")]
    assert both == ([100, 0] if gold == "4|5" else [0, 100])
    assert score_states([{"s": gold}], [{"s": gold}])["jga"] == 100


@pytest.mark.parametrize(
    "spellings", [["March 3rd", "tomorrow"], ["SF", "San Francisco"], ["center", "centre"], ["7:30 pm", "half past 7"]]
)
def test_lists_that_look_like_spellings_need_no_flag(spellings):
    assert score_states([{"s": spellings}], [{"s": spellings[1]}])["jga"] == 100


def test_spellings_are_told_by_the_text_and_a_prepared_folder_is_never_in_doubt(tmp_path):
    def corpus(said):
        return [{"id": "d", "turns": [{"user": said, "state": {"s": ["cheap", "budget"]}}]}]

    guess = PLAIN({"d": [{"s": "budget"}]})
    assert scored(guess, corpus("a cheap one"))["jga"] == 100
    with pytest.raises(UserError, match="--lists=values"):
        load_corpus(
            train=[{"id": "d", "turns": [{"user": "ham, more cheese", "state": {"s": ["ham", "extra_cheese"]}}]}]
        )
    load_corpus(train=corpus("cheap or budget"), lists="spellings", out=tmp_path / "out")
    assert scored(guess, tmp_path / "out", split="train")["jga"] == 100
    assert load_corpus(tmp_path / "out", lists="values").splits["train"][0].states == [{"s": "cheap|budget"}]


def test_the_real_lists_of_spellings_are_not_in_doubt(real_data):
    for path in sorted(real_data.glob("small/*/*.jsonl")):
        file = read_states(path)
        assert Footing(file, file, ScoringConfig()).doubt is None, path
