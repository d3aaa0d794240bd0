"""`export` as a function."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from assist_jax.console import log, shows_progress
from assist_jax.corpus.files.in_memory import take_in_memory
from assist_jax.errors import UserError
from assist_jax.models.locations import model_folder
from assist_jax.settings import Location, Settings, named
from assist_jax.storage.buckets import is_url
from assist_jax.storage.files import require_model_folder
from assist_jax.storage.ownership import check_export_folder


@shows_progress
def export_model(
    model: Location | None = None,
    out: Location | None = None,
    *,
    recipe: Location | None = None,
    catalogue: Location | Mapping[str, Any] | None = None,
    schema: Location | Mapping[str, Any] | None = None,
    **flags: Any,
) -> Path:
    """Writes a read-once tracker that runs on onnxruntime, without JAX, as `assist-jax export` does.

    Args:
        model: A model folder, such as `RUN_DIR/primary`.
        out: The folder to write. It must be new, empty, or an earlier export that nobody has changed.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `export`: `format`, and `catalogue` and `schema`, which may be paths or dicts.

    Returns:
        The folder that was written.
    """
    flags |= named(catalogue=catalogue, schema=schema)
    flags, held = take_in_memory(flags, "catalogue", "schema")
    settings = Settings(recipe, model=model, out=out, **flags)
    location, target = settings.required("model", "RUN_DIR/primary"), settings.required("out", "FOLDER")
    extra, folder = settings.command.format, Path(target).expanduser()
    added = {name: held.get(name, getattr(settings.command, name)) for name in ("catalogue", "schema")}
    if is_url(target):
        raise UserError(f"--out={target} is a URL; name a local folder, and copy it there afterwards")
    check_export_folder(folder)
    if missing := [name for name in ("jax2onnx", "onnxruntime") if not find_spec(name)]:
        raise UserError(f"export needs {' and '.join(missing)}; install the extra, as in: pip install '.[{extra}]'")
    with model_folder(location) as source:
        require_model_folder(source)
        from assist_jax.exporting.folder import write_export

        write_export(source, folder, **added)
    log.info(f"wrote {folder}; try: python {folder / 'example.py'}")
    return folder
