"""Spread the first guess over the graph. Each propagator keeps the class scores in its own way."""
