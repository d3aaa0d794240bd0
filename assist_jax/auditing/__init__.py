"""Finds suspect labels, and corrects a corpus from a review of them. `api/auditing.py` puts the parts together."""
