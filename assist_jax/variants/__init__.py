"""Variants of a corpus's own dialogues, which teach what a few hundred of them lack."""
