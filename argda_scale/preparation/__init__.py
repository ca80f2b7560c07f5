"""From the user's rows to the PCA space: checks, scaling, the kernel and the principal axes."""
