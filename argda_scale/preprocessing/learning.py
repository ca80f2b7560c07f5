"""Moved to encoder.py."""

from argda_scale.preprocessing.encoder import learning_bytes

__all__ = ["learning_bytes"]
