"""Further members of each family of layouts, written here in their structure, all give the same dialogue."""

import zipfile

import openpyxl
import pandas as pd
import pytest
from samples import convlab, lines, ours, pretty, source

from assist_jax import UserError
from assist_jax.corpus.files.state_forms import flat_state
from assist_jax.corpus.intake import read_split
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.options import TableOptions
from assist_jax.preparing import load_corpus
from assist_jax.scoring.api import score_predictions

ONE, ASK, TWO, BYE = "A cheap room.", "From when?", "May 3, 2025.", "Booked."
FIRST = {"inn-price range": "cheap"}
SECOND = FIRST | {"inn-day": "May 3, 2025"}
RIGHT = [Dialogue("d", (Turn("", ONE, FIRST), Turn(ASK, TWO, SECOND)))]
TURNS = [("", ONE, ASK, FIRST), (ASK, TWO, BYE, SECOND)]
"""What the system said before, what the user said, the reply, and the state."""
MESSAGES = [(True, ONE, FIRST), (False, ASK, None), (True, TWO, SECOND), (False, BYE, None)]


def acts(state):
    return [{"act": "request", "slots": [["slot", "phone"]]}, *({"act": "inform", "slots": [p]} for p in state.items())]


def speaker_table(user="Customer", system="Agent", title="Role", numbers=(0, 0, 1, 1), states=(FIRST, {}, SECOND, {})):
    rows = [
        {"conversation": "d", "turn": number, title: user if by_user else system, "message": said, **state}
        for number, (by_user, said, _), state in zip(numbers, MESSAGES, states, strict=True)
    ]
    return pd.DataFrame(rows).to_csv(index=False)


def event(kind, **more):
    return {"sender_id": "d", "event": kind, **more}


def hugging_face_turn(by_user, said, state):
    names = {"slot_name": [slot[4:] for slot in state or ()], "slot_value_list": [[v] for v in (state or {}).values()]}
    frames = [{"service": "inn", "state": {"slot_values": names}}]
    return {"speaker": int(not by_user), "utterance": said, "frames": frames}


FILES = {
    "M2M": [
        {
            "dialogue_id": "d",
            "turns": [
                {
                    "dialogue_state": [{"slot": slot, "value": value} for slot, value in state.items()],
                    **({"system_utterance": {"text": system, "tokens": []}} if system else {}),
                    "user_utterance": {"text": user, "tokens": user.split()},
                }
                for system, user, _, state in TURNS
            ],
        }
    ],
    "DSTC2 in WOZ's layout": [
        {
            "dialogue_idx": "d",
            "dialogue": [
                {"asr": [], "system_transcript": s, "transcript": u, "turn_label": [*state.items(), ["request", "x"]]}
                for s, u, _, state in TURNS
            ],
        }
    ],
    "CamRest676": [
        {
            "dialogue_id": "d",
            "dial": [{"usr": {"transcript": u, "slu": acts(state)}, "sys": {"sent": r}} for _, u, r, state in TURNS],
        }
    ],
    "RiSAWOZ": [
        {
            "dialogue_id": "d",
            "dialogue": [
                {"user_utterance": u, "system_utterance": r, "belief_state": {"inform slot-values": state, "x": []}}
                for _, u, r, state in TURNS
            ],
        }
    ],
    "DialogStudio": {
        "d": {
            "log": [
                {
                    "user utterance": user,
                    "system response": reply,
                    "dst accumulated": ", ".join(f"{slot.replace('-', ' ')} {v}" for slot, v in state.items()),
                }
                for _, user, reply, state in TURNS
            ]
        }
    },
    "Hugging Face's SGD": [{"dialogue_id": "d", "turns": [hugging_face_turn(*message) for message in MESSAGES]}],
    "ShareGPT": lines(
        [
            {
                "conversations": [
                    {"from": "function_call", "value": "{}"},
                    *({"from": "human" if u else "gpt", "value": said, "state": s} for u, said, s in MESSAGES),
                ],
                "id": "d",
            }
        ]
    ),
    "Gemini": [
        {
            "id": "d",
            "contents": [
                {"role": "model", "parts": [{"functionCall": {"name": "look"}}]},
                {"role": "user", "parts": [{"functionResponse": {"name": "look"}}]},
                *({"role": "user" if u else "model", "parts": [{"text": t}], "state": s} for u, t, s in MESSAGES),
            ],
        }
    ],
    "lists of turns by id": {"d": [{"bot": s, "customer": u, "slots": state} for s, u, _, state in TURNS]},
    "ours with another name for the system": lines(
        [{"id": "d", "turns": [{"assistant": s, "user": u, "state": state} for s, u, _, state in TURNS]}]
    ),
    "Rasa's single events": lines(
        [
            *(event("user", text=ONE), event("slot", name="inn-price range", value="cheap"), event("bot", text=ASK)),
            *(event("user", text=TWO), event("slot", name="inn-day", value="May 3, 2025"), event("session_started")),
        ]
    ),
    "flat rows": lines({"dial_id": "d", "sys": s, "usr": u, "belief": state} for s, u, _, state in TURNS),
    "a column of states": pd.DataFrame(
        {"id": "d", "system": s, "user": u, "state": state} for s, u, _, state in TURNS
    ).to_csv(),
    "speakers that share a turn": speaker_table(),
    "speakers under any title": speaker_table(title="Wer", numbers=range(4)),
    "labels on the system's rows": speaker_table(states=({}, FIRST, {}, SECOND)),
}
NEEDING_FLAGS = {
    "--user_speaker": (speaker_table("A", "B", "speaker"), {"user_speaker": "a"}),
    "--columns=id=NAME,user=NAME": (
        f"Nr;Berater;Kunde;Stand\nd;;{ONE};inn-price range=cheap\n"
        f'd;{ASK};{TWO};"inn-price range=cheap; inn-day=May 3, 2025"',
        {"columns": "id=Nr,system=Berater,user=Kunde,state=Stand"},
    ),
    "'steps' are 'q', 'a', 'nlu'.*--columns=id=KEY,turns=KEY": (
        [{"ticket": "d", "steps": [{"q": u, "a": r, "nlu": {"form": state}} for _, u, r, state in TURNS]}],
        {"columns": "id=ticket,turns=steps,user=q,system=a,state=nlu.form", "system_replies": True},
    ),
    "speaker=KEY,text=KEY": (
        [{"id": "d", "lines": [{"by": int(u), "said": said, "state": s} for u, said, s in MESSAGES]}],
        {"columns": "turns=lines,speaker=by,text=said", "user_speaker": "1"},
    ),
    "--columns=user=wish": (
        [{"id": "d", "turns": [{"system": s, "wish": u, "state": state} for s, u, _, state in TURNS]}],
        {"columns": "user=wish"},
    ),
}


def file_of(content):
    return source(content if isinstance(content, str) else pretty(content))


@pytest.mark.parametrize("name", FILES)
def test_a_layout_is_read_unaided_and_scores_100_against_itself(name):
    assert read_split(file_of(FILES[name]), "test").dialogues == RIGHT
    [scores] = score_predictions(file_of(FILES[name]), file_of(FILES[name]))["systems"].values()
    assert (scores["jga"], scores["gca"], scores["correct"]) == (100, 100, 2)


@pytest.mark.parametrize("advice", NEEDING_FLAGS)
def test_any_other_layout_is_refused_with_the_flags_that_read_it(advice):
    content, flags = NEEDING_FLAGS[advice]
    with pytest.raises(UserError, match=advice):
        read_split(file_of(content), "test")
    assert read_split(file_of(content), "test", TableOptions(**flags)).dialogues == RIGHT


def test_a_reply_beside_the_users_text_is_suspected_and_can_be_moved(caplog):
    frame = pd.DataFrame({"id": "d", "user": user, "bot": reply, **state} for _, user, reply, state in TURNS)
    read_split(frame, "test")
    assert "pass --system_replies" in caplog.text
    assert read_split(frame, "test", TableOptions(system_replies=True)).dialogues == RIGHT


@pytest.mark.parametrize(
    "state",
    [
        {"inn": {"semi": {"area": "east"}, "book": {"booked": [], "time": "18:00"}}},
        [["inn", "area", "east"], {"domain": "inn", "slot": "book time", "value": "18:00"}],
        ["inn-area-east", "inn-book time-18:00"],
        "inn-area-east, inn-book time-18:00",
        "(inn-area = east, inn-book time = 18:00)",
        "inn-area: east; inn-book time: 18:00;",
        "{'inn-area': 'east', 'inn-book time': '18:00'}",
        '```json\n{"inn": {"area": "east", "book time": "18:00"}}\n```',
    ],
)
def test_a_state_may_have_any_usual_form(state):
    assert flat_state(state) == {"inn-area": "east", "inn-book time": "18:00"}


def test_dstc2s_folders_are_joined_and_split_by_its_lists(tmp_path):
    for name, split in (("d", "train"), ("e", "dev")):
        (call := tmp_path / "data" / "Mar13" / name).mkdir(parents=True)
        labels = [{"transcription": user, "goal-labels": state} for _, user, _, state in TURNS]
        (call / "label.json").write_text(pretty({"session-id": name, "turns": labels}))
        (call / "log.json").write_text(pretty({"turns": [{"output": {"transcript": turn[0]}} for turn in TURNS]}))
        (tmp_path / f"dstc2_{split}.flist").write_text(f"Mar13/{name}\n")
    assert load_corpus(tmp_path).splits == {"train": RIGHT, "dev": [Dialogue("e", RIGHT[0].turns)]}


def test_an_archive_is_read_past_its_database_and_readme(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("data/dialogues.json", pretty([convlab(Dialogue("d", (Turn("", ONE, {"Shop-x": "y"}),)))]))
        archive.writestr("data/InnDB.json", pretty([{"id": "1", "name": "an inn"}]))
        archive.writestr("data/database/taxi_db.json", "[ 'not JSON' ]")
        archive.writestr("data/README.txt", "id, text\n")
    assert read_split(tmp_path / "data.zip", "train").dialogues[0].states == [{"Shop-x": "y"}]


def test_a_workbooks_sheets_are_its_splits_and_cells_are_read_as_shown(tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(["How to label"])
    for title in ("Train", "dev"):
        sheet = book.create_sheet(title)
        for row in (
            ["March"],
            [],
            ["id", "user", "price", "room", "share", "sum"],
            [title, "hi", 12.5, 7, 0.2, 0.1 + 0.2],
        ):
            sheet.append(row)
        sheet["C4"].number_format, sheet["D4"].number_format, sheet["E4"].number_format = "0.00", "000", "0%"
    book.save(tmp_path / "all.xlsx")
    turns = (Turn("", "hi", {"price": "12.50", "room": "007", "share": "20%", "sum": "0.3"}),)
    right = {"train": [Dialogue("Train", turns)], "dev": [Dialogue("dev", turns)]}
    assert load_corpus(tmp_path / "all.xlsx").splits == right
    assert "left out: Sheet" in caplog.text
    assert read_split(tmp_path / "all.xlsx", "test", TableOptions(sheet="dev")).dialogues == right["dev"]
    with pytest.raises(UserError, match="--sheet may name Sheet, Train, dev"):
        read_split(tmp_path / "all.xlsx", "test", TableOptions(sheet="April"))


def test_parquet_holds_rows_or_dialogues_and_a_column_may_give_the_split(tmp_path):
    rows = [
        {"split": split, "id": "d", "system": s, "user": u, **state}
        for split in ("train", "dev")
        for s, u, _, state in TURNS
    ]
    pd.DataFrame(rows, index=[3, 1, 4, 1]).to_parquet(tmp_path / "rows.parquet")
    pd.DataFrame(map(ours, RIGHT)).to_parquet(tmp_path / "nested.parquet")
    corpus = load_corpus(tmp_path / "rows.parquet", test=tmp_path / "nested.parquet")
    assert corpus.splits == dict.fromkeys(("train", "dev", "test"), RIGHT)
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "rows.parquet").read_bytes()[:-20])
    with pytest.raises(UserError, match=r"cut\.parquet is not a whole Parquet file"):
        read_split(tmp_path / "cut.parquet", "test")


@pytest.mark.parametrize("language", ["en", "de"])
def test_woz_has_its_three_slots(real_data, language):
    corpus = load_corpus(real_data / f"woz2_{language}.zip")
    assert ([len(split) for split in corpus.splits.values()], len(corpus.schema.slots)) == ([600, 200, 400], 3)


HIDDEN = "They may mean the north."


@pytest.mark.parametrize(
    "content",
    [
        [{"type": "thinking", "thinking": HIDDEN}, {"type": "text", "text": ASK}],
        [{"type": "reasoning", "text": HIDDEN}, {"type": "output_text", "text": ASK}],
        [{"reasoningContent": {"reasoningText": {"text": HIDDEN}}}, {"text": ASK}],
        [{"type": "text", "text": {"value": ASK, "annotations": []}}],
        [{"type": "image", "value": "a photo.png"}, {"type": "text", "content": ASK}],
        [{"type": "tool_result", "content": HIDDEN}, ASK],
        {"content_type": "text", "parts": [ASK]},
        f"<think>\n{HIDDEN}\n</think>\n\n{ASK}",
        [ASK, {"text": "when", "start": 5}],
        [ASK, [[1, 2]]],
    ],
)
def test_only_what_the_user_saw_is_the_systems_text(content):
    messages = [
        {"role": "user", "content": ONE, "state": FIRST},
        {"role": "assistant", "channel": "analysis", "content": HIDDEN},
        {"role": "assistant", "action": "query"},
        {"role": "database", "rows": [{"name": "an inn"}]},
        {"role": "assistant", "content": content},
        {"role": "user", "content": TWO, "state": SECOND},
    ]
    assert read_split([{"id": "d", "messages": messages}], "test").dialogues == RIGHT


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        ({"role": "user", "content": [{"type": "text", "words": "yes"}]}, "its text under 'words'"),
        ({"role": "user", "content": [{"type": "said", "value": "the east"}]}, "unknown type 'said'"),
        ({"role": "user", "words": "Yes, the east."}, '"content" is missing'),
        ({"role": "assistant", "words": "Which area?"}, '"content" is missing'),
    ],
)
def test_a_text_under_an_unknown_key_is_refused(message, problem):
    with pytest.raises(UserError, match=f"message 1: .*{problem}"):
        read_split([{"id": "d", "messages": [{"role": "user", "content": ONE, "state": {}}, message]}], "test")


@pytest.mark.parametrize(
    "turn",
    [
        lambda system, user: {"user": "u17", "text": user, "system": system},
        lambda system, user: {"user": [user, {"inn-day": [[0, 1]]}], "system": [system, {}]},
    ],
)
def test_a_turns_text_is_found_beside_a_users_name_and_before_its_spans(turn):
    turns = [turn(system, user) | {"state": state} for system, user, _, state in TURNS]
    assert read_split([{"id": "d", "turns": turns}], "test").dialogues == RIGHT


@pytest.mark.parametrize(
    ("state", "flat"),
    [
        ({"inn": {"stars": {"relation": "at_least", "value": [4]}}}, {"inn-stars": "at least 4"}),
        ({"food": {"relation": "not", "value": ["thai", "greek"]}}, {"food": "not thai|not greek"}),
        ({"food": {"relation": "等于", "value": ["川菜"]}}, {"food": "川菜"}),
        ([{"slot": "price", "operator": "<", "value": "20"}], {"price": "< 20"}),
        ({"area": {"value": "east", "confidence": "0.9"}}, {"area": "east"}),
        ({"transfer": {"value": "20", "to": "Ann"}}, {"transfer-value": "20", "transfer-to": "Ann"}),
        ("topping=leek, topping=corn", {"topping": "leek|corn"}),
        ("time=9:00|10:00|town=ely, stoke-on-trent", {"time": "9:00|10:00", "town": "ely, stoke-on-trent"}),
        ("film=Tom & Jerry: The Movie", {"film": "Tom & Jerry: The Movie"}),
        ("link=https://a.example/?b=1&c=2", {"link": "https://a.example/?b=1&c=2"}),
    ],
)
def test_no_part_of_a_value_is_lost_or_taken_for_a_slot(state, flat):
    assert flat_state(state) == flat


def test_the_users_text_is_not_given_up_for_a_history_that_holds_it():
    said = "i need a room in the north"
    turn = {"user": said, "text": f"system: hello user: {said}", "state": {}}
    assert read_split([{"id": "d", "turns": [turn]}], "test").dialogues[0].turns[0].user == said


def test_a_relation_is_kept_in_our_own_format_too():
    turn = {"user": "no waffles", "state": {"food": {"relation": "not", "value": ["waffles"]}}}
    assert read_split([{"id": "d", "turns": [turn]}], "test").dialogues[0].states == [{"food": "not waffles"}]
