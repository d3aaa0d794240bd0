"""The names and times that are invented to train a copying tracker."""

from dataclasses import replace

from assist_jax.corpus.dialogue import Dialogue, Turn
from assist_jax.corpus.schema import Schema
from assist_jax.earlier.copying.invented import Inventor, with_names


def test_names_and_times_change_in_text_and_label_but_small_numbers_and_closed_slots_stay():
    state = {"name": "golden wok", "time": "17:15", "people": "4", "opens": "09:30"}
    schema = Schema({slot: (value,) for slot, value in state.items()})
    schema = replace(schema, open_slots=("name", "time", "people"))
    dialogue = Dialogue("d", (Turn("it opens at 09:30 .", "golden wok for 4 at 17:15", state),))
    (turn,) = with_names(dialogue, Inventor(schema, 0).choose(dialogue, 1.0)).turns
    assert {slot for slot in state if turn.state[slot] != state[slot]} == {"name", "time"}
    assert turn.state["time"][:-1] == "17:1"
    assert (turn.system, turn.user) == ("it opens at 09:30 .", "{name} for 4 at {time}".format(**turn.state))
