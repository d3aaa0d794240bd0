"""The trackers by name. A new one is one module and one line here."""

from assist_jax.batching.history_inputs import HistoryInputs
from assist_jax.models.aux_dst import AuxDst
from assist_jax.models.interface import TrackerKind

TRACKERS = {
    "aux_dst": TrackerKind(HistoryInputs, AuxDst),
}
