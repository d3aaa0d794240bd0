"""Starts `serve` on loopback, times one client, and checks 32 at once against `predict`.

    python benchmarks/serve_load.py runs/cpu/primary data/multiwoz24/test.jsonl

Each client sends its dialogues a turn at a time, with the states that it has been given so far.
"""

import http.client
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

COMMAND = [sys.executable, "-m", "assist_jax"]
ALONE, CLIENTS = 100, 32


def converse(port: int, dialogue: Any) -> list[tuple[float, bool]]:
    """For each turn, the seconds that it took, and whether its state is the dialogue's."""
    connection, turns, results = http.client.HTTPConnection("127.0.0.1", port), [], []
    for turn in dialogue["turns"]:
        turns.append({"system": turn["system"], "user": turn["user"]})
        began = time.perf_counter()
        connection.request("POST", "/track", json.dumps({"turns": turns}).encode())
        response = connection.getresponse()
        answer = json.load(response)
        if response.status != 200:
            sys.exit(f"dialogue {dialogue['id']} got status {response.status}: {answer}")
        turns[-1]["state"] = answer["state"]
        results.append((time.perf_counter() - began, answer["state"] == turn["state"]))
    connection.close()
    return results


def main() -> None:
    """Prints a line for one client and a line for many."""
    model, corpus = sys.argv[1:]
    with tempfile.TemporaryDirectory() as work:
        subprocess.run([*COMMAND, "predict", f"--model={model}", f"--input={corpus}", f"--out={work}/p"], check=True)
        predicted = [json.loads(line) for line in Path(work, "p").read_bytes().splitlines()]
    with subprocess.Popen([*COMMAND, "serve", f"--model={model}", "--port=0"], stderr=subprocess.PIPE) as server:
        try:
            assert server.stderr
            port = next(int(line.rpartition(b":")[2]) for line in server.stderr if line.startswith(b"serving"))
            for clients, dialogues in ((1, predicted[:ALONE]), (CLIENTS, predicted)):
                began = time.perf_counter()
                with ThreadPoolExecutor(clients) as pool:
                    turns = [turn for own in pool.map(lambda d: converse(port, d), dialogues) for turn in own]
                rate, (median, p99) = (
                    len(turns) / (time.perf_counter() - began),
                    np.percentile([1e3 * t for t, _ in turns], [50, 99]),
                )
                print(
                    f"{clients} client(s): median {median:.1f} ms, 99th percentile {p99:.1f} ms, {rate:.0f} turns/s; "
                    f"{sum(same for _, same in turns)} of {len(turns)} states equal predict's"
                )
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
