"""The report of a fit: a small digest taken while the fit is open, and one HTML page made from it."""
