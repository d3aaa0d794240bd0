"""What `/track` takes and refuses, and the live page in a real browser. A stored copying model answers."""

import json
import re
import socket
import threading
from unittest import mock

import pytest
import uvicorn
from browser import browsing, chromium
from fastapi.testclient import TestClient
from playwright.sync_api import expect
from support import ROOT

from assist_jax import Tracker
from assist_jax.serving.app import build_app

HOTEL, TRAIN = "i need a cheap hotel in the north", "and a train to ashby on friday"
HI, SAID = {"user": "hi"}, {"role": "user", "content": "hi"}


@pytest.fixture(scope="module")
def tracker():
    return Tracker.load(ROOT / "tests" / "stored" / "v2" / "models" / "copying")


@pytest.fixture(scope="module")
def client(tracker):
    with TestClient(build_app(tracker)) as client:
        yield client


def answer(client, **body):
    response = client.post("/track", json=body)
    assert response.status_code == 200, response.text
    return response.json()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"turns": [HI], "session_id": "s1"}, '"session_id" would be ignored'),
        ({"messages": [SAID], "session_id": "s1"}, '"session_id" would be ignored'),
        ({"turns": [HI], "state": {"hotel-area": "east"}}, '"state" would be ignored'),
        ({"turns": [HI], "catalog": {}}, '"catalog" would be ignored'),
        ({"turns": [HI], "messages": [SAID]}, '"messages" would be ignored'),
        ({"turns": [HI], "services": "hotel"}, '"services" is not a list'),
        ({"turns": [HI | {"services": [["hotel"]]}]}, 'turn 0: "services" is not a list'),
        ({"turns": [HI, HI | {"slots": {"hotel-area": "east"}}]}, 'turn 1: "slots" would be ignored'),
        ({"turns": [HI | {"catalogue": {"hotel-name": ["inn"]}}]}, 'turn 0: "catalogue" would be ignored'),
        ({"turns": [HI | {"value_confidence": {"hotel-area": 1}}, HI]}, 'turn 0: "value_confidence" would be ignored'),
        ({"turns": [HI | {"state": {}, "value_confidence": {"area": 1}}, HI]}, "no slot area"),
        ({"messages": [SAID, SAID | {"stat": {"hotel-area": "east"}}]}, 'message 1: "stat" would be ignored'),
        ({"messages": [SAID | {"text": "hello"}]}, 'message 0: "text" would be ignored'),
        ({"messages": [SAID | {"value_confidence": {"hotel-area": 1}}]}, 'message 0: "value_confidence" would be'),
        (
            {"messages": [SAID | {"state": {}}, {"role": "bot", "content": "", "state": {"train-day": "x"}}, SAID]},
            "message 1: its state would be ignored",
        ),
        ({"messages": [{"role": "assistant", "content": "hi"}]}, "no message is the user's"),
        ({"messages": [SAID, {"role": "clerk", "content": "hi"}]}, "message 1: the role 'clerk' is not known"),
        ({"messages": [SAID, 3]}, "message 1"),
        ({"messages": []}, '"messages" is empty'),
        ({"messages": "hi"}, '"messages" is missing or not a list'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_ignored_is_refused_by_name(client, body, words):
    refused = client.post("/track", json=body)
    assert refused.status_code == 422
    assert words in refused.json()["detail"] and "--" not in refused.json()["detail"]


def test_services_are_refused_by_a_tracker_that_would_ignore_them():
    with TestClient(build_app(mock.Mock(takes_catalogue=False))) as client:
        refused = client.post("/track", json={"turns": [HI], "services": ["hotel"]})
    assert refused.status_code == 422 and '"services"' in refused.json()["detail"]


@pytest.mark.parametrize("count", [201, 1001])
def test_too_many_messages_are_refused(client, count):
    refused = client.post("/track", json={"messages": [SAID] * count})
    assert refused.status_code == 413 and str(count) in refused.json()["detail"]


@pytest.mark.parametrize("case", ["chat_function_calls", "chat_tool_results", "chat_two_prompts"])
def test_chat_messages_are_read_as_in_a_file(client, case):
    def unlabelled(suffix):
        lines = (ROOT / "tests" / "cases" / f"{case}{suffix}").read_text().splitlines()
        return [json.loads(line, object_hook=lambda item: {k: item[k] for k in item if k != "state"}) for line in lines]

    for log, dialogue in zip(unlabelled(".jsonl"), unlabelled(".expected.jsonl"), strict=True):
        assert answer(client, **log) == answer(client, **dialogue)


@pytest.mark.parametrize("carrier", [1, 2], ids=["on the user's message", "on the reply"])
@pytest.mark.parametrize("speaker", ["role", "type"])
def test_a_whole_answer_can_be_sent_back_with_its_turn_or_its_message(client, carrier, speaker):
    first = answer(client, turns=[{"user": HOTEL}])
    first["value_confidence"] = dict.fromkeys(first["state"], 0.01)
    expected = answer(client, id="d1", turns=[{"user": HOTEL} | first, {"system": "booked", "user": TRAIN}])
    assert min(expected["value_confidence"].values()) <= 0.01, "a value must be kept, and its doubt with it"
    said = [("developer", "be brief"), ("user", HOTEL), ("assistant", "booked"), ("user", TRAIN)]
    messages = [{"role" if number == 0 else speaker: who, "content": text} for number, (who, text) in enumerate(said)]
    messages[carrier] |= first | {"name": "n", "audio": None}
    assert answer(client, messages=messages) == expected


@pytest.fixture(scope="module")
def served(tracker):
    server = uvicorn.Server(uvicorn.Config(build_app(tracker), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener, chromium() as browser:
        (serving := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/", browser
        finally:
            server.should_exit = True
            serving.join()


@pytest.fixture
def page(served):
    with browsing(*served) as page:
        expect(page.locator("#catalogue")).to_be_visible()
        yield page


def say(page, text):
    """Types a turn, waits for its answer, and returns the body of its request."""
    page.fill("#user", text)
    with page.expect_request("**/track") as request:
        page.press("#user", "Enter")
    expect(page.locator(".waiting")).to_have_count(0)
    return request.value.post_data_json


def test_a_value_and_its_runners_up_are_on_one_scale(page, tracker):
    live, too_much = tracker.start(), []
    for text in (HOTEL, TRAIN):
        say(page, text)
        live.update(user=text)
        rows = [row.split("\t") for row in page.locator("#state tr").all_inner_texts()]
        assert {slot: value for slot, value, *_ in rows} == live.state
        for slot, _, *chances in rows:
            shown = [int(number) for number in re.findall(r"(\d+)%", " ".join(chances))]
            right, others = live.value_confidence[slot], live.calibrated_runners_up.get(slot, [])
            assert shown == pytest.approx([100 * right, *(100 * p for _, p in others if p >= 0.01)], abs=1)
            assert sum(shown) <= 100
            too_much.append(right + sum(p for _, p in live.runners_up.get(slot, [])) > 1.02)
    assert any(too_much), "the two scales must differ for this model"


def test_what_is_typed_while_an_answer_is_pending_is_kept(page, tracker):
    held = []
    page.route("**/track", lambda route: held.append(route), times=1)
    page.locator("#user").press_sequentially(f"{HOTEL}\n{TRAIN}\nfor two")
    page.fill("#system", "how many ?")
    expect(page.locator(".waiting")).to_have_text([HOTEL, TRAIN])
    held[0].continue_()
    expect(page.locator("#turns li:not(.waiting)")).to_have_text([HOTEL, TRAIN])
    assert (page.input_value("#system"), page.input_value("#user")) == ("how many ?", "for two")
    live = tracker.start()
    live.update(user=HOTEL)
    expect(page.locator("#state td:nth-child(2)")).to_have_text(list(live.update(user=TRAIN).values()))


def test_a_turn_that_fails_can_be_tried_again_or_taken_back(page):
    page.route("**/track", lambda route: route.fulfill(json={"detail": "busy"}), times=2)
    page.locator("#user").press_sequentially(f"{HOTEL}\n")
    expect(page.locator("#problem")).to_contain_text("Turn 1 is not tracked: busy")
    page.click("#undo")
    expect(page.locator("#user")).to_have_value(HOTEL)
    page.click("#send")
    page.click("#retry")
    expect(page.locator("#turns li:not(.waiting)")).to_have_text([HOTEL])
    expect(page.locator("#problem")).to_be_empty()


def test_an_answer_that_comes_after_starting_again_is_dropped(page):
    held = []
    page.route("**/track", lambda route: held.append(route), times=1)
    page.locator("#user").press_sequentially(f"{HOTEL}\n")
    page.click("#reset")
    page.locator("#user").press_sequentially(f"{TRAIN}\n")
    with page.expect_request(lambda request: TRAIN in request.post_data) as request:
        held[0].continue_()
    assert request.value.post_data_json["turns"] == [{"system": "", "user": TRAIN}]
    expect(page.locator("#turns li:not(.waiting)")).to_have_text([TRAIN])


def test_the_catalogue_that_is_sent_is_the_one_in_sight(page):
    page.fill("#values", "Zephyr Lodge\n\nOld Forge")
    page.locator("#user").press_sequentially("hi\n")
    expect(page.locator("#problem")).to_contain_text("have no slot")
    expect(page.locator("#user")).to_have_value("hi")
    page.select_option("#slot", "restaurant-name")
    page.select_option("#slot", "hotel-name")
    assert say(page, HOTEL)["catalogue"] == {"hotel-name": ["Zephyr Lodge", "Old Forge"]}
    page.click("#another")
    page.locator(".list select").last.select_option("train-destination")
    page.locator(".list textarea").last.press_sequentially("Quay")
    assert say(page, TRAIN)["catalogue"] == {"hotel-name": ["Zephyr Lodge", "Old Forge"], "train-destination": ["Quay"]}
    page.fill("#values", "")
    assert say(page, "thanks")["catalogue"] == {"train-destination": ["Quay"]}


@pytest.mark.parametrize(("width", "height"), [(1280, 600), (390, 700)])
def test_the_state_and_the_boxes_stay_in_sight_in_a_long_dialogue(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    for text in [f"{HOTEL} {'please ' * 60}"] * 5 + [TRAIN]:
        say(page, text)
    assert page.evaluate("scrollY") > 300
    is_uncovered = """element => {
        const { x, y, width, height } = element.getBoundingClientRect();
        return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }"""
    for selector in ("#state .changed", "#system", "#user", "#send"):
        assert page.locator(selector).first.evaluate(is_uncovered), selector
