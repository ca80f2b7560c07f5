"""The saved model: a Zarr group of plain arrays, with JSON attributes. docs/formats.md specifies it.

Every release reads all earlier versions. A change that an older release would misread needs a new `VERSION`.
"""

import hashlib
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from argda_scale import __version__
from argda_scale.basics.domains import Roster
from argda_scale.basics.spans import cut
from argda_scale.errors import InputError
from argda_scale.labelling.readout import Readout
from argda_scale.model.fitted import Model
from argda_scale.preparation.features import Projection

FORMAT, VERSION = "argda-model", 2
_CHUNK_VALUES = 2**18
_ARRAY_FILE = re.compile(r"zarr\.json|c(\.\d+)+")


@dataclass(frozen=True)
class Saved:
    """All that outlives a fit. Nothing in it grows with the fitted rows."""

    model: Model
    classes: np.ndarray
    n_features: int
    feature_names: Sequence[str] | None
    settings: dict[str, Any]
    history: list[dict[str, Any]]
    variance_kept: float
    roster: Roster = field(default_factory=Roster)
    encoding: dict[str, Any] | None = None  # of a table's columns
    decisions: dict[str, Any] | None = None  # what the fit decided from the data


_ATTRIBUTES = ("n_features", "feature_names", "settings", "history", "variance_kept", "encoding", "decisions")
_MODEL_PARTS = [part.name for part in fields(Model) if part.name not in ("projection", "readout")]


def write_model(path: str | os.PathLike[str], saved: Saved) -> None:
    """Write beside `path`, then swap it in. Only an empty folder or an earlier model is ever replaced."""
    folder = Path(path).expanduser().resolve()
    if (stranger := next(_foreign_paths(folder), None)) is not None:
        raise InputError(f"{stranger} is not part of a saved model; move it, or save to another path.")
    arrays, attributes = _flatten(saved)
    folder.parent.mkdir(parents=True, exist_ok=True)
    beside = Path(tempfile.mkdtemp(prefix=".argda-saving-", dir=folder.parent))
    new, old = beside / "new", beside / "old"
    try:
        group = zarr.create_group(LocalStore(new), attributes=attributes, zarr_format=3)
        for name, values in arrays.items():
            _write_array(group, name, values)
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(beside)


def read_model(path: str | os.PathLike[str]) -> Saved:
    """Read a model, checking every array against its checksum: Zarr reads a lost chunk as zeros."""
    folder = Path(path).expanduser()
    attributes = _attributes(folder)
    if attributes is None:
        if not folder.exists():
            raise InputError(f"{folder} does not exist; give the path of a saved model.")
        wanted = folder / "model.zarr" if (folder / "model.zarr").exists() else "a folder that `save` wrote"
        raise InputError(f"{folder} is not a saved model, or its zarr.json is damaged; give {wanted}.")
    if attributes["format_version"] > VERSION:
        raise InputError(
            f"{folder} has format version {attributes['format_version']}, from argda-scale "
            f"{attributes.get('argda_version')}. This is {__version__}, which reads up to version {VERSION}; "
            "upgrade argda-scale."
        )
    try:
        arrays = {name: _read_array(folder, name, digest) for name, digest in attributes["sha256"].items()}
        if attributes["format_version"] == 1:
            arrays, attributes = _from_version_1(arrays, attributes)
        projection = Projection.from_arrays(arrays)
        parts: dict[str, Any] = {name: (arrays if name in arrays else attributes)[name] for name in _MODEL_PARTS}
        return Saved(
            Model(projection, readout=Readout(arrays["factors"]), **parts),
            _decode_classes(attributes),
            roster=Roster(**attributes["roster"]),
            **{name: attributes[name] for name in _ATTRIBUTES if name in attributes},
        )
    except (KeyError, TypeError, ValueError, FileNotFoundError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"The model {folder} is damaged ({cause}); copy or save it again.") from None


def _from_version_1(arrays: dict[str, np.ndarray], attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """It had two domains and no readout, and kept probabilities: those are scores with factors of 1."""
    scores = arrays["kept_proba"]
    lacking: dict[str, Any] = {"offsets": None, "tilts": None, "roster": {}}
    return arrays | {"kept_scores": scores, "factors": np.ones(scores.shape[1], np.float32)}, attributes | lacking


def _attributes(folder: Path) -> dict[str, Any] | None:
    """Those of the saved model in `folder`, if there is one."""
    try:
        attributes = dict(zarr.open_group(LocalStore(folder, read_only=True), mode="r").attrs)
    except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):
        return None
    ours = attributes.get("format") == FORMAT and isinstance(attributes.get("format_version"), int)
    return attributes if ours else None


def _foreign_paths(folder: Path) -> Iterator[Path]:
    """What replacing `folder` would delete, besides the files of a model."""
    if not folder.is_dir():
        yield from [folder] * folder.exists()
        return
    attributes = _attributes(folder) or {}
    for path in sorted(folder.iterdir()):
        if path.name in attributes.get("sha256", ()) and path.is_dir():
            yield from (file for file in path.iterdir() if not _ARRAY_FILE.fullmatch(file.name))
        elif not (attributes and path.name == "zarr.json"):
            yield path


def _flatten(saved: Saved) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The group's arrays and its attributes."""
    arrays = saved.model.projection.to_arrays() | {"factors": saved.model.readout.factors}
    attributes = {"format": FORMAT, "format_version": VERSION, "argda_version": __version__}
    attributes |= _encode_classes(saved.classes) | {name: getattr(saved, name) for name in _ATTRIBUTES}
    attributes["roster"] = asdict(saved.roster)
    for name in _MODEL_PARTS:
        part = getattr(saved.model, name)
        (arrays if isinstance(part, np.ndarray) else attributes)[name] = part
    attributes["sha256"] = {name: _digest(values) for name, values in arrays.items()}
    return arrays, json.loads(json.dumps(attributes, default=_plain))


def _plain(value: Any) -> Any:
    """An object that JSON cannot hold, such as a classifier among the settings, is recorded by its repr."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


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


def _read_array(folder: Path, name: str, digest: str) -> np.ndarray:
    array = zarr.open_array(LocalStore(folder, read_only=True), path=name, mode="r")
    values = np.empty(array.shape, array.dtype)
    for start, stop in cut(0, len(values), array.chunks[0]):
        values[start:stop] = array[start:stop]
    if _digest(values) != digest:
        raise ValueError(f"a chunk of {name} is missing or changed")
    return values


def _encode_classes(classes: np.ndarray) -> dict[str, Any]:
    """The labels as JSON values, and the type that restores them."""
    values = (classes.astype(np.int64) if classes.dtype.kind in "mM" else classes).tolist()
    if are_bytes := isinstance(values[0], bytes):
        values = [value.decode("latin-1") for value in values]
    if not isinstance(values[0], str | int | float):
        raise InputError(
            f"Labels of type {type(values[0]).__name__} cannot be saved; fit with numbers or text as labels."
        )
    dtype = "T" if classes.dtype.kind == "T" else classes.dtype.str
    return {"classes": values, "classes_dtype": dtype, "classes_are_bytes": are_bytes}


def _decode_classes(attributes: dict[str, Any]) -> np.ndarray:
    values = attributes["classes"]
    if attributes["classes_are_bytes"]:
        values = [value.encode("latin-1") for value in values]
    return np.array(values, attributes["classes_dtype"])
