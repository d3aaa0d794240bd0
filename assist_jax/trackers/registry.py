"""The kinds of tracker by name. A new one is one file, and either a line here or a call of `register_tracker`."""

import re

from assist_jax.config import STAGE_NAMES, ModelConfig
from assist_jax.errors import UserError
from assist_jax.trackers.aux_dst import AuxDst
from assist_jax.trackers.copying.inputs import CopyingInputs
from assist_jax.trackers.copying.network import Copying
from assist_jax.trackers.copying.predictor import CopyingPredictor
from assist_jax.trackers.copying.rows import CopyingPacker, hide_candidates
from assist_jax.trackers.copying.table import cache_arrays
from assist_jax.trackers.interface import TrackerSpec
from assist_jax.trackers.read_once.blocks import BlockPacker
from assist_jax.trackers.read_once.candidates import candidate_table
from assist_jax.trackers.read_once.corrector import Corrector, CorrectorInputs
from assist_jax.trackers.read_once.inputs import ReadOnceInputs
from assist_jax.trackers.read_once.network import ReadOnce
from assist_jax.trackers.read_once.predictor import ReadOncePredictor
from assist_jax.trackers.som_dst import SomDst
from assist_jax.trackers.star import Star
from assist_jax.trackers.turn_by_turn.memory_inputs import NEW_TOKENS, MemoryInputs, shuffle_slots
from assist_jax.trackers.turn_by_turn.open_inputs import history_inputs
from assist_jax.trackers.turn_by_turn.predictor import TurnPredictor


def _swaps_for_copying(config: ModelConfig) -> float:
    """Every training label is a candidate, so a tracker learns to copy only if some are replaced by invented ones."""
    return 0.15 if config.open_values else 0.0


TRACKERS = {
    "aux_dst": TrackerSpec(history_inputs, AuxDst, TurnPredictor, swap_share=_swaps_for_copying),
    "star": TrackerSpec(history_inputs, Star, TurnPredictor, decays_head=False, swap_share=_swaps_for_copying),
    "som_dst": TrackerSpec(
        MemoryInputs, SomDst, TurnPredictor, "som_dst_length", len(NEW_TOKENS), open_vocabulary=True, vary=shuffle_slots
    ),
    "read_once": TrackerSpec(
        ReadOnceInputs, ReadOnce, ReadOncePredictor, packer=BlockPacker, cache_arrays=candidate_table, shares_step=True
    ),
}
TRACKERS["corrector"] = TRACKERS["read_once"]._replace(
    inputs=CorrectorInputs, network=Corrector, show_labels=CorrectorInputs.show_labels
)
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
TRACKERS["read_once"] = TRACKERS["read_once"]._replace(with_open_values=_COPYING)
_BUILT_IN = frozenset(TRACKERS)


def spec_of(kind: str, config: ModelConfig) -> TrackerSpec:
    """Returns the parts of a kind of tracker under these settings."""
    return (config.open_values and TRACKERS[kind].with_open_values) or TRACKERS[kind]


def register_tracker(name: str, spec: TrackerSpec) -> None:
    """Adds a kind of tracker, which `--primary_model`, `--aux_model` and `Tracker.load` then know.

    Args:
        name: Its name, in lower case. Model folders store it, so it must be registered before one is loaded.
        spec: Its parts. Registering a name again replaces them, as when a notebook's cell is run twice.
    """
    if name in _BUILT_IN or name in STAGE_NAMES or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UserError(f"a tracker cannot be called {name!r}; give it a name of its own, of letters, digits and _")
    TRACKERS[name] = spec


def check_tracker(name: str, shown: str) -> None:
    """Refuses a name that is no kind of tracker. `shown` is how the message refers to it."""
    if name not in TRACKERS:
        raise UserError(f"{shown} is not known; use one of {', '.join(TRACKERS)}, or register yours with --plugins")
