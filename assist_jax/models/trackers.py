"""The trackers by name. A new one is one module and one line here."""

from assist_jax.batching.memory_inputs import NEW_TOKENS, MemoryInputs, shuffle_slots
from assist_jax.batching.open_inputs import history_inputs
from assist_jax.models.aux_dst import AuxDst
from assist_jax.models.interface import TrackerKind
from assist_jax.models.som_dst import SomDst
from assist_jax.models.star import Star

TRACKERS = {
    "aux_dst": TrackerKind(history_inputs, AuxDst),
    "star": TrackerKind(history_inputs, Star, decays_head=False),
    "som_dst": TrackerKind(
        MemoryInputs, SomDst, "som_dst_length", len(NEW_TOKENS), open_vocabulary=True, vary=shuffle_slots
    ),
}
