"""The saved model: a Zarr group of plain arrays, with JSON attributes. docs/formats.md specifies it.

Every release reads all earlier versions. A change that an older release would misread needs a new `VERSION`.
"""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np
import zarr

from argda_scale import __version__
from argda_scale.domains import DomainNames
from argda_scale.errors import BudgetError, InputError
from argda_scale.execution.machine import format_size, free_bytes
from argda_scale.io import urls
from argda_scale.method.labelling.readout import Readout
from argda_scale.model.bundle import (
    FORMAT,
    check_attributes,
    loading_bytes,
    open_bundle,
    read_array,
    stored_arrays,
    write_bundle,
)
from argda_scale.model.drift import AXES, MOST_CENTRES, Reference
from argda_scale.model.exemplars import PREFIX, Exemplars, most_exemplars
from argda_scale.model.fitted import Model
from argda_scale.model.old_formats import OldSafeguard
from argda_scale.panel.outlier_score import OutlierScore, answer_labels
from argda_scale.panel.pooling import Panel
from argda_scale.preprocessing.features import Projection
from argda_scale.settings import MAX_CLASSES, MAX_DOMAINS, MAX_FEATURES, MAX_LANDMARKS, MAX_NEIGHBORS, MAX_RANK

VERSION = 5
_PATH = re.compile(r"[/\\]|\w\.[A-Za-z]")
_WITHHELD = "The fit had a doubt about its input files, which its run.json names."
_TARGET_ROWS, _SOURCE_ROWS, _TARGET_ROWS_A_CLASS = 50_000, 5_000, 8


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
        """`calibration_for` the prediction sets of new rows, which are refused without one."""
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


_ATTRIBUTES = (
    "n_features",
    "feature_names",
    "settings",
    "history",
    "variance_kept",
    "encoding",
    "decisions",
    "domain_column",
    "class_shares",
    "assessment",
    "counts",
    "calibration",
    "file_hints",
    "inherited",
)
_MODEL_PARTS = {  # the stored name of each field
    part.name: part.name
    for part in fields(Model)
    if part.name not in ("projection", "readout", "panel", "detector", "old")
} | {"domain_factors": "tilts"}


def write_model(path: str | os.PathLike[str], saved: Saved) -> None:
    """Write the model as one file if the name ends in .zip, and otherwise as a folder."""
    write_bundle(urls.locate(path), *_flatten(saved))


def _require_free(size: int) -> None:
    if size > (free := free_bytes()):
        raise BudgetError(f"Loading the model needs {format_size(size)}, and {format_size(free)} is free; free some.")


def read_model(
    path: str | os.PathLike[str], require: Callable[[int], None] = _require_free, exemplars: bool = True
) -> Saved:
    """`require` is given the bytes that loading takes, beforehand, and may refuse. Only an update needs `exemplars`."""
    place = urls.locate(path)
    if not urls.exists(place):
        raise InputError(f"{place} does not exist; give the path of a saved model.")
    with open_bundle(place) as group:
        if group is None:
            wanted = (
                inner if urls.exists(inner := urls.join(place, "model.zarr")) else "a folder or file that `save` wrote"
            )
            raise InputError(f"{place} is not a saved model, or is damaged; give {wanted}.")
        return _unflatten(place, group, require, exemplars)


def _unflatten(place: str, group: zarr.Group, require: Callable[[int], None], exemplars: bool) -> Saved:
    attributes: dict[str, Any] = {"same_within": 0.0, "class_weights": None, "kept_lists": None} | dict(group.attrs)
    if attributes["format_version"] > VERSION:
        raise InputError(
            f"{place} has format version {attributes['format_version']}, from argda-scale "
            f"{attributes.get('argda_version')}. This is {__version__}, which reads up to version {VERSION}; "
            "upgrade argda-scale."
        )
    try:
        stored = stored_arrays(group)
        check_limits({name: array.shape for name, array in stored.items()}, attributes)
        check_attributes(group, stored)
        stored = {name: array for name, array in stored.items() if exemplars or not name.startswith(PREFIX)}
        require(loading_bytes(stored))
        arrays = {name: read_array(array, attributes["sha256"][name]) for name, array in stored.items()}
        if attributes["format_version"] == 1:
            arrays, attributes = _from_version_1(arrays, attributes)
        projection = Projection.from_arrays(arrays)
        parts: dict[str, Any] = {
            part: (arrays if name in arrays else attributes)[name] for part, name in _MODEL_PARTS.items()
        }
        return Saved(
            Model(
                projection,
                readout=Readout(arrays["factors"]),
                panel=Panel.from_stored(arrays, attributes["panel"]) if attributes.get("panel") else None,
                detector=OutlierScore.from_arrays(arrays),
                old=OldSafeguard.from_arrays(arrays, projection.features.unit),
                **parts,
            ),
            _decode_classes(attributes),
            exemplars=Exemplars.from_arrays(arrays, attributes["n_features"]),
            reference=Reference.from_arrays(arrays),
            domain_names=DomainNames(**attributes["roster"]),
            **{name: attributes[name] for name in _ATTRIBUTES if name in attributes},
        )
    except BudgetError:
        raise
    except (KeyError, TypeError, ValueError, FileNotFoundError, zipfile.BadZipFile, zlib.error) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"The model {place} is damaged ({cause}); copy or save it again.") from None


def _from_version_1(arrays: dict[str, np.ndarray], attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Version 1 had two domains and no readout. Its kept probabilities are scores with factors of 1."""
    scores = arrays["kept_proba"]
    lacking: dict[str, Any] = {"offsets": None, "tilts": None, "roster": {}}
    return arrays | {"kept_scores": scores, "factors": np.ones(scores.shape[1], np.float32)}, attributes | lacking


def _flatten(saved: Saved) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The group's arrays and its attributes."""
    arrays = saved.model.projection.to_arrays() | {"factors": saved.model.readout.factors}
    arrays |= saved.model.old.arrays if saved.model.old else {}
    for optional in (saved.model.detector, saved.exemplars, saved.reference):
        arrays |= optional.to_arrays() if optional else {}
    attributes = {"format": FORMAT, "format_version": VERSION, "argda_version": __version__}
    attributes |= _encode_classes(saved.classes) | {name: getattr(saved, name) for name in _ATTRIBUTES}
    attributes["assessment"] = saved.assessment and _without_paths(saved.assessment)
    if saved.model.panel:
        more, attributes["panel"] = saved.model.panel.stored()
        arrays |= more
    attributes["roster"] = asdict(saved.domain_names)
    for part, name in _MODEL_PARTS.items():
        value = getattr(saved.model, part)
        (arrays if isinstance(value, np.ndarray) else attributes)[name] = value
    return arrays, json.loads(json.dumps(attributes, default=_plain))


def _without_paths(assessment: dict[str, Any]) -> dict[str, Any]:
    """The assessment without the doubts that name a file, since a model is made to be handed on."""
    named = [text for text in assessment.get("doubts", ()) if _PATH.search(text)]

    def withheld(text: str) -> str:
        for doubt in named:
            text = text.replace(doubt, _WITHHELD)
        return text

    if not named:
        return assessment
    return assessment | {"reason": withheld(assessment["reason"]), "doubts": list(map(withheld, assessment["doubts"]))}


def _plain(value: Any) -> Any:
    """An object that JSON cannot hold, such as a classifier among the settings, is recorded by its repr."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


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


def most_kept(n_classes: int) -> tuple[int, int]:
    """The source rows and the target rows that a model may keep."""
    return max(_SOURCE_ROWS, n_classes), max(_TARGET_ROWS, _TARGET_ROWS_A_CLASS * n_classes)


def check_limits(shapes: Mapping[str, tuple[int, ...]], attributes: Mapping[str, Any]) -> None:
    """Raise ValueError for a size that no fit gives."""
    features, kept = attributes["n_features"], sum(most_kept(len(attributes["classes"])))
    mapped = MAX_LANDMARKS if "normalization" in shapes else features
    anchors, recent = most_exemplars(len(attributes["classes"]))
    remembered = anchors + 2 * recent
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
        ("it", len(attributes["classes"]), "classes", MAX_CLASSES),
        ("it", attributes["n_neighbors"], "neighbours", MAX_NEIGHBORS),
    ]
    for name, most in limits.items():
        claims += [(name, *claim) for claim in zip(shapes.get(name, ()), ("rows", "columns"), most, strict=False)]
    for owner, size, unit, limit in claims:
        if size > limit:
            raise ValueError(f"{owner} claims {size:,} {unit}, and the limit is {limit:,}")
