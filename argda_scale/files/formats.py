"""Which module reads which file. Each is imported on use, since its library counts against the budget.

A format is a module of this package with `open_file(path, hints, staging) -> File`, and a line in `_FORMATS`.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from argda_scale.basics import urls
from argda_scale.errors import InputError
from argda_scale.files.base import File, reading
from argda_scale.files.hints import Hints, require_file
from argda_scale.files.staging import UNPACKERS, Staging


@dataclass(frozen=True)
class _Format:
    suffixes: tuple[str, ...]  # the usual one first
    is_text: bool = False  # and so may be compressed
    finds_header: bool = False  # its `open_file` also takes the column names that the file should have
    signature: bytes | None = None  # first bytes that tell it whatever its name


_FORMATS = {
    "text_table": _Format((".csv", ".tsv", ".tab", ".txt", ".dat", ".data"), is_text=True, finds_header=True),
    "workbook": _Format((".xlsx", ".xlsm"), finds_header=True),
    "parquet": _Format((".parquet", ".pq", ".parq"), signature=b"PAR1\x15"),
    "npy": _Format((".npy", ".npz")),
    "zarr_store": _Format((".zarr", ".zip")),
    "hdf5": _Format((".h5", ".hdf5", ".hdf", ".h5ad"), signature=b"\x89HDF\r\n\x1a\n"),
    "cell_ranger": _Format(()),  # a folder
    "matlab": _Format((".mat",)),
    "svmlight": _Format((".svm", ".svmlight", ".libsvm"), is_text=True),
}
_MODULES = {suffix: module for module, each in _FORMATS.items() for suffix in each.suffixes}
_NUMBER = rb"[-+]?(?:[.\d]+(?:e[-+]?\d+)?|nan|inf)"
# `label index:value`, and then another pair, a comment or the end of the line.
_PAIRS = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t]*%b[ \t]+(?:qid|\d+):%b(?:[ \t]+\d+:|[ \t]*(?:#|\r?$))" % (_NUMBER, _NUMBER), re.M | re.I
)


def _module(path: str, staging: Staging) -> str:
    if urls.is_dir(path):
        if any(urls.exists(urls.join(path, name)) for name in urls.ZARR_METADATA):
            return "zarr_store"
        is_counts = any(name.endswith(("matrix.mtx", "matrix.mtx.gz")) for name in urls.names_in(path))
        return "cell_ranger" if is_counts else "parquet"
    with urls.open_binary(path) as file:
        head = file.read(16)
    for name, each in _FORMATS.items():
        if each.signature and head.startswith(each.signature):
            return name
    compressed = Path(path).suffix.lower() in UNPACKERS
    suffix = Path(Path(path).stem if compressed else path).suffix.lower()
    module = _MODULES.get(suffix)
    if suffix in ("", ".txt", ".dat", ".data", ".t") and _has_pairs(path, staging):
        return "svmlight"
    if suffix == ".mtx":
        raise InputError(f"{path} names neither cells nor genes; give Cell Ranger's whole folder, or an .h5ad file.")
    if module and compressed and not _FORMATS[module].is_text:
        raise InputError(f"{path} is compressed, and only text is read so; unpack it first.")
    if module is None:
        raise InputError(
            f"{path} is of a kind that argda does not read; save it as one of "
            f"{', '.join(each.suffixes[0] for each in _FORMATS.values() if each.suffixes)}, under a name that ends so."
        )
    return module


def _has_pairs(path: str, staging: Staging) -> bool:
    """svmlight files have no suffix of their own."""
    with staging.unpacked(path) as (stream, _):
        return bool(_PAIRS.search(stream.read(2**16)))


def open_file(path: str | File, hints: Hints, staging: Staging, known: Collection[str] = ()) -> File:
    """Open a file and read its table of contents. `known` are the column names that it should have."""
    if isinstance(path, File):
        return path
    require_file(path)
    with reading(path):
        module = _module(path, staging)
        extra = (known,) if _FORMATS[module].finds_header else ()
        return import_module(f"argda_scale.files.{module}").open_file(path, hints, staging, *extra)
