"""Which module reads which file. Each is imported on use, since its library counts against the budget."""

import re
from collections.abc import Collection
from importlib import import_module
from pathlib import Path

from argda_scale.errors import InputError
from argda_scale.files.base import File, reading
from argda_scale.files.compression import OPENERS, open_bytes
from argda_scale.files.hints import Hints, require_file
from argda_scale.files.staging import Staging

_SUFFIXES = {
    "npy": (".npy", ".npz"),
    "zarr_store": (".zarr", ".zip"),
    "text_table": (".csv", ".tsv", ".tab", ".txt", ".dat", ".data"),
    "parquet": (".parquet", ".pq"),
    "hdf5": (".h5", ".hdf5", ".hdf"),
    "matlab": (".mat",),
    "svmlight": (".svm", ".svmlight", ".libsvm"),
}
_MODULES = {suffix: module for module, suffixes in _SUFFIXES.items() for suffix in suffixes}


def _module(path: Path, staging: Staging) -> str:
    if path.is_dir():
        is_zarr = any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))
        return "zarr_store" if is_zarr else "parquet"
    compressed = path.suffix.lower() in OPENERS
    suffix = (path.with_suffix("") if compressed else path).suffix.lower()
    module = _MODULES.get(suffix)
    if suffix in ("", ".txt", ".dat", ".data", ".t") and _has_pairs(path, staging):
        return "svmlight"
    if module is None or (compressed and module not in ("text_table", "svmlight")):
        raise InputError(
            f"{path} is of a kind that argda does not read; save it as Zarr, .npy, .npz, .csv, .tsv, "
            ".parquet, .h5, .mat or .svm, under a name that ends so."
        )
    return module


def _has_pairs(path: Path, staging: Staging) -> bool:
    """Whether a line starts as `label index:value`. svmlight files have no suffix of their own."""
    with open_bytes(str(path), staging) as (stream, _):
        return bool(re.search(rb"^[-+.\de]+[ \t]+(qid|\d+):[-+.\de]+(\s+\d+:|\s*$)", stream.read(2**16), re.M))


def open_file(path: str, hints: Hints, staging: Staging, known: Collection[str] = ()) -> File:
    """Open a file and read its table of contents. `known` are the column names that it should have."""
    require_file(path)
    with reading(path):
        module = _module(Path(path), staging)
        extra = (known,) if module == "text_table" else ()
        return import_module(f"argda_scale.files.{module}").open_file(path, hints, staging, *extra)
