"""`push` as a function."""

import tempfile
from pathlib import Path
from typing import Any

from assist_jax.console import log, shows_progress
from assist_jax.encoders.hub import failure_cause
from assist_jax.errors import UserError
from assist_jax.models.locations import HUB_ID, check_location, model_folder
from assist_jax.settings import Location, Settings, named
from assist_jax.storage.ownership import MODEL_CARD, MODEL_FILES

_HEAD = "---\nlibrary_name: assist-jax\ntags:\n- dialogue-state-tracking\n---\n\n"


@shows_progress
def push_model(
    model: Location | None = None,
    out: str | None = None,
    *,
    recipe: Location | None = None,
    public: bool | None = None,
    overwrite: bool | None = None,
    **flags: Any,
) -> str:
    """Sends a model and its card to the Hugging Face hub, as `assist-jax push` does.

    Args:
        model: A model folder, such as `RUN_DIR/primary`. Files that you have added to it are not sent.
        out: The model's name on the hub, as `OWNER/MODEL`.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `push`. A model lists values from its labels, so it stays private unless `public`
            is set. `overwrite` lets it go to a repository that already holds something.

    Returns:
        The name that loads this very commit, as `OWNER/MODEL@COMMIT`.
    """
    flags |= named(public=public, overwrite=overwrite)
    from huggingface_hub import HfApi

    settings = Settings(recipe, model=model, out=out, **flags)
    location, name = settings.required("model", "RUN_DIR/primary"), settings.required("out", "OWNER/MODEL")
    if not HUB_ID.fullmatch(name) or "@" in name:
        raise UserError(f"--out={name} is not a name on the hub; write OWNER/MODEL")
    check_location(location)
    with model_folder(location) as folder, tempfile.TemporaryDirectory(prefix="assist-jax-") as scratch:
        files, hub = _files(folder, Path(scratch)), HfApi()
        try:
            hub.create_repo(name, private=not settings.command.public, exist_ok=True)
            commit = _commit(hub, name, files, settings)
        except UserError:
            raise
        except Exception as error:  # The hub's client raises its own errors and those of its HTTP library.
            raise UserError(f"{location} could not be sent to {name}: {failure_cause(error, 'repository')}") from error
    log.info(f"sent {location} to the hub; load it as {name}")
    return f"{name}@{commit}"


def _files(folder: Path, scratch: Path) -> dict[str, Path]:
    """Returns the files to send by their names on the hub, after checking that the model is whole."""
    from assist_jax.models.model import Model, read_settings

    loaded, card = Model.load(folder), folder / MODEL_CARD
    loaded.learned.save(scratch)  # A model of version 1 has no such record.
    names = [*MODEL_FILES, *(f"checkpoint/{name}" for name in read_settings(folder)["checkpoint_files"])]
    text = card.read_text(encoding="utf-8") if card.is_file() else "# Dialogue state tracker\n"
    (scratch / MODEL_CARD).write_text(text, encoding="utf-8")
    (scratch / "README.md").write_text(_HEAD + text, encoding="utf-8")
    return {name: folder / name for name in names} | {path.name: path for path in scratch.iterdir()}


def _commit(hub: Any, name: str, files: dict[str, Path], settings: Settings) -> str:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete

    found = hub.model_info(name)
    held = {own.rfilename for own in found.siblings or ()} - {".gitattributes"}
    if not (found.private or settings.command.public):
        raise UserError(f"{name} is public, and the model lists values from its labels; add --public to send it there")
    if held and not settings.run.overwrite:
        raise UserError(f"{name} already holds files; name a new model, or add --overwrite")
    stale = [CommitOperationDelete(own) for own in sorted(held - files.keys()) if own.startswith("checkpoint/")]
    added = [CommitOperationAdd(own, path) for own, path in files.items()]
    return str(hub.create_commit(name, [*stale, *added], commit_message="Add a dialogue state tracker").oid)
