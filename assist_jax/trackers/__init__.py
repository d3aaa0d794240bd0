"""What a tracker must provide, the read-once tracker, and the paper's three."""
