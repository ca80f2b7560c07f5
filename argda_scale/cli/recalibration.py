"""`argda score --apply`: a result's files, with recalibrated confidence and probabilities.

result.zarr keeps the fit's own under other names. An audit is drawn from those, and each calibration starts from them.
"""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from argda_scale.class_scores import top_k_of
from argda_scale.cli.finished import Finished
from argda_scale.domains import Coded
from argda_scale.io import urls
from argda_scale.io.formats.base import VECTOR_STEP
from argda_scale.io.label_tables import LabelWriter
from argda_scale.io.readers import Reader, cut
from argda_scale.io.record import MODEL, RESULT
from argda_scale.io.result_store import ResultWriter
from argda_scale.io.staging import Progress, Staging
from argda_scale.model.storage import read_model, write_model
from argda_scale.panel.calibration import Calibration

_RAW = "uncalibrated_"


class _TopScores(Reader):
    """The two arrays in which a result has each row's best classes, in the engine's form."""

    def __init__(self, values: Reader, classes: Reader) -> None:
        self._values, self._classes, self.shape, self.dtype = values, classes, values.shape, np.dtype(np.int64)
        self.chunk_rows, self.decode_bytes = values.chunk_rows, 2 * values.decode_bytes

    def read(self, start: int, stop: int) -> np.ndarray:
        return top_k_of(self._values.read(start, stop), self._classes.read(start, stop))


class _Recalibrated(Reader):
    def __init__(self, proba: Reader, calibration: Calibration, known: np.ndarray) -> None:
        self._proba, self._calibration, self._known = proba, calibration, known
        self.shape, self.dtype, self.chunk_rows = proba.shape, proba.dtype, proba.chunk_rows

    def read(self, start: int, stop: int) -> np.ndarray:
        known = self._known[(start <= self._known) & (self._known < stop)]
        return self._calibration.proba(self._proba.read(start, stop), known - start)


def uncalibrated_confidence(result: Finished) -> np.ndarray:
    return result.vector(f"{_RAW}confidence") if result.has(f"{_RAW}confidence") else result.confidence


def uncalibrated_proba(result: Finished) -> Reader:
    name = f"{_RAW}proba" if result.has(f"{_RAW}confidence") and "proba" in result.run["outputs"] else "proba"
    if result.has(f"{name}_values"):
        return _TopScores(result.matrix(f"{name}_values"), result.matrix(f"{name}_classes"))
    return result.matrix(name)


def write_recalibrated(
    result: Finished,
    raw: np.ndarray,
    stored: dict[str, Any],
    audited: dict[str, Any],
    staging: Staging,
    progress: Progress,
    folder: Path,
) -> None:
    """Write what changes. `raw` is the uncalibrated confidence; `audited` joins the model's assessment."""
    calibration, written, confidence = Calibration(**stored["map"]), result.run["written"], np.empty_like(raw)
    for start, stop in cut(0, len(raw), VECTOR_STEP):
        confidence[start:stop] = calibration.confidence(raw[start:stop])
    confidence[result.known] = raw[result.known]
    writer, first = ResultWriter(folder / RESULT, np.array(result.run["classes"])), not result.has(f"{_RAW}confidence")
    writer.vectors({"confidence": confidence, f"{_RAW}confidence": raw})
    writer.row_names(result.names)  # the first release had its ids only in labels.csv
    if "proba" in result.run["outputs"]:
        proba = uncalibrated_proba(result)
        writer.matrix("proba", _Recalibrated(proba, calibration, result.known), progress)
        if first:
            writer.matrix(f"{_RAW}proba", proba, progress)
    for name in ("labels.csv", "labels.parquet"):
        if name in written:
            _write_labels(folder / name, result, confidence)
    if MODEL in written:
        model = urls.join(result.out, MODEL)
        saved = read_model(model, lambda size: staging.require(size, f"Loading {model}", "free some"))
        write_model(folder / MODEL, replace(saved, calibration=stored, assessment=(saved.assessment or {}) | audited))


def _write_labels(path: Path, result: Finished, confidence: np.ndarray) -> None:
    labels = result.matrix("labels")
    others = {name: result.matrix(name) for name in ("novelty", "baseline") if result.has(name)}
    with closing(LabelWriter(path, result.names)) as writer:
        for start, stop in cut(0, len(labels), labels.chunk_rows):
            columns: dict[str, Any] = {"label": Coded.of(labels.read(start, stop))}
            columns["confidence"] = confidence[start:stop]
            for name, column in others.items():
                block = column.read(start, stop)
                columns[name] = Coded.of(block) if name == "baseline" else block
            writer.write(columns)
