"""A model's arrays and attributes as they are stored: a Zarr group, in a folder or in one zip file, with checksums."""

import hashlib
import json
import math
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.io.readers import cut
from argda_scale.io.zarr_stores import open_store

FORMAT = "argda-model"
_CHECKSUMS, _FIRST_WITH_CHECKSUMS = "attributes_sha256", 4
_HIDDEN = ".argda-saving"
_CHUNK_VALUES = 2**18
_ARRAY_FILE = re.compile(r"zarr\.json|c(\.\d+)+")


def write_bundle(path: urls.Place, arrays: dict[str, np.ndarray], attributes: dict[str, Any]) -> None:
    """Write the whole model, then put it in place. Only an empty folder or an earlier model is ever replaced."""
    path = urls.locate(path)
    if (stranger := next(foreign_files(path), None)) is not None:
        raise InputError(f"{stranger} is not part of a saved model; move it, or save to another path.")
    attributes = attributes | {"sha256": {name: _digest(values) for name, values in arrays.items()}}
    attributes["array_types"] = {name: _array_type(values) for name, values in arrays.items()}
    attributes[_CHECKSUMS] = {name: _json_digest(value) for name, value in attributes.items()}
    with (_uploading if urls.is_url(path) else _swapping)(path) as new:
        with closing(ZipStore(new, mode="w") if path.lower().endswith(".zip") else LocalStore(new)) as store:
            group = zarr.create_group(store, attributes=attributes, zarr_format=3)
            for name, values in arrays.items():
                _write_array(group, name, values)
        if new.is_file():
            with open(new, "rb+") as file:
                os.fsync(file.fileno())


@contextmanager
def _swapping(path: str) -> Iterator[Path]:
    """A path beside `path`, which takes its place afterwards."""
    (place := Path(path).resolve()).parent.mkdir(parents=True, exist_ok=True)
    beside = Path(tempfile.mkdtemp(prefix=".argda-saving-", dir=place.parent))
    new, old = beside / "new", beside / "old"
    try:
        yield new
        if place.exists() and (place.is_dir() or new.is_dir()):  # only a file replaces a file in one step
            place.rename(old)
        new.replace(place)
    finally:
        if old.exists() and not place.exists():
            old.rename(place)
        shutil.rmtree(beside)


@contextmanager
def _uploading(url: str) -> Iterator[Path]:
    """A local path, which is uploaded afterwards. A zip file arrives in one step.

    A folder cannot, so it first goes to a hidden folder in an earlier model, which a failed upload then leaves whole.
    The checksums warn a reader that comes while the store copies it over.
    """
    with tempfile.TemporaryDirectory(prefix="argda-saving-") as folder:
        yield (new := Path(folder, "new"))
        if new.is_file():
            urls.copy_file(new, url)
            return
        hidden = urls.join(url, _HIDDEN)
        urls.remove(hidden if urls.is_dir(url) else url)
        urls.copy(new, hidden)
        for name in set(urls.names_in(url)) - {_HIDDEN, "zarr.json"}:
            urls.remove(urls.join(url, name))
        urls.copy_file(new / "zarr.json", urls.join(url, "zarr.json"))  # first: it says which files are ours
        urls.copy(hidden, url)
        urls.remove(hidden)


@contextmanager
def open_bundle(path: urls.Place) -> Iterator[zarr.Group | None]:
    """The group of the saved model at `path`, if there is one."""
    with ExitStack() as stack:
        try:
            store, top = open_store(path)
            group = zarr.open_group(stack.enter_context(closing(store)), path=top, mode="r")
            ours = group.attrs.get("format") == FORMAT and isinstance(group.attrs.get("format_version"), int)
        except (FileNotFoundError, NotADirectoryError, TypeError, ValueError, zipfile.BadZipFile):
            ours = False
        yield group if ours else None


def check_attributes(group: zarr.Group, arrays: dict[str, zarr.Array]) -> None:
    """Raise ValueError if the attributes, or the arrays' types, are not those that were saved."""
    attributes: dict[str, Any] = dict(group.attrs)
    if attributes["format_version"] < _FIRST_WITH_CHECKSUMS and _CHECKSUMS not in attributes:
        return _check_agreement(attributes, arrays)
    for name, digest in dict(attributes[_CHECKSUMS]).items():
        if _json_digest(attributes[name]) != digest:
            raise ValueError(f"its attribute {name} was changed")
    for name, array in arrays.items():
        if _array_type(array) != attributes["array_types"][name]:
            raise ValueError(f"the shape or type of {name} was changed")


def _check_agreement(attributes: dict[str, Any], arrays: dict[str, zarr.Array]) -> None:
    """Without checksums, the attributes can only be held against each other and the arrays."""
    classes, names = attributes["classes"], attributes["feature_names"]
    n_classes = arrays["factors" if "factors" in arrays else "kept_proba"].shape[-1]
    if len(classes) != n_classes:
        raise ValueError(f"it names {len(classes):,} classes, and its arrays have {n_classes:,}")
    if not all(before < after for before, after in pairwise(classes)):
        raise ValueError("its classes are not in the order in which every fit saves them")
    n_features = arrays["landmarks" if "landmarks" in arrays else "mean"].shape[-1]
    if attributes["n_features"] != n_features or (names is not None and len(names) != n_features):
        raise ValueError(f"its arrays have {n_features:,} features, and its attributes another number")
    if attributes["n_neighbors"] < 1 or not attributes["bandwidth"] >= 0:
        raise ValueError("its n_neighbors or bandwidth is one that no fit gives")


def stored_arrays(group: zarr.Group) -> dict[str, zarr.Array]:
    """The model's arrays by name. Only their metadata is read."""
    digests: Any = group.attrs["sha256"]
    return {name: zarr.open_array(group.store_path / name, mode="r") for name in digests}


def loading_bytes(arrays: dict[str, zarr.Array]) -> int:
    """The memory of the arrays at their declared shapes, and of the copies of one chunk as it is read."""
    chunks = (math.prod(array.chunks) * array.dtype.itemsize for array in arrays.values())
    return sum(array.nbytes for array in arrays.values()) + 3 * max(chunks, default=0)


def read_array(array: zarr.Array, digest: str) -> np.ndarray:
    """Read an array and verify its checksum, since Zarr reads a lost chunk as zeros."""
    values = np.empty(array.shape, array.dtype)
    for start, stop in cut(0, len(values), array.chunks[0]):
        values[start:stop] = array[start:stop]
    if _digest(values) != digest:
        raise ValueError(f"a chunk of {array.basename} is missing or changed")
    return values


def foreign_files(place: urls.Place) -> Iterator[str]:
    """What replacing `place` would delete, besides the files of a model."""
    if not urls.exists(place):
        return
    with open_bundle(place) as group:
        arrays: Any = None if group is None else group.attrs.get("sha256", ())
    if urls.is_dir(place):
        names = urls.names_in(place) if arrays is None else list(urls.files_under(place))
    elif arrays is None:
        yield str(place)
        return
    else:
        with urls.open_binary(place) as file, zipfile.ZipFile(file) as archive:
            names = [name.rstrip("/") for name in archive.namelist()]
    for name in names:
        first, *rest = name.split("/")
        ours = arrays is not None and (
            name == "zarr.json" or (first in arrays and all(map(_ARRAY_FILE.fullmatch, rest)))
        )
        if not ours and first != _HIDDEN and not urls.is_clutter(name):
            yield urls.join(place, name)


def _array_type(array: Any) -> str:
    return f"{np.dtype(array.dtype).name}{list(array.shape)}"


def _json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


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
