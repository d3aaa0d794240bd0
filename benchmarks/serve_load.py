"""Measures `serve` on loopback: its start, its speed, and what it does under long, surplus and stalled requests.

    python benchmarks/serve_load.py runs/multiwoz24/primary runs/multiwoz24/data/test.jsonl

The corpus must have labels. Each client sends its dialogues a turn at a time, with the answers that it has been given.
"""

import http.client
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from assist_jax.corpus import jsonl
from assist_jax.corpus.readers import read_file
from assist_jax.dialogue import Dialogue, Turn
from assist_jax.models.confidence import Calibration
from assist_jax.runs.validation import calibration_errors

COMMAND = [sys.executable, "-m", "assist_jax"]
LOAD = """import sys, time, jax
imported = time.process_time()
import assist_jax
assist_jax.Tracker.load(sys.argv[1]).start().update(user="a cheap hotel")
print(f"{time.process_time():.1f} CPU-seconds, of which importing JAX takes {imported:.1f}")"""
PREDICTED, ALONE, TOGETHER, CLIENTS = 300, 30, 120, 32
SHORT_SECONDS, LONG_CLIENTS, SURPLUS = 3, 4, 60


def send(port: int, turns: list[Any]) -> http.client.HTTPConnection:
    """Sends a request on a new connection, without waiting for its answer."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("POST", "/track", json.dumps({"turns": turns}).encode())
    return connection


def ask(connection: http.client.HTTPConnection, turns: list[Any]) -> tuple[float, Any]:
    """Returns the seconds that a request took, and its answer."""
    body, began = json.dumps({"turns": turns}).encode(), time.perf_counter()
    connection.request("POST", "/track", body)
    response = connection.getresponse()
    answer = json.load(response)
    if response.status != 200:
        raise RuntimeError(f"a request got status {response.status}: {answer}")
    return time.perf_counter() - began, answer


def converse(port: int, dialogue: Any) -> list[tuple[float, bool]]:
    """For each turn, the seconds that it took, and whether its state and value confidence are the dialogue's."""
    connection, turns, results = http.client.HTTPConnection("127.0.0.1", port), [], []
    for turn in dialogue["turns"]:
        turns.append({"system": turn["system"], "user": turn["user"]})
        seconds, answer = ask(connection, turns)
        turns[-1] |= {key: answer[key] for key in ("state", "value_confidence")}
        same = answer["state"] == turn["state"] and all(
            abs(answer["value_confidence"][slot] - p) < 1e-3 for slot, p in turn["value_confidence"].items()
        )
        results.append((seconds, same))
    connection.close()
    return results


def throughput(port: int, clients: int, dialogues: list[Any]) -> None:
    """Prints the times of ordinary conversations."""
    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        turns = [turn for own in pool.map(lambda d: converse(port, d), dialogues) for turn in own]
    rate, (median, p99) = (
        len(turns) / (time.perf_counter() - began),
        1e3 * np.percentile([t for t, _ in turns], [50, 99]),
    )
    print(
        f"{clients} client(s): median {median:.1f} ms, 99th percentile {p99:.1f} ms, {rate:.0f} turns/s; "
        f"{sum(same for _, same in turns)} of {len(turns)} answers equal predict's"
    )


def short_times(port: int, turn: Any) -> np.ndarray:
    """Returns the median and the 95th percentile of a one-turn request's milliseconds. It is sent at random moments."""
    connection, rng, times = http.client.HTTPConnection("127.0.0.1", port), np.random.default_rng(0), []
    end = time.perf_counter() + SHORT_SECONDS
    while time.perf_counter() < end:
        time.sleep(rng.uniform(0, 0.03))
        times.append(ask(connection, [turn])[0])
    connection.close()
    return np.asarray(1e3 * np.percentile(times, [50, 95]))


def beside_long(port: int, long: list[Any], title: str) -> None:
    """Prints how much longer a short request takes while some clients keep sending a long one."""
    usual, stop = short_times(port, long[0]), threading.Event()

    def repeat() -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        while not stop.is_set():
            ask(connection, long)

    alone = ask(http.client.HTTPConnection("127.0.0.1", port), long)[0]
    with ThreadPoolExecutor(LONG_CLIENTS) as pool:
        clients = [pool.submit(repeat) for _ in range(LONG_CLIENTS)]
        try:
            beside = short_times(port, long[0])
        finally:
            stop.set()
    for client in clients:
        client.result()
    print(
        f"one turn beside {LONG_CLIENTS} clients with 200 turns {title} ({alone:.1f} s each): "
        f"median {usual[0]:.1f} to {beside[0]:.1f} ms ({beside[0] / usual[0]:.1f} times), "
        f"95th percentile {usual[1]:.1f} to {beside[1]:.1f} ms ({beside[1] / usual[1]:.1f} times)"
    )


def overload(port: int, long: list[Any], server: psutil.Process) -> None:
    """Prints what surplus requests are told, and the work that is done after the others' clients have gone."""
    connections, answers = [send(port, long) for _ in range(SURPLUS)], Counter[str]()
    time.sleep(1)
    for connection in connections:
        connection.sock.settimeout(0.001)
        try:
            response = connection.getresponse()
            answers[f"{response.status} with Retry-After {response.getheader('Retry-After')}"] += 1
            response.close()
        except TimeoutError:
            answers["waiting"] += 1
    for connection in connections:
        connection.close()
    before = sum(server.cpu_times()[:2])
    time.sleep(2)
    spent = sum(server.cpu_times()[:2]) - before
    print(f"{SURPLUS} long requests at once: {dict(answers)}; {spent:.2f} CPU-seconds in the 2 s after all have gone")


def stall(port: int, server: "subprocess.Popen[bytes]") -> None:
    """Prints how long the server takes to end while a client has sent only half of its request."""
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/track", b"{", {"Content-Length": "100"})
    time.sleep(0.2)
    began = time.perf_counter()
    server.terminate()
    server.wait(30)
    print(f"SIGTERM with a stalled client: ended after {time.perf_counter() - began:.1f} s")


def predict(model: str, gold: list[Dialogue]) -> list[Any]:
    """Returns what `predict` writes for some dialogues, and prints the calibration errors of that."""
    with tempfile.TemporaryDirectory() as work:
        jsonl.write(Path(work, "in.jsonl"), gold)
        flags = [f"--model={model}", f"--input={work}/in.jsonl", f"--out={work}/out.jsonl"]
        subprocess.run([*COMMAND, "predict", *flags], check=True)
        records = [json.loads(line) for line in Path(work, "out.jsonl").read_bytes().splitlines()]
    tracked = [Dialogue(record["id"], tuple(Turn(**turn) for turn in record["turns"])) for record in records]
    calibration = Calibration(**json.loads(Path(model, "settings.json").read_bytes()).get("calibration", {}))
    errors = calibration_errors(calibration, gold, tracked)
    print(f"calibration error on {len(gold)} dialogues: {errors}; on the held-out fold: {calibration.error}")
    return records


def main() -> None:
    """Prints a line for each figure."""
    model, corpus = sys.argv[1:]
    for start in ("first start (which may find a cache)", "second start"):
        print(f"{start}: {subprocess.check_output([sys.executable, '-c', LOAD, model], text=True).strip()}")
    predicted = predict(model, read_file(Path(corpus))[:PREDICTED])
    turns = [turn for dialogue in predicted for turn in dialogue["turns"]][:200]
    long = [{key: turn[key] for key in ("system", "user")} for turn in turns]
    with subprocess.Popen([*COMMAND, "serve", f"--model={model}", "--port=0"], stderr=subprocess.PIPE) as server:
        try:
            assert server.stderr
            port = next(int(line.rpartition(b":")[2]) for line in server.stderr if line.startswith(b"serving"))
            threading.Thread(target=server.stderr.read, daemon=True).start()
            throughput(port, 1, predicted[:ALONE])
            throughput(port, CLIENTS, predicted[:TOGETHER])
            beside_long(port, long, "to track")
            beside_long(port, turns, "and their states")
            overload(port, long, psutil.Process(server.pid))
            stall(port, server)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
