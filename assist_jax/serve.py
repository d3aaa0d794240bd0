"""Serves a tracker over HTTP, with a page to try it on and an OpenAPI page.

assist-jax serve --model=runs/cpu/primary --port=8000
"""

import socket

from assist_jax import cli
from assist_jax.errors import UserError
from assist_jax.runtime.console import log


def main() -> None:
    """Loads and compiles the model, and then answers requests until it is stopped."""
    folder, host, port = cli.required("model", "RUN_DIR/primary"), cli.required("host", "127.0.0.1"), cli.FLAGS.port
    try:
        import uvicorn

        from assist_jax.serving.app import build_app
    except ModuleNotFoundError as error:
        raise UserError(f"serve needs {error.name}; install the extra, as in: pip install '.[serve]'") from None
    from assist_jax.inference.tracker import Tracker
    from assist_jax.runtime.devices import keep_compilations

    keep_compilations()
    app = build_app(Tracker.load(folder))
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"--host={host} --port={port} cannot be used ({error.strerror}); name others") from None
    # Else a reply's body waits 40 ms for the client to acknowledge its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    log.info(f"serving {folder} at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    cli.run(main)
