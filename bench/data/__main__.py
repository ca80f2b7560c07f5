"""Build the benchmarks' data from public sources, and check it: `python -m bench.data FOLDER [NAME ...] [--check]`.

Files that are there are checked and never replaced. For those that it cannot fetch, it prints the origin and the shape:
save each with `numpy.savez`, as `X`, one row a sample, and `y`, from 0. A built file may hold another sample of rows
than the one behind the manual's figures, so scores can differ a little. Each data set keeps its own terms of use.
"""

import argparse
import sys
from http.client import HTTPException
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from scipy import io, sparse

from bench.data.catalogue import CATALOGUE, DataSet
from bench.families import chosen

_UNUSABLE = (OSError, EOFError, HTTPException, BadZipFile, KeyError, ValueError, io.matlab.MatReadError)


def shape_of(path: Path) -> tuple[int, ...]:
    if path.suffix == ".csv":
        return pd.read_csv(path, sep=None, engine="python").shape
    if path.suffix == ".mat":
        return io.loadmat(path, spmatrix=False)["Xs"].shape
    if path.suffix == ".npy":
        return np.load(path).shape
    if path.name.endswith("_X.npz"):
        return sparse.load_npz(path).shape
    with np.load(path) as arrays:
        shape, labels = arrays["X"].shape, arrays["y"]
    if labels.shape != shape[:1]:
        raise ValueError(f"X has {shape[0]:,} rows, and y the shape {labels.shape}")
    return shape


def fault_of(path: Path, expected: tuple[int, ...]) -> str | None:
    try:
        shape = shape_of(path)
    except _UNUSABLE as error:
        return f"cannot be used: {error}"
    return None if shape == expected else f"has the shape {shape}, not {expected}"


def build(folder: Path, data: DataSet) -> None:
    """A file takes its name once it is whole and has the right shape."""
    for name, contents in data.recipe():
        if (path := folder / name).exists():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{path.name}")
        if isinstance(contents, pd.DataFrame):
            contents.to_csv(partial, index=False)
        else:
            np.savez_compressed(partial, **contents)
        if fault := fault_of(partial, data.shapes[name]):
            partial.unlink()
            raise ValueError(f"{name} {fault}")
        partial.replace(path)


def settle(folder: Path, data: DataSet, fetch: bool) -> tuple[list[str], dict[str, tuple[int, ...]]]:
    """Build what is missing, if that can be done. Returns the faults, and the files that are still missing."""
    faults = []
    if fetch and data.recipe and not all((folder / name).exists() for name in data.shapes):
        try:
            build(folder, data)
        except _UNUSABLE as error:
            faults.append(f"could not be built: {error}")
    missing = {name: shape for name, shape in data.shapes.items() if not (folder / name).exists()}
    for name, shape in data.shapes.items():
        if name not in missing and (fault := fault_of(folder / name, shape)):
            faults.append(f"{name} {fault}")
    return faults, missing


def main(arguments: list[str] | None = None) -> int:
    """It fails for a download that failed or a file that is wrong, but not for data that it has no way to fetch."""
    parser = argparse.ArgumentParser(prog="python -m bench.data", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(CATALOGUE)}; all if none is named")
    parser.add_argument("--check", action="store_true", help="download nothing")
    options, failed, ready = parser.parse_args(arguments), False, 0
    names = chosen(CATALOGUE, options.names)
    for name in names:
        data = CATALOGUE[name]
        faults, missing = settle(options.folder, data, not options.check)
        if missing:
            print(f"{name}: incomplete{'' if data.recipe else ', and not fetched by this command'}. From {data.origin}")
        else:
            print(f"{name}: {'faulty' if faults else 'ready'}")
        lacking = [f"{file} is missing: {' × '.join(f'{n:,}' for n in shape)}" for file, shape in missing.items()]
        print(end="".join(f"    {line}\n" for line in faults + lacking), flush=True)
        failed, ready = failed or bool(faults), ready + (not faults and not missing)
    print(f"{ready} of {len(names)} data sets are ready in {options.folder}.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
