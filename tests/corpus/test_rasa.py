"""Rasa's events give the slots that Rasa itself would hold, from whichever store they were exported."""

import json

import pandas as pd
import pytest
from samples import source

from assist_jax import UserError
from assist_jax.corpus.intake import read_split


def events(script):
    """Makes events of words: `a=1` sets a slot, `do:NAME` runs an action, and `loop:NAME` starts a form."""
    for word in script.replace("user", "do:action_listen user").split():
        kind, colon, name = word.partition(":")
        if "=" in word:
            yield {"event": "slot", "name": word.split("=")[0], "value": word.split("=")[1] or None}
        elif colon:
            kinds = {"do": "action", "loop": "active_loop", "reject": "action_execution_rejected"}
            yield {"event": kinds[kind], "name": name or None}
        else:
            yield {"event": word, "text": word}


def states(data):
    [dialogue] = read_split(data, "test").dialogues
    return " | ".join(" ".join(map("=".join, sorted(state.items()))) for state in dialogue.states)


@pytest.mark.parametrize(
    ("script", "right"),
    [
        ("user a=1 bot user b=2 do:fallback bot rewind user c=3", "a=1 | a=1 | a=1 c=3"),
        ("user a=1 user b=2 user c=3 user rewind rewind rewind", "a=1 | a=1 b=2 | a=1 b=2 c=3 | a=1"),
        ("user a=1 user a=2 user rewind rewind", "a=1 | a=2 | a=1"),
        ("user a=1 do:x b=2 do:y c=3 undo undo", "a=1"),
        ("user a=1 user do:x reset_slots undo", "a=1 | a=1"),
        ("user a=1 user restart user rewind rewind", "a=1 |  | "),
        ("user a=1 bot session_started a=1 user b=2 rewind", "a=1 | a=1"),
        ("user a=1 user do:f loop:f user b=2 do:f user c=3 rewind rewind", "a=1 | a=1 | a=1 b=2 | a=1"),
        ("user a=1 do:f loop:f user b=2 do:f user c=3 do:f user rewind rewind", "a=1 | a=1 b=2 | a=1 b=2 c=3 | "),
        ("user a=1 do:f loop:f user b=2 reject:f do:f user rewind rewind", "a=1 | a=1 b=2 | a=1"),
    ],
)
def test_what_is_taken_back_is_gone(script, right):
    assert states([{"sender_id": "d", "events": list(events(script))}]) == right


@pytest.mark.parametrize(
    ("script", "right"),
    [
        ("user a=1 bot user b=2 bot reset_slots user", "a=1 | a=1 b=2 | "),
        ("user a=1 bot user b=2 reset_slots bot user", "a=1 | a=1 b=2 | "),
        ("user a=1 bot user b=2 bot restart do:start session_started user", "a=1 | a=1 b=2 | "),
        ("user a=1 bot user b=2 bot a= b= user", "a=1 | a=1 b=2 | "),
        ("user a=1 bot user bot reset_slots user", "a=1 | a=1 | "),
        ("user a=1 bot user reset_slots bot", "a=1 | "),
        ("user a=1 bot user bot restart", "a=1 | "),
        ("user a=1 b=2 bot user bot b=", "a=1 b=2 | a=1"),
        ("user a=1 bot user b=99 bot b= requested_slot=b bot", "a=1 | a=1"),
        ("user a=1 bot user b=2 bot reset_slots b=2", "a=1 | b=2"),
    ],
)
def test_the_turn_that_gave_a_value_keeps_it_unless_it_was_rejected(script, right):
    assert states([{"sender_id": "d", "events": list(events(script))}]) == right


def test_the_table_of_events_is_read_in_any_form_and_order(tmp_path):
    logged = list(events("user a=1 bot user b=2 bot user b= bot"))
    rows = [{"id": n, "sender_id": "d", "type_name": e["event"], "data": json.dumps(e)} for n, e in enumerate(logged)]
    table = pd.DataFrame(rows[::-1])
    table.to_excel(tmp_path / "events.xlsx", index=False)
    table.to_parquet(tmp_path / "events.parquet")
    flat = pd.DataFrame({"sender_id": "d", **event} for event in logged)
    files = (source(frame.to_csv(sep=";", index=False)) for frame in (table, flat))
    for data in (table, flat, tmp_path / "events.xlsx", tmp_path / "events.parquet", *files):
        assert states(data) == "a=1 | a=1 b=2 | a=1"
    with pytest.raises(UserError, match='line 4: "data" is not valid JSON'):
        states(source(pd.DataFrame([*rows[:2], rows[2] | {"data": '{"event": "sl'}]).to_csv(index=False)))


def test_a_slot_called_data_or_event_makes_no_table_of_events():
    assert states(source("id,user,data,event\nd,hi,3 maggio,gig\n")) == "data=3 maggio event=gig"
