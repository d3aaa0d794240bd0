"""The base tracker, which comes with the package and already knows dialogue: its weights, and how they are made."""
