"""What the commands share: their flags, their help, and the way they end. Nothing else reads absl's flags."""

from assist_jax.commands.app import run, show
from assist_jax.commands.flags import given_flags
from assist_jax.commands.help import CORPUS_FLAGS, HOST_FLAGS, STAGE_FLAGS, FlagGroups

__all__ = ["CORPUS_FLAGS", "HOST_FLAGS", "STAGE_FLAGS", "FlagGroups", "given_flags", "run", "show"]
