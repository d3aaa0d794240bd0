"""The trackers by name. A new one is one module and one line here."""

from assist_jax.trackers.aux_dst import AuxDst
from assist_jax.trackers.interface import TrackerKind
from assist_jax.trackers.som_dst import SomDst
from assist_jax.trackers.star import Star
from assist_jax.trackers.turn_by_turn.memory_inputs import NEW_TOKENS, MemoryInputs, shuffle_slots
from assist_jax.trackers.turn_by_turn.open_inputs import history_inputs

TRACKERS = {
    "aux_dst": TrackerKind(history_inputs, AuxDst),
    "star": TrackerKind(history_inputs, Star, decays_head=False),
    "som_dst": TrackerKind(
        MemoryInputs, SomDst, "som_dst_length", len(NEW_TOKENS), open_vocabulary=True, vary=shuffle_slots
    ),
}
