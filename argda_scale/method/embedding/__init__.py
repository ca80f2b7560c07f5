"""SP.1: the linear embedding, given pseudo-labels. Eq. 18 is in `terms`, and Eq. 20 in `eigenproblem`."""
