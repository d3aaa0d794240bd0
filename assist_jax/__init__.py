"""Train dialogue state trackers on noisy labels with ASSIST, in JAX."""

from typing import TYPE_CHECKING, Any

from assist_jax.errors import UserError

if TYPE_CHECKING:
    from assist_jax.inference.tracker import Tracker

__version__ = "0.1.0"
__all__ = ["Tracker", "UserError", "__version__"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands that only read files do not pay for JAX.
    if name == "Tracker":
        from assist_jax.inference.tracker import Tracker

        return Tracker
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
