"""`Tracker`, `predict` and the HTTP server with its page."""
