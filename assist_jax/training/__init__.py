"""One training loop for every tracker and stage."""
