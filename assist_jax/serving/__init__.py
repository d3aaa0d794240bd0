"""`serve`: a tracker over HTTP."""
