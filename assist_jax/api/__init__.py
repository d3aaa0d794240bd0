"""Everything that a command does, as functions. `assist_jax` exports them, and docs/api.md lists them.

Each takes its command's flags as keyword arguments, returns its result, and raises `UserError` for bad input.
"""
