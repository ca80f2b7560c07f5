"""A run on two generated domains, beside no adaptation."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from argda_scale.cli.adapt import run_adapt
from argda_scale.cli.request import make_request
from argda_scale.report.progress import Watch
from argda_scale.synthetic import Generator

ROWS = {"source": 10_000, "target": 50_000}
_SAMPLE_ROWS, _STEP = 2_000, 10_000


def _write(generator: Generator, domain: str, path: Path) -> str:
    group, rows = zarr.create_group(path), ROWS[domain]
    width = generator.rows(domain, 0, 1)[0].shape[1]
    X = group.create_array("X", shape=(rows, width), chunks=(_STEP, width), dtype="f4", compressors=None)
    y = group.create_array("y", shape=(rows,), chunks=(rows,), dtype="i4")
    for start in range(0, rows, _STEP):
        stop = min(start + _STEP, rows)
        X[start:stop], y[start:stop] = generator.rows(domain, start, stop)
    return str(path)


def _unadapted_accuracy(generator: Generator, rows: int) -> float:
    """How often a target row has the label of its nearest source row. The rows are in random order."""
    X, y = generator.rows("source", 0, ROWS["source"])
    queries, truth = generator.rows("target", 0, rows)
    half_lengths = (X**2).sum(axis=1) / 2
    nearest = [(block @ X.T - half_lengths).argmax(axis=1) for block in np.array_split(queries, 20)]
    return float((y[np.concatenate(nearest)] == truth).mean())


def run_demo(watch: Watch, settings: dict[str, Any], out: str | None, overwrite: bool) -> dict[str, Any]:
    generator, sample = Generator(), min(_SAMPLE_ROWS, ROWS["target"])
    with tempfile.TemporaryDirectory(prefix="argda-demo-") as folder:
        watch.progress("generating two domains", None, 0, 1)
        source, target = (_write(generator, domain, Path(folder, f"{domain}.zarr")) for domain in ROWS)
        before = _unadapted_accuracy(generator, sample)
        request = make_request("demo", source, target, {}, settings, None if out else "labels", None)
        run = run_adapt(watch, request, out or str(Path(folder, "out")), overwrite)
    return run | {"accuracy_before": before, "sampled_rows": sample}
