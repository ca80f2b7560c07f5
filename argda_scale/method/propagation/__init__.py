"""Label propagation (Eq. 22): spread the first guess over the graph. Each propagator stores scores in its own way."""
