"""Scores of predicted states against gold ones."""
