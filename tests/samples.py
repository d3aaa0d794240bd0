"""One small corpus, written out in each layout that a user may hold."""

import csv
import io
import json

from assist_jax.corpus.files import sources
from assist_jax.corpus.readers import read_source, required_format
from assist_jax.dialogue import Dialogue, Turn

# Nothing here is MultiWOZ's, and all of it must be kept as written.
OWN = [
    Dialogue(
        "d1",
        (
            Turn("", "I can't find the Co-op café", {"Shop-Name": "Co-op Café"}),
            Turn('When, "roughly"?', "10:30, for 12.50", {"Shop-Name": "Co-op Café", "Shop-zeit": "10:30"}),
            Turn("Price?", "12.50", {"Shop-zeit": "10:30", "Shop-価格": "12.50"}),
        ),
    ),
    Dialogue("d2", (Turn("", "我想去北京的 art guesthouse", {"Shop-Name": "北京 guesthouse", "Shop-open": "true"}),)),
]
SLOTS = ["Shop-Name", "Shop-zeit", "Shop-価格", "Shop-open"]


def source(content, name="file", **fields):
    content = content.encode() if isinstance(content, str) else content
    return sources.Source(name, len(content), lambda: io.BytesIO(content), **fields)


def parse(content, **fields):
    return read_source(source(content, **fields))


def layout_of(content):
    return required_format(source(content)).name


def ours(d):
    return {"id": d.id, "turns": [{"system": t.system, "user": t.user, "state": t.state} for t in d.turns]}


def spoken(d, system, user):
    return [message for t in d.turns for message in [*([system(t)] if t.system else []), user(t)]]


def chat(d):
    messages = spoken(
        d,
        lambda t: {"role": "assistant", "content": t.system},
        lambda t: {"role": "user", "content": t.user, "state": t.state},
    )
    return {"id": d.id, "messages": [{"role": "system", "content": "Be brief."}, *messages]}


def short(state):
    return {slot.removeprefix("Shop-"): value for slot, value in state.items()}


def sgd(d):
    def user(t):
        frame = {"service": "Shop", "state": {"slot_values": {slot: [v] for slot, v in short(t.state).items()}}}
        return {"speaker": "USER", "utterance": t.user, "frames": [frame]}

    return {
        "dialogue_id": d.id,
        "turns": spoken(d, lambda t: {"speaker": "SYSTEM", "utterance": t.system, "frames": []}, user),
    }


def convlab(d):
    turns = spoken(
        d,
        lambda t: {"speaker": "system", "utterance": t.system},
        lambda t: {"speaker": "user", "utterance": t.user, "state": {"Shop": {"Name": ""} | short(t.state)}},
    )
    return {"dialogue_id": d.id, "data_split": "train", "turns": turns}


def raw(d):
    replies = [*(t.system for t in d.turns[1:]), "bye"]
    log = [
        entry
        for t, reply in zip(d.turns, replies, strict=True)
        for entry in ({"text": t.user, "metadata": {}}, {"text": reply, "metadata": {"Shop": {"semi": short(t.state)}}})
    ]
    return {"goal": {}, "log": log}


def trade(d, changes_only=False):
    def turn(t, before):
        changes = [[slot, t.state.get(slot, "none")] for slot in SLOTS if t.state.get(slot) != before.get(slot)]
        beliefs = [] if changes_only else [{"slots": [list(pair)]} for pair in t.state.items()]
        return {"system_transcript": t.system, "transcript": t.user, "belief_state": beliefs, "turn_label": changes}

    return {"dialogue_idx": d.id, "dialogue": list(map(turn, d.turns, [{}, *d.states]))}


def table(dialogues=OWN, titles=("Conversation", "Turn", "Agent", "Customer"), delimiter=",", slots=SLOTS):
    out = io.StringIO()
    rows = [[d.id, i + 1, t.system, t.user, *map(t.state.get, slots)] for d in dialogues for i, t in enumerate(d.turns)]
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows([[*titles, *slots], *rows])
    return out.getvalue()


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def pretty(content):
    return json.dumps(content, indent=1, ensure_ascii=False)


LAYOUTS = {
    "JSON Lines": lines(map(ours, OWN)),
    "JSON": pretty(list(map(ours, OWN))),
    "chat log": lines(map(chat, OWN)),
    "spreadsheet": table(),
    "SGD": pretty(list(map(sgd, OWN))),
    "ConvLab-3": pretty(list(map(convlab, OWN))),
    "raw MultiWOZ": pretty({d.id: raw(d) for d in OWN}),
    "TRADE": pretty(list(map(trade, OWN))),
    "ASSIST v2": pretty([trade(d, changes_only=True) for d in OWN]),
}
