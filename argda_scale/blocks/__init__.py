"""Blocks of rows: where they are read from and kept, how they are sampled, and the kernels' building blocks."""
