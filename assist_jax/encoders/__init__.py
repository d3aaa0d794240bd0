"""Pretrained text encoders, one file for each family, and the frozen vectors that they give slots and values."""
