"""`assist-jax benchmark`, with its PyTorch baselines. Nothing that trains or ships a tracker imports it."""
