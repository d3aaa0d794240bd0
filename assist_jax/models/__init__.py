"""BERT and the trackers built on it."""
