"""The benchmarks' data: real pairs from a folder of .npz files, and generated pairs of any size."""

from functools import partial
from pathlib import Path

import numpy as np
import zarr
from scipy import linalg
from sklearn.preprocessing import normalize

from argda_scale.synthetic import Generator
from bench.folder import read_arrays

REAL = {"headline": ("usps_9298", "mnist_70000"), "dsads": ("dsads_1to4", "dsads_5to8")}
DOMAINS = ("source", "target")
_CHUNK_BYTES = 8_000_000


def real(data: Path, name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """(X, y) of the source, then of the target."""
    return [read_arrays(data, stem) for stem in REAL[name]]


def _write(path: Path, rows: int, read) -> Path:
    first, _ = read(0, 1)
    step = _CHUNK_BYTES // first.nbytes
    group, width = zarr.create_group(path), first.shape[1]
    X = group.create_array("X", shape=(rows, width), chunks=(step, width), dtype=first.dtype, compressors=None)
    labels = np.empty(rows, np.int32)
    for start in range(0, rows, step):
        X[start : start + step], labels[start : start + step] = read(start, min(start + step, rows))
    group.create_array("y", data=labels)
    return path


def real_as_zarr(folder: Path, data: Path, name: str) -> list[Path]:
    return [
        _write(folder / f"{domain}.zarr", len(X), lambda start, stop, X=X, y=y: (X[start:stop], y[start:stop]))
        for domain, (X, y) in zip(DOMAINS, real(data, name), strict=True)
    ]


def generated_as_zarr(folder: Path, rows: int, features: int, classes: int) -> list[Path]:
    """Half of the rows in each domain, written block by block."""
    generator = Generator(features, classes)
    return [
        _write(folder / f"{domain}.zarr", rows // 2, lambda *span, domain=domain: generator.rows(domain, *span))
        for domain in DOMAINS
    ]


def noisy_as_zarr(folder: Path, n_source: int, n_target: int, features: int = 64) -> list[Path]:
    """10 classes of three Gaussian clusters each, with unit noise and centres about 6 apart.

    The target is slightly turned and moved.
    """
    rng = np.random.default_rng(0)
    centres, offset = (
        rng.normal(0, size / features**0.5, (count, features)) for size, count in ((18**0.5, 30), (2, 1))
    )
    turn = rng.normal(0, 0.2 / features**0.5, (features, features))
    turn = linalg.expm(turn - turn.T).astype(np.float32)

    def rows(side: int, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([1, side, start])
        clusters = rng.integers(30, size=stop - start)
        X = rng.standard_normal((stop - start, features), np.float32) + centres[clusters].astype(np.float32)
        return X @ turn + offset.astype(np.float32) if side else X, clusters // 3

    sizes = enumerate((n_source, n_target))
    return [_write(folder / f"{DOMAINS[side]}.zarr", size, partial(rows, side)) for side, size in sizes]


def unadapted_accuracy(source: Path, target: Path) -> float:
    """1-NN against up to a million source rows for 1,000 evenly spaced target rows, by distance or else by angle."""
    return max(_nearest_accuracy(source, target, unit) for unit in (False, True))


def _nearest_accuracy(source: Path, target: Path, unit: bool, queries: int = 1_000) -> float:
    source, target = (zarr.open_group(path, mode="r") for path in (source, target))
    rows = np.linspace(0, target["X"].shape[0] - 1, queries).astype(int)
    sample, truth = target["X"].oindex[rows].astype(np.float32), target["y"][:][rows]
    best, nearest = np.full(queries, -np.inf), np.zeros(queries, int)
    for start in range(0, min(source["X"].shape[0], 1_000_000), 50_000):
        block = source["X"][start : start + 50_000].astype(np.float32)
        block = normalize(block) if unit else block
        closeness = sample @ block.T
        closeness -= np.einsum("ij,ij->i", block, block) / 2
        nearer = closeness.max(axis=1) > best
        best[nearer], nearest[nearer] = closeness[nearer].max(axis=1), start + closeness[nearer].argmax(axis=1)
    return float(np.mean(source["y"][:][nearest] == truth))
