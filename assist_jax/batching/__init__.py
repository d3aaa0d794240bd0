"""Turns text into batches of a fixed shape. Everything here is NumPy, and runs on the host."""
