"""Hides PyTorch from a process that has this folder on its path."""

raise ModuleNotFoundError("No module named 'torch'", name="torch")
