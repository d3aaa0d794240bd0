"""Layers and kernels that know nothing of dialogues."""
