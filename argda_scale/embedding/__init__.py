"""SP.1: the linear embedding, given pseudo-labels for the target."""
