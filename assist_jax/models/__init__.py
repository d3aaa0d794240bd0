"""A trained tracker with all that it needs, and how one is stored, found and loaded."""
