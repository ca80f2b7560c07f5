"""result.zarr and the CSV of labels, written a block at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import zarr

from argda_scale.blocks.readers import Reader
from argda_scale.files.ids import Ids
from argda_scale.files.staging import Progress

if TYPE_CHECKING:
    from argda_scale.engine.results import Fit

RESULT_FORMAT, RESULT_VERSION = "argda-result", 1
WRITING_BYTES = 30_000_000  # what either writer adds to the resident size
_CHUNK_VALUES, _LABEL_ROWS = 2**19, 2**15
_FORMULA = r"^[=+\-@\t\r]"  # what a spreadsheet would run
_NUMBER = r"^[-+]?\d+\.?\d*([eE][-+]?\d+)?$"


def write_result(path: Path, fit: "Fit", classes: np.ndarray, outputs: tuple[str, ...], progress: Progress) -> None:
    """Uncompressed, in chunks of whole rows. Column j of `proba` is for `classes[j]`."""
    attributes = {"format": RESULT_FORMAT, "format_version": RESULT_VERSION, "classes": classes.tolist()}
    group = zarr.create_group(path, attributes=attributes)
    options: dict[str, Any] = {"compressors": None, "config": {"write_empty_chunks": True}}
    rows, step = len(fit.labels), min(len(fit.labels), 4 * _LABEL_ROWS)
    dtype = str if classes.dtype.kind in "OU" else classes.dtype
    labels = group.create_array("labels", shape=(rows,), chunks=(step,), dtype=dtype, **options)
    values = classes.astype(labels.dtype)
    for start in range(0, rows, step):
        labels[start : start + step] = values[fit.labels[start : start + step]]
    matrices: dict[str, Reader] = {"proba": fit.proba} if "proba" in outputs else {}
    if "embeddings" in outputs:
        matrices |= {"source_embedding": fit.source_embedding, "target_embedding": fit.target_embedding}
    for name, matrix in matrices.items():
        chunks = (min(len(matrix), max(1, _CHUNK_VALUES // matrix.shape[1])), matrix.shape[1])
        array = group.create_array(name, shape=matrix.shape, chunks=chunks, dtype="f4", fill_value=np.nan, **options)
        for start, block in matrix.blocks(step=chunks[0]):
            array[start : start + len(block)] = block
            progress(f"writing {name}", None, start + len(block), len(matrix))


def _cells(text: pa.Array) -> pa.Array:
    """Users' text as CSV cells. An apostrophe before a formula makes a spreadsheet show it as text."""
    formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    if formula.true_count:
        text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    # Semicolons and tabs separate cells in some locales.
    if (special := pc.match_substring_regex(text, r'[,;"\t\r\n]')).true_count:
        text = pc.if_else(
            special, pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', ""), text
        )
    return text


class LabelWriter:
    """Writes lines of id (or row number), label and confidence."""

    def __init__(self, file: BinaryIO, classes: np.ndarray, ids: Ids | None) -> None:
        self.file, self.rows = file, 0
        self._names = _cells(pa.array([str(name) for name in classes.tolist()]))
        self._ids: Iterator[pa.Array] | None = None if ids is None else ids.blocks()
        self._waiting = pa.array([], pa.string())
        first = "row" if ids is None else "id" if ids.name in ("label", "confidence") else ids.name
        file.write(f"{_cells(pa.array([first]))[0]},label,confidence\n".encode())

    def _next_ids(self, count: int) -> pa.Array:
        if self._ids is None:
            return pa.array(np.arange(self.rows, self.rows + count)).cast(pa.string())
        while len(self._waiting) < count:
            self._waiting = pa.concat_arrays([self._waiting, next(self._ids)])
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        return _cells(taken)

    def write(self, labels: np.ndarray, confidence: np.ndarray) -> None:
        """Append rows, given as indices into the classes."""
        for start in range(0, len(labels), _LABEL_ROWS):
            rows = slice(start, start + _LABEL_ROWS)
            names = self._names.take(labels[rows])
            shares = pa.array(confidence[rows].astype(np.float64).round(4)).cast(pa.string())
            ends = pc.binary_join_element_wise(shares, "\n", "")
            lines = pc.binary_join_element_wise(self._next_ids(len(names)), names, ends, ",")
            # Arrow keeps an array's texts end to end, which is the file's next stretch.
            self.file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
            self.rows += len(names)
