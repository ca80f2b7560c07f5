"""The paper's method. `rounds` is Algorithm 1, which alternates `embedding` (Eq. 20) and `labelling` (Eq. 22)."""
