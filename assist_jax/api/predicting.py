"""`predict` as a function."""

from pathlib import Path
from typing import Any

from assist_jax.api.corpora import Location
from assist_jax.corpus import jsonl
from assist_jax.corpus.dialogue import count_turns
from assist_jax.corpus.in_memory import Data, take_in_memory
from assist_jax.corpus.intake import read_split
from assist_jax.corpus.options import TableOptions
from assist_jax.errors import some
from assist_jax.runtime.console import log, shows_progress
from assist_jax.settings import Settings
from assist_jax.storage.ownership import writing_outputs
from assist_jax.trackers.locations import check_location


@shows_progress
def predict_states(
    model: Location | None = None, input: Data | None = None, *, recipe: Location | None = None, **flags: Any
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
    flags, held = take_in_memory({"input": input, **flags}, "input", "catalogue", "schema")
    settings = Settings(recipe, model=model, **flags)
    folder, source = settings.required("model", "RUN_DIR/primary"), settings.required("input", "FILE.jsonl")
    out = Path(settings.command.out).expanduser() if settings.command.out else None
    added = {name: held.get(name, getattr(settings.command, name)) for name in ("catalogue", "schema")}
    with writing_outputs({"out": out}, [source, folder, *(path for name, path in added.items() if name not in held)]):
        check_location(folder)
        split, options = settings.command.split, settings.of(TableOptions)
        dialogues = read_split(held.get("input", source), split, options, keep_empty=True, uses_labels=False).dialogues
        from assist_jax.inference.loading import checked_catalogues, load_model, tokens_of, unknown_services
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
