"""Scoring any tracker from its files. Nothing here needs a model."""
