"""`benchmark`: our speed beside PyTorch's. Only the `torch_*` modules import PyTorch."""
