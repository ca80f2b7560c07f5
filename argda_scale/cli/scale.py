"""`argda scale`: time, peak memory and label agreement on growing samples of the user's files, and a forecast.

The files are read once, into nested samples. Each run is then a whole `adapt` of one sample, in a new process.
"""

import csv
import multiprocessing
import shutil
import time
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from argda_scale.cli.adapt import adapt
from argda_scale.cli.folders import one_file
from argda_scale.cli.options import Arguments, budget_of, check_settings, inputs_of
from argda_scale.domains import Coded
from argda_scale.errors import BudgetError, InputError
from argda_scale.execution.layout import Layout
from argda_scale.execution.machine import thread_count
from argda_scale.io import urls
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Block, Reader, cut
from argda_scale.io.run_folder import Record
from argda_scale.report.progress import Watch
from argda_scale.report.scaling import scaling_page, study_of, table_of
from argda_scale.settings import Parameters

T = TypeVar("T")
TABLE, PAGE = "scaling.csv", "scaling.html"
_LARGEST_SHARE, _MOST_ROWS, _FEWEST_ROWS = 0.25, 2**22, 20  # of the target in a sample
_SAMPLES = 5  # each has half the rows of the next
_KEPT_A_CLASS = 2  # source rows that every sample has
_GOLDEN = (5**0.5 - 1) / 2
_SAMPLING_BYTES = 40_000_000


def _in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            raise BudgetError("A run was killed, most likely for lack of memory; give a lower --memory.") from None


class _NpzWriter:
    """An uncompressed .npz file, whose arrays are appended to a block of rows at a time."""

    def __init__(self, path: Path) -> None:
        self._path, self._like, self._lengths = path, dict[str, np.ndarray](), defaultdict[str, int](int)
        self._rows = 0

    def _append(self, **arrays: np.ndarray) -> None:
        for name, values in arrays.items():
            like = self._like.setdefault(name, values[:0].copy())
            self._lengths[name] += len(values)
            with open(self._path.with_suffix(f".{name}"), "ab") as part:
                values.astype(like.dtype, copy=False).tofile(part)

    def add(self, block: Block, **vectors: np.ndarray) -> None:
        if isinstance(block, np.ndarray):
            self._append(X=block, **vectors)
        else:
            ends = block.indptr[bool(self._like) :].astype(np.int64) + self._lengths["data"]
            self._append(data=block.data, indices=block.indices, indptr=ends, **vectors)
        self._rows, self._width = self._rows + block.shape[0], block.shape[1]

    def finish(self) -> None:
        if "X" not in self._like:
            np.savez(self._path, format="csr", shape=(self._rows, self._width))
        with zipfile.ZipFile(self._path, "a") as archive:
            for name, like in self._like.items():
                header = np.lib.format.header_data_from_array_1_0(like)
                header["shape"] = (self._lengths[name], *like.shape[1:])
                part = self._path.with_suffix(f".{name}")
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member, part.open("rb") as values:
                    np.lib.format.write_array_header_1_0(member, header)
                    shutil.copyfileobj(values, member)
                part.unlink()


def _keys(ranks: np.ndarray) -> np.ndarray:
    """A sample of share s holds the rows whose key is under s. Keys of consecutive ranks spread evenly over [0, 1)."""
    return ranks * _GOLDEN % 1


def _write_samples(
    rows: Reader, labels: Coded | None, domains: Coded | None, shares: list[float], folder: Path
) -> None:
    """In one pass. The source, which has `labels`, is sampled evenly within each class."""
    writers = [_NpzWriter(folder / f"{'source' if labels else 'target'}-{at}.npz") for at in range(len(shares))]
    names = np.array(labels.names.tolist() if labels else [])
    seen = np.zeros(len(names), np.int64)
    for first, block in rows.blocks():
        span = slice(first, first + block.shape[0])
        keys, vectors = _keys(np.arange(span.start, span.stop)), {}
        if labels:
            order = np.argsort(codes := labels.codes[span], kind="stable")
            ranks = seen[codes[order]] + np.arange(len(order)) - np.searchsorted(codes[order], codes[order])
            keys[order], vectors["y"] = _keys(np.maximum(ranks - _KEPT_A_CLASS + 1, 0)), codes
            seen += np.bincount(codes, minlength=len(seen))
        if domains:
            vectors["domain"] = domains.codes[span]
        for writer, share in zip(writers, shares, strict=True):
            kept = np.flatnonzero(keys < share)
            own = {name: names[each[kept]] if name == "y" else each[kept] for name, each in vectors.items()}
            writer.add(block[kept], **own)
    for writer in writers:
        writer.finish()


def _sample(arguments: Arguments, folder: Path) -> tuple[Layout, float, list[float]]:
    """Write the samples. Returns the whole job's sizes, the seconds to open it, and the shares, the largest first."""
    from argda_scale.io.staging import Staging
    from argda_scale.preprocessing.domain_files import read_domains
    from argda_scale.preprocessing.validation import check_domains

    source, target, settings = arguments["source"], arguments["target"], arguments["settings"]
    check_settings(settings)
    warnings.simplefilter("ignore")
    (copies := folder / "inputs").mkdir()
    staging, started = Staging(copies, budget_of(settings)), time.monotonic()
    with read_domains(source, target, Hints(**arguments["files"]), staging) as (first, second):
        given = settings.get("standardize", "auto"), staging.budget, (first.domains, second.domains)
        X, classes, codes, X_target = check_domains(first.features, first.labels, second.features, None, *given)
        opening, n_target = time.monotonic() - started, len(X_target)
        largest = min(_LARGEST_SHARE, _MOST_ROWS / n_target)
        shares = [share for at in range(_SAMPLES) if (share := largest / 2**at) * n_target >= _FEWEST_ROWS]
        if len(shares) < 2:
            raise InputError(
                f"The target has {n_target:,} rows, and samples of two sizes need {2 * _FEWEST_ROWS / largest:,.0f}; "
                "run argda adapt, whose summary gives the time and the peak."
            )
        size = _SAMPLING_BYTES + max(X.decode_bytes, X_target.decode_bytes)
        staging.require(size, f"Sampling {source}", "store it in smaller chunks")
        _write_samples(X, Coded(classes, codes), first.domains, shares, folder)
        _write_samples(X_target, None, second.domains, shares, folder)
    shutil.rmtree(copies, ignore_errors=True)
    sizes = Parameters(**settings)
    return Layout(len(X), n_target, X.shape[1], len(classes), X.row_values, False, sizes), opening, shares


def _adapt(folder: Path, at: int, out: Path, flags: Record, started: float) -> Record:
    from numba.core.event import install_recorder

    warnings.simplefilter("ignore")  # the record keeps them
    with install_recorder("numba:compile") as compiled:
        run = adapt(folder / f"source-{at}.npz", folder / f"target-{at}.npz", out, overwrite=True, **flags)
    return run | {"seconds": time.time() - started, "compiled": bool(compiled.buffer)}


def _agreement(out: Path, share: float, largest_out: Path, largest: float, n_target: int) -> float:
    """The share of a sample's labels that the largest sample's run gave too."""
    from argda_scale.cli.finished import Finished

    ours, theirs = (Finished(each).stored("labels") for each in (out, largest_out))
    same = done = passed = 0
    for start, stop in cut(0, n_target, 2**18):
        keys = _keys(np.arange(start, stop))
        shared = keys[keys < largest] < share
        count = int(shared.sum())
        same += int(np.sum(ours[done : done + count] == theirs[passed : passed + len(shared)][shared]))
        done, passed = done + count, passed + len(shared)
    return same / done


def _runs(watch: Watch, shares: list[float], n_target: int, flags: Record, folder: Path) -> Iterator[Record]:
    """Each sample on all threads, and then the largest on fewer."""
    most = thread_count(flags.get("n_jobs"))
    planned = [(at, most) for at in range(len(shares))] + [(0, 2**at) for at in range((most - 1).bit_length())]
    for done, (at, threads) in enumerate(planned):
        stage = f"adapting {shares[at]:.1%} of the rows on {threads} of {most} threads"
        watch.progress(stage, None, done, len(planned))
        out = folder / f"out-{done}"
        for _ in range(2):  # a run that had to compile kernels is repeated
            run = _in_new_process(_adapt, folder, at, out, flags | {"n_jobs": threads}, time.time())
            if not run["compiled"]:
                break
        agreement = _in_new_process(_agreement, out, shares[at], folder / "out-0", shares[0], n_target)
        yield run | {"share": shares[at], "threads": threads, "agreement": agreement}
        if done:
            shutil.rmtree(out)


def run_scale(watch: Watch, arguments: Arguments, out: str, overwrite: bool) -> Record:
    """Write the table and the page to the folder `out`, and return the record."""
    inputs, flags = inputs_of(arguments), arguments["settings"] | {"outputs": arguments["outputs"]}
    flags |= {"features": "X", "labels": "y", "domain": arguments["files"].get("domain") and "domain"}
    with (
        one_file(urls.join(out, TABLE), inputs, overwrite) as (table, scratch),
        one_file(urls.join(out, PAGE), inputs, overwrite) as (page, _),
    ):
        watch.progress("sampling the rows", None, 0, 1)
        whole, opening, shares = _in_new_process(_sample, arguments, scratch)
        study = study_of(whole, opening, list(_runs(watch, shares, whole.n_target, flags, scratch)))
        with table.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(table_of(study))
        files = inputs[: 1 + bool(arguments["target"])]
        page.write_text(scaling_page(study, files), encoding="utf-8", errors="backslashreplace")
    return study | {"out": out, "written": [TABLE, PAGE]}
