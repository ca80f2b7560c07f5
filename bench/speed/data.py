"""The data of a trial, as (X, y, target, truth)."""

from pathlib import Path

import numpy as np

from argda_scale.synthetic import Generator
from bench import tasks


def _generated(rows, features=64, classes=10):
    generator = Generator(features, classes)
    return (*generator.rows("source", 0, rows // 2), *generator.rows("target", 0, rows // 2))


def _some(count, among):
    return np.sort(np.random.default_rng(0).permutation(among)[:count])


def _real(folder, name, rows=None, features=None, classes=None):
    """Thinned to its first `classes`, and to seeded samples of `rows` and `features`."""
    domains = tasks.real(Path(folder), name)
    if classes:
        domains = [(X[y < classes], y[y < classes]) for X, y in domains]
    if features:
        domains = [(X.take(_some(features, X.shape[1]), axis=1), y) for X, y in domains]
    if rows and (share := rows / sum(len(y) for _, y in domains)) < 1:
        domains = [[array[_some(round(share * len(array)), len(array))] for array in domain] for domain in domains]
    return (*domains[0], *domains[1])


def load(folder, name, **shape):
    return _generated(**shape) if name == "generated" else _real(folder, name, **shape)
