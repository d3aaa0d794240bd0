"""The server under long, surplus, departed and stalled requests. Its tracker is a fake."""

import asyncio
import contextlib
import http.client
import json
import signal
import subprocess
import sys
import threading

import pytest
from support import ROOT

from assist_jax.console import pause
from assist_jax.serving import lanes
from assist_jax.serving import lanes as batcher
from assist_jax.serving.app import build_app
from assist_jax.trackers.interface import Reading

LONG = 200


class Fake:
    """It takes a step for each turn, and a step of the dialogue whose text is `held` waits for `release`."""

    def __init__(self):
        self.steps, self.release = [], threading.Event()

    def check(self, turns, catalogue):
        pass

    def last_readings(self, dialogues, catalogues):
        for turn in (turn for turns in dialogues for turn in turns):
            pause()
            self.steps.append(turn.user)
            assert turn.user != "held" or self.release.wait(10)
        return [Reading({}, {}, {}) for _ in dialogues]

    async def reaches(self, text):
        async with asyncio.timeout(10):
            while text not in self.steps:
                await asyncio.sleep(0.001)


class Client:
    def __init__(self, app, *texts):
        self.inbox, self.sent = asyncio.Queue(), []
        body = json.dumps({"turns": [{"user": text} for text in texts]}).encode()
        self.inbox.put_nowait({"type": "http.request", "body": body})
        scope = {"type": "http", "method": "POST", "path": "/track", "headers": [], "query_string": b""}
        self.task = asyncio.create_task(app(scope, self.inbox.get, self._note))

    async def _note(self, message):
        self.sent.append(message)

    async def status(self):
        await asyncio.wait_for(self.task, 5)
        return self.sent[0]["status"]

    async def leave(self):
        self.inbox.put_nowait({"type": "http.disconnect"})
        await self.status()


def test_a_short_request_passes_a_long_one_that_is_under_way():
    async def scene(fake):
        app = build_app(fake)
        long = Client(app, *["held"] * LONG)
        await fake.reaches("held")
        assert await Client(app, "short").status() == 200
        fake.release.set()
        assert await long.status() == 200

    asyncio.run(scene(Fake()))


def test_a_long_request_slows_down_but_is_not_starved_while_a_short_one_runs(monkeypatch):
    monkeypatch.setattr(batcher, "_LONGEST_PAUSE", 0.05)

    async def scene(fake):
        app = build_app(fake)
        short = Client(app, "held")
        await fake.reaches("held")
        long = Client(app, *map(str, range(LONG)))
        await fake.reaches("2")
        assert len(fake.steps) < LONG / 2
        fake.release.set()
        assert (await short.status(), await long.status()) == (200, 200)

    asyncio.run(scene(Fake()))


def test_a_full_lane_answers_503_and_departed_clients_cost_nothing_more(monkeypatch):
    monkeypatch.setattr(lanes, "LANES", (*lanes.LANES[:-1], lanes.LANES[-1]._replace(waiting=1)))

    async def scene(fake):
        app = build_app(fake)
        running = Client(app, *["held"] * LONG)
        await fake.reaches("held")
        waiting, surplus = Client(app, *["waiting"] * LONG), Client(app, *["surplus"] * LONG)
        assert await surplus.status() == 503
        assert dict(surplus.sent[0]["headers"])[b"retry-after"] == b"10"
        assert await Client(app, "short").status() == 200
        await waiting.leave()
        await running.leave()
        later = Client(app, *["later"] * LONG)
        fake.release.set()
        assert await later.status() == 200
        assert fake.steps == ["held", "short", *["later"] * LONG]

    asyncio.run(scene(Fake()))


@pytest.mark.parametrize("sure", [{"hotel-area": 1.5}, {"hotel-area": None}, {"hotel-area": "high"}, 3])
def test_a_value_confidence_that_is_no_probability_is_refused(sure):
    async def scene():
        client = Client(build_app(Fake()))
        client.inbox.get_nowait()
        turns = [{"state": {"hotel-area": "east"}, "value_confidence": sure}, {"user": "hi"}]
        client.inbox.put_nowait({"type": "http.request", "body": json.dumps({"turns": turns}).encode()})
        assert await client.status() == 422
        assert b"value_confidence" in client.sent[1]["body"]

    asyncio.run(scene())


def test_a_stalled_client_does_not_keep_the_server_from_ending():
    program = """
from assist_jax.serving import api as serving
from assist_jax.serving.app import build_app
from assist_jax.console import show_messages
from unittest.mock import Mock
show_messages()
serving.create_app, serving._GRACE_SECONDS = lambda *_: build_app(Mock()), 0.2
serving.serve_model("unread", port=0)
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(int(line.rpartition(":")[2]) for line in server.stderr if line.startswith("serving"))
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as stalled:
                stalled.request("POST", "/track", b"", {"Content-Length": "100", "Expect": "100-continue"})
                assert b"100 Continue" in stalled.sock.recv(100)
                server.terminate()
                assert server.wait(30) == -signal.SIGTERM
        finally:
            server.kill()
        assert "Traceback" not in server.stderr.read()
