"""Dialogues, schemas and the files that hold them. Nothing here imports JAX."""
