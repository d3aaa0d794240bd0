"""The kinds of tracker by name. A new one is one file, and either a line here or a call of `register_tracker`."""

import re

from assist_jax.config import READ_ONCE, STAGE_NAMES, ModelConfig
from assist_jax.errors import UserError
from assist_jax.trackers.interface import Copying, Quirks, TrackerSpec
from assist_jax.trackers.paper.aux_dst import AuxDst
from assist_jax.trackers.paper.aux_dst_inputs import history_inputs
from assist_jax.trackers.paper.som_dst import SomDst
from assist_jax.trackers.paper.som_dst_inputs import NEW_TOKENS, MemoryInputs, shuffle_slots
from assist_jax.trackers.paper.star import Star
from assist_jax.trackers.paper.turn_by_turn import TurnPredictor
from assist_jax.trackers.read_once.candidates import cache_arrays
from assist_jax.trackers.read_once.inputs import ReadOnceInputs, with_counts
from assist_jax.trackers.read_once.invented import with_inventor
from assist_jax.trackers.read_once.network import ReadOnce
from assist_jax.trackers.read_once.predictor import ReadOncePredictor
from assist_jax.trackers.read_once.rows import ReadOncePacker


def _swaps_for_copying(config: ModelConfig) -> float:
    """Every training label is a candidate, so a tracker learns to copy only if some are replaced by invented ones."""
    return 0.15 if config.open_values else 0.0


TRACKERS = {
    "aux_dst": TrackerSpec(history_inputs, AuxDst, TurnPredictor, swap_share=_swaps_for_copying),
    "star": TrackerSpec(
        history_inputs, Star, TurnPredictor, swap_share=_swaps_for_copying, quirks=Quirks(decays_head=False)
    ),
    "som_dst": TrackerSpec(
        MemoryInputs,
        SomDst,
        TurnPredictor,
        open_vocabulary=True,
        vary=shuffle_slots,
        quirks=Quirks("som_dst_length", len(NEW_TOKENS)),
    ),
    "read_once": TrackerSpec(
        ReadOnceInputs,
        ReadOnce,
        ReadOncePredictor,
        open_vocabulary=True,
        swap_share=lambda _: 0.4,
        packer=ReadOncePacker,
        cache_arrays=cache_arrays,
        shares_step=True,
        is_extensible=True,
        copying=Copying(with_counts, with_inventor),
    ),
}
TRACKERS["corrector"] = TRACKERS["read_once"]._replace(show_labels=ReadOnceInputs.show_labels)
_BUILT_IN = frozenset(TRACKERS)


def spec_of(kind: str, config: ModelConfig) -> TrackerSpec:
    """Returns the parts of a kind of tracker under these settings."""
    if config.earlier and kind in READ_ONCE:
        from assist_jax.earlier.kinds import earlier_spec

        return earlier_spec(kind, config)
    return TRACKERS[kind]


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
