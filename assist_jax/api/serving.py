"""`serve` as functions."""

import socket
from typing import Any

from assist_jax.api.corpora import Location
from assist_jax.errors import UserError
from assist_jax.runtime.console import log, shows_progress
from assist_jax.settings import Settings

_GRACE_SECONDS = 3
"""How long the requests under way may take once the server is told to stop."""


def create_app(model: Location, catalogue: Any = None, schema: Any = None) -> Any:
    """Loads and compiles a model, and returns the ASGI app that `assist-jax serve` runs.

    Args:
        model: A model folder, such as `RUN_DIR/primary`.
        catalogue: Values that join the candidates in every request, as in `Tracker.load`.
        schema: Further slots, as in `Tracker.load`.

    Returns:
        A FastAPI app, which any ASGI server can run, and which another app can mount.
    """
    try:
        import uvicorn  # noqa: F401 (Its absence should show before the model is loaded.)

        from assist_jax.serving.app import build_app
    except ModuleNotFoundError as error:
        raise UserError(f"serve needs {error.name}; install the extra, as in: pip install '.[serve]'") from None
    from assist_jax.inference.tracker import Tracker
    from assist_jax.runtime.devices import keep_compilations

    keep_compilations()
    return build_app(Tracker.load(model, catalogue, schema))


@shows_progress
def serve_model(model: Location | None = None, *, recipe: Location | None = None, **flags: Any) -> None:
    """Answers HTTP requests until the process is interrupted, as `assist-jax serve` does.

    Args:
        model: A model folder, such as `RUN_DIR/primary`.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `serve`, which are `host`, `port`, `catalogue` and `schema`.
    """
    settings = Settings(recipe, model=model, **flags)
    folder, host = settings.required("model", "RUN_DIR/primary"), settings.required("host", "127.0.0.1")
    port, app = settings.command.port, create_app(folder, settings.command.catalogue, settings.command.schema)
    import uvicorn

    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"--host={host} --port={port} cannot be used ({error.strerror}); name others") from None
    # Else a reply's body waits 40 ms for the client to acknowledge its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    log.info(f"serving {folder} at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_GRACE_SECONDS)).run([listener])
