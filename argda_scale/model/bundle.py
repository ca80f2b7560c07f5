"""A model's arrays and attributes on disk: a Zarr group, in a folder or in one zip file."""

import hashlib
import math
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from argda_scale.basics.spans import cut
from argda_scale.blocks.stores import open_store
from argda_scale.errors import InputError

FORMAT = "argda-model"
_CHUNK_VALUES = 2**18
_ARRAY_FILE = re.compile(r"zarr\.json|c(\.\d+)+")


def write_bundle(path: Path, arrays: dict[str, np.ndarray], attributes: dict[str, Any]) -> None:
    """Write beside `path`, then swap it in. Only an empty folder or an earlier model is ever replaced."""
    place = path.resolve()
    if (stranger := next(_foreign_paths(place), None)) is not None:
        raise InputError(f"{stranger} is not part of a saved model; move it, or save to another path.")
    attributes = attributes | {"sha256": {name: _digest(values) for name, values in arrays.items()}}
    place.parent.mkdir(parents=True, exist_ok=True)
    beside = Path(tempfile.mkdtemp(prefix=".argda-saving-", dir=place.parent))
    new, old = beside / "new", beside / "old"
    try:
        with closing(ZipStore(new, mode="w") if path.suffix.lower() == ".zip" else LocalStore(new)) as store:
            group = zarr.create_group(store, attributes=attributes, zarr_format=3)
            for name, values in arrays.items():
                _write_array(group, name, values)
        if new.is_file():
            with open(new, "rb+") as file:
                os.fsync(file.fileno())
        if place.exists() and (place.is_dir() or new.is_dir()):  # only a file replaces a file in one step
            place.rename(old)
        new.replace(place)
    finally:
        if old.exists() and not place.exists():
            old.rename(place)
        shutil.rmtree(beside)


@contextmanager
def open_bundle(path: Path) -> Iterator[zarr.Group | None]:
    """The group of the saved model at `path`, if there is one."""
    with ExitStack() as stack:
        try:
            store, top = open_store(path)
            group = zarr.open_group(stack.enter_context(closing(store)), path=top, mode="r")
            ours = group.attrs.get("format") == FORMAT and isinstance(group.attrs.get("format_version"), int)
        except (FileNotFoundError, NotADirectoryError, TypeError, ValueError, zipfile.BadZipFile):
            ours = False
        yield group if ours else None


def stored_arrays(group: zarr.Group) -> dict[str, zarr.Array]:
    """By name. Only their metadata is read."""
    digests: Any = group.attrs["sha256"]
    return {name: zarr.open_array(group.store_path / name, mode="r") for name in digests}


def loading_bytes(arrays: dict[str, zarr.Array]) -> int:
    """The arrays as they claim to be, and the copies of a chunk being read. Zarr stores no chunk of zeros."""
    chunks = (math.prod(array.chunks) * array.dtype.itemsize for array in arrays.values())
    return sum(array.nbytes for array in arrays.values()) + 3 * max(chunks, default=0)


def read_array(array: zarr.Array, digest: str) -> np.ndarray:
    """Checked against its checksum, since Zarr reads a lost chunk as zeros."""
    values = np.empty(array.shape, array.dtype)
    for start, stop in cut(0, len(values), array.chunks[0]):
        values[start:stop] = array[start:stop]
    if _digest(values) != digest:
        raise ValueError(f"a chunk of {array.basename} is missing or changed")
    return values


def _foreign_paths(place: Path) -> Iterator[Path]:
    """What replacing `place` would delete, besides the files of a model."""
    if not place.exists():
        return
    with open_bundle(place) as group:
        arrays: Any = None if group is None else group.attrs.get("sha256", ())
    if arrays is None:
        yield from sorted(place.iterdir()) if place.is_dir() else [place]
        return
    for path in _contents(place):
        first, *rest = path.parts
        if not (path == PurePath("zarr.json") or (first in arrays and all(map(_ARRAY_FILE.fullmatch, rest)))):
            yield place / path


def _contents(place: Path) -> list[PurePath]:
    if place.is_dir():
        return sorted(path.relative_to(place) for path in place.rglob("*"))
    with zipfile.ZipFile(place) as archive:
        return list(map(PurePath, archive.namelist()))


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data).hexdigest()


def _write_array(group: zarr.Group, name: str, values: np.ndarray) -> None:
    rows = max(1, min(len(values), _CHUNK_VALUES // math.prod(values.shape[1:])))
    array = group.create_array(
        name,
        shape=values.shape,
        chunks=(rows, *values.shape[1:]),
        dtype=values.dtype,
        compressors=None,
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    for start, stop in cut(0, len(values), rows):  # Zarr would hold copies of many chunks at once
        array[start:stop] = values[start:stop]
