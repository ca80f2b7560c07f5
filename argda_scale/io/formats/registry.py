"""Which function opens which file. Its module is imported on use, since its library counts against the budget.

A format is a callable `(path, hints, staging) -> File` in a module of this package, and a line in `_FORMATS`.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.io.formats.base import PARQUET_SUFFIXES, File, reading
from argda_scale.io.hints import Hints, require_file
from argda_scale.io.staging import UNPACKERS, Staging

_FORMATS = {  # the usual suffix first
    "text_table:TextTable": (".csv", ".tsv", ".tab", ".txt", ".dat", ".data"),
    "workbook:Sheet": (".xlsx", ".xlsm"),
    "parquet:open_parquet": PARQUET_SUFFIXES,
    "arrow:open_arrow": (".arrow", ".feather", ".ipc", ".arrows", ".jsonl", ".ndjson", ".json"),
    "tensors:open_tensors": (".npy", ".npz", ".safetensors"),
    "zarr_arrays:open_zarr": (".zarr", ".zip"),
    "hdf5:open_hdf5": (".h5", ".hdf5", ".hdf", ".h5ad"),
    "hdf5:open_matlab": (".mat",),
    "tensors:open_svmlight": (".svm", ".svmlight", ".libsvm"),
}
# These formats go by many suffixes, or none.
_SIGNATURES = {b"PAR1\x15": "parquet:open_parquet", b"\x89HDF\r": "hdf5:open_hdf5", b"ARROW": "arrow:open_arrow"}
# What a folder may hold besides Parquet.
_SHARDS = {"tensors:open_tensors": (".npy", ".safetensors"), "arrow:open_arrow": _FORMATS["arrow:open_arrow"][:-1]}
_PICKLES = {  # and the Python that loads each as an array
    (".pt", ".pth"): "torch.load({!r}, map_location='cpu').detach().float().numpy()",
    (".pkl", ".pickle"): "pandas.read_pickle({!r})",
    (".joblib",): "joblib.load({!r})",
}
_NUMBER = rb"[-+]?(?:[.\d]+(?:e[-+]?\d+)?|nan|inf)"
# `label index:value`, and then another pair, a comment or the end of the line.
_PAIRS = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t]*%b[ \t]+(?:qid|\d+):%b(?:[ \t]+\d+:|[ \t]*(?:#|\r?$))" % (_NUMBER, _NUMBER), re.M | re.I
)


def _refuse_pickle(path: str) -> None:
    for suffixes, load in _PICKLES.items():
        if path.lower().endswith(suffixes):
            raise InputError(
                f"{path} is a pickle, and opening one runs whatever code it holds. If you trust it, convert it in "
                f"Python: import numpy, {load.partition('.')[0]}; "
                f"numpy.save({Path(path).stem + '.npy'!r}, {load.format(str(path))})"
            )


def _folder_opener(path: str) -> str:
    """Parquet, unless the folder has more files of another kind than it has Parquet files and subfolders."""
    names = [name for name in urls.names_in(path) if not name.startswith((".", "_"))]
    if any(name.endswith(("matrix.mtx", "matrix.mtx.gz")) for name in names):
        return "anndata_store:open_count_folder"
    if "dataset_dict.json" in names or {"state.json", "dataset_info.json"} <= set(names):
        return "arrow:open_arrow"
    kinds = {"parquet:open_parquet": ("", *PARQUET_SUFFIXES), **_SHARDS}
    suffixes = ["" if "=" in name else Path(name).suffix.lower() for name in names]
    counts = {opener: sum(suffix in kinds[opener] for suffix in suffixes) for opener in kinds}
    if not any(counts.values()):
        for name in names:
            _refuse_pickle(urls.join(path, name))
    return max(counts, key=counts.__getitem__)


def _opener(path: str, staging: Staging) -> str:
    if urls.is_dir(path):
        if any(urls.exists(urls.join(path, name)) for name in urls.ZARR_METADATA):
            return "zarr_arrays:open_zarr"
        return _folder_opener(path)
    with urls.open_ranged(staging.seekable(path)) as file:
        if opener := _SIGNATURES.get(file.read(5)):
            return opener
    compressed = Path(path).suffix.lower() in UNPACKERS
    suffix = Path(Path(path).stem if compressed else path).suffix.lower()
    if suffix in ("", ".txt", ".dat", ".data", ".t"):  # svmlight has no suffix of its own
        with staging.unpacked(path) as (stream, _):
            if _PAIRS.search(stream.read(2**16)):
                return "tensors:open_svmlight"
    _refuse_pickle(path)
    if suffix == ".mtx":
        raise InputError(f"{path} names neither cells nor genes; give Cell Ranger's whole folder, or an .h5ad file.")
    if not (opener := next((name for name, suffixes in _FORMATS.items() if suffix in suffixes), None)):
        raise InputError(
            f"{path} is of a kind that argda does not read; save it as one of "
            f"{', '.join(suffixes[0] for suffixes in _FORMATS.values())}, .jsonl, under a name that ends so."
        )
    if compressed and opener not in ("text_table:TextTable", "tensors:open_svmlight") and "json" not in suffix:
        raise InputError(f"{path} is compressed, and only text is read so; unpack it first.")
    return opener


def open_file(path: str | File, hints: Hints, staging: Staging, expected: Collection[str] = ()) -> File:
    """Open a file and read its table of contents. `expected` are the column names that it should have."""
    if isinstance(path, File):
        return path
    require_file(path := urls.locate(path))
    with reading(path):
        opener = resolve_name(f"argda_scale.io.formats.{_opener(path, staging)}")
        return opener(path, replace(hints, expected=tuple(expected)), staging)
