"""Train dialogue state trackers on noisy labels with ASSIST, in JAX."""

from typing import TYPE_CHECKING, Any

from assist_jax import aliases
from assist_jax.errors import UserError

if TYPE_CHECKING:
    from assist_jax.inference.tracker import Tracker
    from assist_jax.scoring.in_memory import score_states

__version__ = "0.1.0"
__all__ = ["Tracker", "UserError", "__version__", "score_states"]

aliases.install()


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands that only read files do not pay for JAX.
    if name == "Tracker":
        from assist_jax.inference.tracker import Tracker

        return Tracker
    if name == "score_states":
        from assist_jax.scoring.in_memory import score_states

        return score_states
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
