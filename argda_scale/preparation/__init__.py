"""From the user's rows to the working space: checks, scaling, the kernel and the principal axes."""
