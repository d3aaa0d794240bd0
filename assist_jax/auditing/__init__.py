"""Finds suspect labels, and corrects a corpus from a review of them. api.py puts the parts together."""
