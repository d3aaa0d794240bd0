"""Serves a model, sends it one sentence a few times, and prints its answer with the median time as JSON.

python benchmarks/serve_once.py runs/demo/primary
"""

import http.client
import json
import subprocess
import sys
import time
from statistics import median

BODY = json.dumps({"turns": [{"system": "", "user": "i need a hotel in the north"}]})


def main(model: str) -> None:
    """Prints the server's last answer. What the server says while it starts is passed on."""
    command, times = [sys.executable, "-m", "assist_jax", "serve", f"--model={model}", "--port=0"], []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr or ():
                print(line, end="", file=sys.stderr)
                if line.startswith("serving"):
                    break
            else:
                sys.exit("error: the server ended before it was ready")
            connection = http.client.HTTPConnection("127.0.0.1", int(line.rpartition(":")[2]))
            for _ in range(20):
                began = time.perf_counter()
                connection.request("POST", "/track", BODY)
                answer = json.load(connection.getresponse())
                times.append(1e3 * (time.perf_counter() - began))
        finally:
            server.kill()
    print(json.dumps(answer | {"median_ms": round(median(times), 2)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
