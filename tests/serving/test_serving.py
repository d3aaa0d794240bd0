"""`Tracker` under load, and the server, in a process of its own on loopback."""

import asyncio
import http.client
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from browser import HOSTILE, browsing
from playwright.sync_api import expect
from support import command, states_of

from assist_jax import Tracker, UserError
from assist_jax.corpus.readers import read_file
from assist_jax.serving.lanes import Batcher


@pytest.fixture(scope="module")
def tracker(finished):
    return Tracker.load(finished.folder / "primary")


@pytest.fixture(scope="module")
def predicted(finished):
    return read_file(finished.folder / "predictions" / "primary_test.jsonl")


def test_threads_and_batches_give_the_predicted_states_and_compile_nothing(tracker, predicted):
    def follow(dialogue):
        live = tracker.start()
        return [live.update(turn.system, turn.user) for turn in dialogue.turns]

    compiled = tracker._predictor._step._cache_size()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(follow, predicted)) == states_of(predicted)
    many = predicted * 10
    firsts = tracker.update([tracker.start() for _ in many], [(d.turns[0].system, d.turns[0].user) for d in many])
    assert firsts == [dialogue.states[0] for dialogue in many]
    assert tracker._predictor._step._cache_size() == compiled


def test_runners_up_share_what_the_best_value_leaves(tracker, predicted):
    live = tracker.start()
    state = live.update(user=predicted[0].turns[0].user)
    assert state and state.keys() <= live.runners_up.keys()
    for slot, value in state.items():
        values, probabilities = zip(*live.runners_up[slot], strict=True)
        assert value not in values and set(values) <= {None, *tracker.slots[slot]}
        assert [live.confidence[slot], *probabilities] == sorted([live.confidence[slot], *probabilities], reverse=True)
        assert live.confidence[slot] + sum(probabilities) <= 1 + 1e-5


def test_a_saved_dialogue_goes_on_as_it_would_have(tracker, predicted):
    live, turns = tracker.start(), max(predicted, key=lambda d: len(d.turns)).turns
    for turn in turns:
        restored = tracker.restore(live.to_json())
        assert (restored.state, restored.confidence, restored.runners_up) == (
            live.state,
            live.confidence,
            live.runners_up,
        )
        assert restored.update(turn.system, turn.user) == live.update(turn.system, turn.user) == turn.state


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("{", "not a saved dialogue"),
        ('{"turns": [3]}', "turn 0"),
        ('{"format_version": 2, "turns": []}', "upgrade"),
        ('{"format_version": 1, "turns": [{"state": {"colour": "red"}}]}', "no slot colour"),
    ],
)
def test_what_is_no_saved_dialogue_is_refused(tracker, saved, message):
    with pytest.raises(UserError, match=message):
        tracker.restore(saved)


def test_a_bad_batch_changes_no_dialogue(tracker):
    first, second = tracker.start(), tracker.start()
    for dialogues, turns in (([first, second], [("", "a hotel"), ("", None)]), ([first, first], [("", "a")] * 2)):
        with pytest.raises(UserError):
            tracker.update(dialogues, turns)
    assert json.loads(first.to_json())["turns"] == []


def test_requests_that_arrive_together_are_one_batch_and_fail_alone():
    batches = []
    batcher = Batcher(lambda items: batches.append(list(items)) or [12 // item for item in items], most=3)

    async def ask(*items):
        return await asyncio.gather(*map(batcher, items), return_exceptions=True)

    assert asyncio.run(ask(1, 2, 3, 4)) == [12, 6, 4, 3]
    assert batches == [[1, 2, 3], [4]]
    good, bad = asyncio.run(ask(6, 0))
    assert good == 2 and isinstance(bad, ZeroDivisionError)


@pytest.fixture(scope="module")
def port(finished):
    flags = [f"--model={finished.folder / 'primary'}", "--port=0"]
    with command("serve", *flags, wait=False, output=subprocess.PIPE, HF_HUB_OFFLINE="1") as server:
        try:
            line = next(line for line in server.stderr if line.startswith("serving"))
            assert "http://127.0.0.1:" in line
            yield int(line.rpartition(":")[2])
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()


def ask(port, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request(
        "GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body, headers
    )
    response = connection.getresponse()
    return response.status, json.load(response)


def texts(dialogue):
    return [{"system": turn.system, "user": turn.user} for turn in dialogue.turns]


def test_clients_at_once_get_the_predicted_states(port, tracker, predicted):
    assert ask(port, "/health")[0] == 200
    assert ask(port, "/schema")[1]["slots"] == {slot: list(values) for slot, values in tracker.slots.items()}
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda d: ask(port, "/track", {"id": d.id, "turns": texts(d)}), predicted * 2))
    for (status, answer), dialogue in zip(answers, predicted * 2, strict=True):
        assert (status, answer["state"]) == (200, dialogue.states[-1])
    assert answers[0][1]["confidence"] == pytest.approx(tracker.track(predicted[:1])[0].turns[-1].confidence, abs=1e-4)


def test_an_earlier_state_is_taken_as_it_is_and_the_last_ignored(port, tracker):
    given = {"hotel-area": "west", "train-day": "friday"}
    turns = [{"user": "hello", "state": given}, {"user": "thanks", "state": {"colour": "red"}}]
    saved = tracker.restore(json.dumps({"format_version": 1, "turns": turns[:1]}))
    answer = ask(port, "/track", b"\xef\xbb\xbf" + json.dumps({"turns": turns}).encode())[1]
    assert answer["state"] == saved.update(user="thanks")
    assert answer["state"] != ask(port, "/track", {"turns": [{"user": "hello"}, {"user": "thanks"}]})[1]["state"]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "not valid JSON"),
        (b"\xff\xfe", 400, "not UTF-8"),
        (b"[" * 100_000, 400, "nested too deeply"),
        (b"[]", 422, '"turns"'),
        ({"turns": []}, 422, "is empty"),
        ({"turns": [{"user": ["hi"]}]}, 422, 'turn 0: "user"'),
        ({"turns": [{"user": "\ud83d"}]}, 422, "surrogate"),
        ({"turns": [{"state": {"\ud83d": {}}}]}, 422, "surrogate"),
        ({"turns": [{"state": {"colour": "red"}}, {"user": "hi"}]}, 422, "no slot colour"),
        ({"turns": [{"user": "hi"}] * 201}, 413, "201 turns"),
        ({"turns": [{"user": "a" * 10_001}]}, 413, "10000 characters"),
        (iter([b" " * 2**20, b"  "]), 413, "bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_4xx_that_names_the_cause(port, body, status, words):
    answer = ask(port, "/track", body)
    assert answer[0] == status and words in answer[1]["detail"]


def test_a_huge_body_is_refused_before_it_is_sent(port):
    assert ask(port, "/track", b"", **{"Content-Length": str(10**12)})[0] == 413


def test_the_front_page_fills_the_state_and_the_api_page_works_offline(port, predicted):
    first = predicted[0].turns[0]
    with browsing(f"http://127.0.0.1:{port}/") as page:
        page.locator("#user").press_sequentially(first.user + "\n")
        expect(page.locator("#state td:nth-child(2)")).to_have_text(list(first.state.values()))
        page.fill("#user", HOSTILE)
        page.click("#send")
        expect(page.locator("#turns li")).to_have_text([first.user, HOSTILE])
        page.click("#reset")
        expect(page.locator("#state tr")).to_have_count(0)
        page.click("text=API")
        expect(page.locator(".opblock-summary-path")).to_have_text(["/health", "/schema", "/track"], timeout=60_000)
