"""`predict` and `serve` as functions."""

import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from assist_jax.console import log, shows_progress
from assist_jax.corpus import jsonl
from assist_jax.corpus.files.in_memory import Data, take_in_memory
from assist_jax.corpus.intake import read_split
from assist_jax.dialogue import count_turns
from assist_jax.errors import UserError, some
from assist_jax.models.locations import check_location
from assist_jax.options import TableOptions
from assist_jax.settings import Location, Settings, named
from assist_jax.storage.ownership import writing_outputs


@shows_progress
def predict_states(
    model: Location | None = None,
    input: Data | None = None,
    *,
    recipe: Location | None = None,
    out: Location | None = None,
    split: Literal["train", "dev", "heldout", "test"] | None = None,
    catalogue: Location | Mapping[str, Any] | None = None,
    schema: Location | Mapping[str, Any] | None = None,
    **flags: Any,
) -> list[dict[str, Any]]:
    """Tracks dialogues with a trained model, as `assist-jax predict` does.

    Args:
        model: A model folder, such as `RUN_DIR/primary`.
        input: The dialogues, in any layout: a path, a DataFrame, or a list of dicts or of `Dialogue`. Their labels, if
            they have any, are not used.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `predict`. With `out`, the result is also written to that file.
            `catalogue` and `schema` may be paths or dicts.

    Returns:
        The dialogues in our file format, with a `state`, its `confidence` and its `value_confidence` at every turn.
    """
    flags |= named(out=out, split=split, catalogue=catalogue, schema=schema)
    flags, held = take_in_memory({"input": input, **flags}, "input", "catalogue", "schema")
    settings = Settings(recipe, model=model, **flags)
    folder, source = settings.required("model", "RUN_DIR/primary"), settings.required("input", "FILE.jsonl")
    out = Path(settings.command.out).expanduser() if settings.command.out else None
    added = {name: held.get(name, getattr(settings.command, name)) for name in ("catalogue", "schema")}
    with writing_outputs({"out": out}, [source, folder, *(path for name, path in added.items() if name not in held)]):
        check_location(folder)
        part, options = settings.command.split, settings.of(TableOptions)
        dialogues = read_split(held.get("input", source), part, options, keep_empty=True, uses_labels=False).dialogues
        from assist_jax.models.loading import checked_catalogues, load_model, tokens_of, unknown_services
        from assist_jax.runtime.devices import Devices, keep_compilations
        from assist_jax.runtime.hosts import lead

        keep_compilations()
        loaded = load_model(folder, schema=added["schema"])
        catalogues = checked_catalogues(loaded, added["catalogue"])
        if unknown := unknown_services(loaded, (turn for dialogue in dialogues for turn in dialogue.turns)):
            log.warning(f"the tracker has no slot of the service(s) {some(unknown)}; describe them with --schema=FILE")
        tokens = [tokens_of(loaded, d.turns, catalogues) for d in dialogues] if catalogues else None
        devices = Devices()
        is_exact = settings.given.get("precision") == "float32"
        predictor = loaded.predictor(devices, "float32" if is_exact else loaded.architecture.quick_precision(devices))
        tracked = predictor.rollout(dialogues, tokens, title="predict")
        predicted = list(map(loaded.calibration.annotate, tracked))
        if out:
            lead(lambda: jsonl.write(out, predicted))
            log.info(f"wrote {out}: {len(dialogues)} dialogues, {count_turns(dialogues)} turns")
    return list(map(jsonl.dialogue_record, predicted))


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
    from assist_jax.runtime.devices import keep_compilations
    from assist_jax.serving.tracker import Tracker

    keep_compilations()
    return build_app(Tracker.load(model, catalogue, schema))


@shows_progress
def serve_model(
    model: Location | None = None,
    *,
    recipe: Location | None = None,
    host: str | None = None,
    port: int | None = None,
    **flags: Any,
) -> None:
    """Answers HTTP requests until the process is interrupted, as `assist-jax serve` does.

    Args:
        model: A model folder, such as `RUN_DIR/primary`.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `serve`, which are `host`, `port`, `catalogue` and `schema`.
    """
    flags |= named(host=host, port=port)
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
