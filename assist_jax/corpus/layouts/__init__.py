"""One reader for each layout that corpora come in."""
