"""The parts of the three earlier read-once trackers."""

from assist_jax.config import ModelConfig
from assist_jax.earlier.choosing_inputs import BlockPacker, ReadOnceInputs
from assist_jax.earlier.choosing_network import ReadOnce
from assist_jax.earlier.choosing_predictor import ReadOncePredictor
from assist_jax.earlier.copying_inputs import CopyingInputs, CopyingPacker, hide_candidates
from assist_jax.earlier.copying_network import Copying
from assist_jax.earlier.copying_predictor import CopyingPredictor
from assist_jax.earlier.corrector import Corrector, CorrectorInputs
from assist_jax.errors import UserError
from assist_jax.trackers.interface import TrackerSpec
from assist_jax.trackers.read_once.candidates import cache_arrays, candidate_table

_CHOOSING = TrackerSpec(
    ReadOnceInputs, ReadOnce, ReadOncePredictor, packer=BlockPacker, cache_arrays=candidate_table, shares_step=True
)
_CORRECTOR = _CHOOSING._replace(inputs=CorrectorInputs, network=Corrector, show_labels=CorrectorInputs.show_labels)
_COPYING = TrackerSpec(
    CopyingInputs,
    Copying,
    CopyingPredictor,
    open_vocabulary=True,
    vary=hide_candidates,
    swap_share=lambda _: 0.4,
    packer=CopyingPacker,
    cache_arrays=cache_arrays,
    shares_step=True,
    is_extensible=True,
)


def earlier_spec(kind: str, config: ModelConfig) -> TrackerSpec:
    """Returns the parts of an earlier `read_once` or `corrector` tracker with these settings."""
    if kind == "corrector" and config.open_values:
        raise UserError("the corrector of an earlier release does not copy; name another --run_dir, or add --overwrite")
    return _CORRECTOR if kind == "corrector" else _COPYING if config.open_values else _CHOOSING
