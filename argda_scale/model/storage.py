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
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from argda_scale import __version__
from argda_scale.class_scores import Readout
from argda_scale.domains import DomainNames
from argda_scale.errors import BudgetError, InputError
from argda_scale.execution.machine import format_size, free_bytes
from argda_scale.io import urls
from argda_scale.io.readers import cut
from argda_scale.io.zarr_stores import open_store
from argda_scale.model.drift import AXES, MOST_CENTRES, Reference
from argda_scale.model.exemplars import Exemplars, most_exemplars
from argda_scale.model.fitted import Model
from argda_scale.model.old_formats import OldSafeguard, check_without_checksums
from argda_scale.panel.outlier_score import OutlierScore, answer_labels
from argda_scale.panel.pooling import Panel
from argda_scale.preprocessing.features import Projection, matrix_arrays, stored_matrix
from argda_scale.settings import MAX_CLASSES, MAX_DOMAINS, MAX_FEATURES, MAX_LANDMARKS, MAX_NEIGHBORS, MAX_RANK

VERSION = 5
_PATH = re.compile(r"[/\\]|\w\.[A-Za-z]")
_WITHHELD = "The fit had a doubt that may name a file, and so is not saved; its warnings or its run.json have it."
_TARGET_ROWS, _SOURCE_ROWS, _TARGET_ROWS_A_CLASS = 50_000, 5_000, 8
FORMAT = "argda-model"
_CHECKSUMS, _FIRST_WITH_CHECKSUMS = "attributes_sha256", 4
_HIDDEN = ".argda-saving"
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
    domain_names: DomainNames = field(default_factory=DomainNames)
    encoding: dict[str, Any] | None = None  # of a table's columns
    decisions: dict[str, Any] | None = None  # what the fit decided from the data
    domain_column: dict[str, Any] | None = None  # of a fit on files: its `name`, and its values in the `target`
    class_shares: list[float] | None = None  # of the fitted target
    assessment: dict[str, Any] | None = None
    counts: bool | None = None  # whether the fitted rows were raw counts of genes, if that is known
    calibration: dict[str, Any] | None = None  # what an audit found
    exemplars: Exemplars | None = None  # for `update`. A model of a format before 4 has neither
    reference: Reference | None = None  # for `drift`
    file_hints: dict[str, Any] = field(default_factory=dict)  # how the fit read its files, such as their `id` column
    inherited: dict[str, Any] | None = None  # if an update kept the `model` before it: that model's `calibration`

    @property
    def unknown(self) -> Any:
        return self.settings.get("unknown")

    @property
    def answers(self) -> np.ndarray:
        """Every label that a row can get: the classes, and `unknown` if it is set."""
        return answer_labels(self.classes, self.unknown)

    @property
    def needs_baseline(self) -> bool:
        """Whether the user's own model has weight in the panel, and so should be given with new rows too."""
        panel = self.model.panel
        return panel is not None and panel.weight < 1 and panel.user_weight > 0

    def calibration_for(self, has_baseline: bool) -> dict[str, Any] | None:
        """The calibration that holds for new rows: that of an audit of the same panel of members."""
        if self.needs_baseline and not has_baseline:
            return None
        return self.inherited["calibration"] if self.inherited else self.calibration

    def set_calibration(self, has_baseline: bool) -> dict[str, Any]:
        """The calibration for the prediction sets of new rows, or an error that says why there is none."""
        if calibration := self.calibration_for(has_baseline):
            return calibration
        if self.calibration_for(True):
            raise InputError(
                "This model was audited with a baseline, and its prediction sets would not cover without it; "
                "give your model or its probabilities again, as baseline= or --baseline."
            )
        if self.inherited:
            raise InputError(
                "This model has not been calibrated for new rows: its last update left the model before to predict. "
                "Update it on a full batch, and audit that."
            )
        raise InputError(
            "This model has not been calibrated; label the rows of `audit` and give them to `calibrate`, "
            "or run `argda score --apply` on its result."
        )


def _plain_fields(kind: Any, *others: str) -> list[str]:
    """The fields of a dataclass, but for the `others`, which have stored forms of their own."""
    return [part.name for part in fields(kind) if part.name not in others]


_ATTRIBUTES = _plain_fields(Saved, "model", "classes", "domain_names", "exemplars", "reference")
_MODEL_FIELDS = _plain_fields(Model, "projection", "readout", "panel", "detector", "old", "domain_factors")
# The attributes that earlier formats lack.
_ADDED: dict[str, Any] = {"same_within": 0.0, "class_weights": None, "kept_lists": None}
_ADDED_AFTER_1: dict[str, Any] = {"offsets": None, "tilts": None, "roster": {}}


def write_model(path: str | os.PathLike[str], saved: Saved) -> None:
    """Write the whole model, then put it in place: one file if the name ends in .zip, and otherwise a folder.

    Only an empty folder or an earlier model is ever replaced.
    """
    place, (arrays, attributes) = urls.locate(path), _flatten(saved)
    if (stranger := next(foreign_files(place), None)) is not None:
        raise InputError(f"{stranger} is not part of a saved model; move it, or save to another path.")
    attributes["sha256"] = {name: _digest(values) for name, values in arrays.items()}
    attributes["array_types"] = {name: _array_type(values) for name, values in arrays.items()}
    attributes[_CHECKSUMS] = {name: _json_digest(value) for name, value in attributes.items()}
    with (_uploading if urls.is_url(place) else _swapping)(place) as new:
        with closing(ZipStore(new, mode="w") if place.lower().endswith(".zip") else LocalStore(new)) as store:
            group = zarr.create_group(store, attributes=attributes, zarr_format=3)
            for name, values in arrays.items():
                _write_array(group, name, values)
        if new.is_file():
            with open(new, "rb+") as file:
                os.fsync(file.fileno())


def _require_free(size: int) -> None:
    if size > (free := free_bytes()):
        raise BudgetError(f"Loading the model needs {format_size(size)}, and {format_size(free)} is free; free some.")


def read_model(
    path: str | os.PathLike[str], require: Callable[[int], None] = _require_free, exemplars: bool = True
) -> Saved:
    """Load a model. `require` first gets the bytes that this takes, and may refuse. An update needs `exemplars`."""
    place = urls.locate(path)
    if not urls.exists(place):
        raise InputError(f"{place} does not exist; give the path of a saved model.")
    with _open_group(place) as group:
        if group is None:
            inner = urls.join(place, "model.zarr")
            wanted = inner if urls.exists(inner) else "a folder or file that `save` wrote"
            raise InputError(f"{place} is not a saved model, or is damaged; give {wanted}.")
        attributes: dict[str, Any] = dict(group.attrs)
        if attributes["format_version"] > VERSION:
            raise InputError(
                f"{place} has format version {attributes['format_version']}, from argda-scale "
                f"{attributes.get('argda_version')}. This is {__version__}, which reads up to version {VERSION}; "
                "upgrade argda-scale."
            )
        try:
            return _unflatten(group, attributes, require, exemplars)
        except BudgetError:
            raise
        except (KeyError, TypeError, ValueError, FileNotFoundError, zipfile.BadZipFile, zlib.error) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"The model {place} is damaged ({cause}); copy or save it again.") from None


def _unflatten(group: zarr.Group, attributes: Any, require: Callable[[int], None], exemplars: bool) -> Saved:
    """Read the arrays once their metadata has passed every check."""
    digests = attributes["sha256"]
    stored = {name: zarr.open_array(group.store_path / name, mode="r") for name in digests}
    _check_limits({name: array.shape for name, array in stored.items()}, attributes)
    _check_attributes(attributes, stored)
    stored = {name: array for name, array in stored.items() if exemplars or not name.startswith("exemplar_")}
    chunk = max((math.prod(array.chunks) * array.dtype.itemsize for array in stored.values()), default=0)
    require(sum(array.nbytes for array in stored.values()) + 3 * chunk)  # a chunk is copied as it is read
    return _restore({name: _read_array(array, digests[name]) for name, array in stored.items()}, attributes)


def _restore(arrays: dict[str, np.ndarray], attributes: dict[str, Any]) -> Saved:
    """The reverse of `_flatten`, for every format."""
    stored: dict[str, Any] = _ADDED | attributes | arrays
    if attributes["format_version"] == 1:  # its kept probabilities are scores with factors of 1
        scores = arrays["kept_proba"]
        stored |= _ADDED_AFTER_1 | {"kept_scores": scores, "factors": np.ones(scores.shape[1], np.float32)}
    projection, exemplars = Projection.from_arrays(arrays), _stored_fields(Exemplars, "exemplar", arrays)
    if exemplars:
        shape = len(exemplars["labels"]), stored["n_features"]
        exemplars["rows"] = stored_matrix(arrays, "exemplar_rows", "exemplar", shape)
    model = Model(
        projection,
        readout=Readout(stored["factors"]),
        domain_factors=stored["tilts"],
        panel=Panel.from_stored(arrays, stored["panel"]) if stored.get("panel") else None,
        detector=OutlierScore.from_arrays(arrays),
        old=OldSafeguard.from_arrays(arrays, projection.features.unit),
        **{name: stored[name] for name in _MODEL_FIELDS},
    )
    return Saved(
        model,
        _decode_classes(attributes),
        exemplars=Exemplars(**exemplars) if exemplars else None,
        reference=Reference(**reference) if (reference := _stored_fields(Reference, "drift", arrays)) else None,
        domain_names=DomainNames(**stored["roster"]),
        **{name: attributes[name] for name in _ATTRIBUTES if name in attributes},
    )


def _stored_fields(kind: Any, prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: arrays[key] for name in _plain_fields(kind) if (key := f"{prefix}_{name}") in arrays}


def _flatten(saved: Saved) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The group's arrays and its attributes."""
    model = saved.model
    arrays = model.projection.to_arrays() | {"factors": model.readout.factors}
    arrays |= model.old.arrays if model.old else {}
    arrays |= model.detector.to_arrays() if model.detector else {}
    for prefix, record in (("exemplar", saved.exemplars), ("drift", saved.reference)):
        for name, values in vars(record).items() if record else ():
            arrays |= {} if values is None else matrix_arrays(values, f"{prefix}_{name}", prefix)
    attributes = {"format": FORMAT, "format_version": VERSION, "argda_version": __version__}
    attributes |= _encode_classes(saved.classes) | {name: getattr(saved, name) for name in _ATTRIBUTES}
    attributes["assessment"] = saved.assessment and _without_paths(saved.assessment)
    attributes["roster"] = asdict(saved.domain_names)
    if model.panel:
        more, attributes["panel"] = model.panel.stored()
        arrays |= more
    parts: dict[str, Any] = {name: getattr(model, name) for name in _MODEL_FIELDS} | {"tilts": model.domain_factors}
    for name, value in parts.items():
        (arrays if isinstance(value, np.ndarray) else attributes)[name] = value
    return arrays, json.loads(json.dumps(attributes, default=_plain))


def _without_paths(assessment: dict[str, Any]) -> dict[str, Any]:
    """The assessment without the doubts that name a file, since a model is made to be handed on."""
    for text in filter(_PATH.search, assessment.get("doubts", ())):
        doubts = [each.replace(text, _WITHHELD) for each in assessment["doubts"]]
        assessment = assessment | {"reason": assessment["reason"].replace(text, _WITHHELD), "doubts": doubts}
    return assessment


def _plain(value: Any) -> Any:
    """An object that JSON cannot hold, such as a classifier among the settings, is recorded by its repr."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _encode_classes(classes: np.ndarray) -> dict[str, Any]:
    """The labels as JSON values, and the type that restores them."""
    values = (classes.astype(np.int64) if classes.dtype.kind in "mM" else classes).tolist()
    if are_bytes := isinstance(values[0], bytes):
        values = [value.decode("latin-1") for value in values]
    if not isinstance(values[0], str | int | float):
        raise InputError(f"Labels of type {type(values[0]).__name__} cannot be saved; fit with numbers or text.")
    dtype = "T" if classes.dtype.kind == "T" else classes.dtype.str
    return {"classes": values, "classes_dtype": dtype, "classes_are_bytes": are_bytes}


def _decode_classes(attributes: dict[str, Any]) -> np.ndarray:
    values = attributes["classes"]
    if attributes["classes_are_bytes"]:
        values = [value.encode("latin-1") for value in values]
    return np.array(values, attributes["classes_dtype"])


def most_kept(n_classes: int) -> tuple[int, int]:
    """The source rows and the target rows that a model may keep."""
    return max(_SOURCE_ROWS, n_classes), max(_TARGET_ROWS, _TARGET_ROWS_A_CLASS * n_classes)


def _check_limits(shapes: Mapping[str, tuple[int, ...]], attributes: Mapping[str, Any]) -> None:
    """Raise ValueError for a size that no fit gives."""
    features, classes = attributes["n_features"], len(attributes["classes"])
    mapped = MAX_LANDMARKS if "normalization" in shapes else features
    anchors, recent = most_exemplars(classes)
    kept, remembered = sum(most_kept(classes)), anchors + 2 * recent
    limits = {
        "kept_rows": (kept, MAX_RANK),
        "kept_lists": (kept,),
        "kept_scores": (kept, MAX_CLASSES),
        "kept_proba": (kept, MAX_CLASSES),
        "mapping": (MAX_RANK, MAX_RANK),
        "origin": (MAX_RANK,),
        "mean": (mapped,),
        "basis": (mapped, MAX_RANK),
        "shift": (MAX_DOMAINS + 2, features),
        "scale": (MAX_DOMAINS + 2, features),
        "landmarks": (MAX_LANDMARKS, features),
        "normalization": (MAX_LANDMARKS, MAX_LANDMARKS),
        "exemplar_rows": (remembered, features),
        "exemplar_origins": (anchors, features),
        "exemplar_labels": (remembered,),
        "outlier_anchors": (4_096, 65),
        "outlier_levels": (4_096,),
        "drift_columns": (5, features),
        "drift_centres": (MOST_CENTRES, AXES),
    }
    claims = [
        ("it", features, "features", MAX_FEATURES),
        ("it", classes, "classes", MAX_CLASSES),
        ("it", attributes["n_neighbors"], "neighbours", MAX_NEIGHBORS),
    ]
    for name, most in limits.items():
        claims += [(name, *claim) for claim in zip(shapes.get(name, ()), ("rows", "columns"), most, strict=False)]
    for owner, size, unit, limit in claims:
        if size > limit:
            raise ValueError(f"{owner} claims {size:,} {unit}, and the limit is {limit:,}")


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
def _open_group(path: urls.Place) -> Iterator[zarr.Group | None]:
    """The group of the saved model at `path`, if there is one."""
    with ExitStack() as stack:
        try:
            store, top = open_store(path)
            group = zarr.open_group(stack.enter_context(closing(store)), path=top, mode="r")
            ours = group.attrs.get("format") == FORMAT and isinstance(group.attrs.get("format_version"), int)
        except (FileNotFoundError, NotADirectoryError, TypeError, ValueError, zipfile.BadZipFile):
            ours = False
        yield group if ours else None


def _check_attributes(attributes: dict[str, Any], arrays: dict[str, zarr.Array]) -> None:
    """Raise ValueError if the attributes, or the arrays' types, are not those that were saved."""
    if attributes["format_version"] < _FIRST_WITH_CHECKSUMS and _CHECKSUMS not in attributes:
        return check_without_checksums(attributes, arrays)
    for name, digest in dict(attributes[_CHECKSUMS]).items():
        if _json_digest(attributes[name]) != digest:
            raise ValueError(f"its attribute {name} was changed")
    for name, array in arrays.items():
        if _array_type(array) != attributes["array_types"][name]:
            raise ValueError(f"the shape or type of {name} was changed")


def _read_array(array: zarr.Array, digest: str) -> np.ndarray:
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
    with _open_group(place) as group:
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
