"""Fit the combiner's coefficients on families of shifts. A new failure becomes a new family, and not a new rule."""
