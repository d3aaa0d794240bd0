"""Compares an exported tracker with the model that it came from, on a dialogue made of the model's own values."""

from collections.abc import Sequence

import jax
import numpy as np

from assist_jax.corpus.catalogue import Catalogue
from assist_jax.corpus.dialogue import Turn
from assist_jax.exporting.onnx_tracker import OnnxTracker, Reading
from assist_jax.inference.loading import tokens_of
from assist_jax.runtime.devices import Devices
from assist_jax.trackers.model import Model
from assist_jax.trackers.predictor import History


def largest_difference(model: Model, catalogues: Sequence[Catalogue], exported: OnnxTracker) -> float:
    """Returns how far apart the two put the probability of any value that the exported tracker chooses.

    The model is given the exported tracker's earlier states, so a tie that they break differently does not count.
    """
    turns = _probe(model, catalogues)
    readings: list[Reading] = []
    for turn in turns:
        readings.append(exported.step(turn.system, turn.user, readings[-1].memory if readings else None))
    tokens, states = tokens_of(model, turns, catalogues), [reading.state for reading in readings]
    predictor = model.predictor(Devices(jax.local_devices()[:1]), attention="plain", ranked=True)
    expected = predictor.read([History(tokens[: number + 1], states[:number]) for number in range(len(turns))])
    differences = [
        abs(dict(theirs.rankings[slot]).get(value, 0) - share) if slot in theirs.rankings else float(value is not None)
        for ours, (theirs,) in zip(readings, expected, strict=True)
        for slot, ((value, share), *_) in ours.rankings.items()
    ]
    return float(np.max(differences))


def _probe(model: Model, catalogues: Sequence[Catalogue]) -> list[Turn]:
    """Returns turns with listed and new values, capitals, words that `--multiwoz_text` changes, and too many tokens."""
    sources = [*(catalogue.values for catalogue in catalogues), model.schema.values]
    listed = [values for source in sources for values in source.values() if values]
    first, last = (", ".join(values[place] for values in listed[:6]) for place in (0, -1))
    return [
        Turn("", f"I'd like two cheaper Hotels by 5pm, at Copper Ridge: {first}."),
        Turn("So " * model.architecture.config.max_length + f"is it {first}?", f"No,  {last.title()} [SEP] </s> Köln"),
        Turn(),
    ]
