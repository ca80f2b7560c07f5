"""SP.2: labels for the target, given the embedding."""
