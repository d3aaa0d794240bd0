"""Writes a tracker in a form that runs without JAX and without this package."""
