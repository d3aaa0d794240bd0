"""From text to fixed-shape batches, in NumPy."""
