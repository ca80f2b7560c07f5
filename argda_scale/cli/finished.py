"""A finished OUT, opened for review. It needs neither the inputs nor the model."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from pyarrow import csv

from argda_scale.class_scores import top_k_of
from argda_scale.errors import InputError
from argda_scale.evaluation.sampling import Pool, draw_pool, plain_values, values_at
from argda_scale.io import urls
from argda_scale.io.adapters import ChunkedReader
from argda_scale.io.formats.base import reading
from argda_scale.io.readers import Reader
from argda_scale.io.row_names import Ids, RowNames
from argda_scale.io.run_folder import RESULT, RUN, Record, read_run
from argda_scale.io.writers import stored_ids
from argda_scale.io.zarr_stores import open_store
from argda_scale.preprocessing.vectors import Mapped

_READ_ROWS, _PARSING = 2**14, csv.ParseOptions(newlines_in_values=True)
_OUTPUT_OF = {"proba": "proba", "target_embedding": "embeddings"}
RAW = "uncalibrated_"  # after `score --apply`, the fit's own confidence and probabilities have names that start so


class _Stored(ChunkedReader):
    """An array of result.zarr, read a chunk at a time. A damaged one gives an error that names the file."""

    def __init__(self, array: zarr.Array, path: str) -> None:
        super().__init__(array)
        self.name = path

    def read(self, start: int, stop: int) -> np.ndarray:
        with reading(self.name):
            return np.asarray(self.array[start:stop])

    def take(self, rows: np.ndarray, step: int | None = None) -> np.ndarray:
        return super().take(rows, step=1)


class _StoredTopK(_Stored):
    """Top-k scores, from the arrays of their values and of their classes."""

    def __init__(self, values: zarr.Array, classes: Reader, path: str) -> None:
        super().__init__(values, path)
        self._classes, self.dtype, self.decode_bytes = classes, np.dtype(np.int64), 2 * classes.decode_bytes

    def read(self, start: int, stop: int) -> np.ndarray:
        return top_k_of(super().read(start, stop), self._classes.read(start, stop))


class Finished:
    """A result's record and arrays. No array with a value for each row is held in memory."""

    def __init__(self, out: urls.Place) -> None:
        self.out = (urls.parent(out) or ".") if Path(out).name == RUN else urls.locate(out)
        if not urls.exists(record := urls.join(self.out, RUN)):
            raise InputError(f"{self.out} holds no finished result; name the folder that `argda adapt` wrote.")
        self.run: Record = read_run(record)
        self._path = urls.join(self.out, RESULT)
        with reading(self._path):
            self._group = zarr.open_group(open_store(self._path)[0], mode="r", use_consolidated=False)

    def files(self) -> list[str]:
        """The files of the result and of its data, which no review may replace."""
        data = filter(None, (self.run["source"], self.run["target"]))
        return [*(urls.join(self.out, name) for name in self.run["written"]), *data]

    def has(self, name: str) -> bool:
        return name in self._group

    def _array(self, name: str) -> zarr.Array:
        array = self._group.get(name)
        if array is None and name in _OUTPUT_OF and _OUTPUT_OF[name] not in self.run["outputs"]:
            raise InputError(
                f"{self.out} was written without {_OUTPUT_OF[name]}, which this needs; run it again with "
                "--outputs proba,embeddings, or without --outputs."
            )
        # Every chunk was written, and Zarr would read a lost one as a fill value.
        if not isinstance(array, zarr.Array) or array.nchunks_initialized < array.nchunks:
            raise InputError(f"{self._path} lacks all or part of {name}; copy it again, or repeat the run.")
        return array

    def stored(self, name: str) -> Reader:
        return _Stored(self._array(name), self._path)

    def labels_at(self, name: str, rows: np.ndarray) -> list[str]:
        """The labels that the array `name` has for these rows, as text."""
        return list(map(str, plain_values(values_at(self.stored(name), rows))))

    @property
    def _is_early(self) -> bool:
        """Whether it is one of the first results, which kept the ids and the confidence only in labels.csv."""
        return f"{RESULT}/confidence" not in self.run["checksums"]

    @property
    def seed(self) -> int:
        return int(self.run["seed"])

    @cached_property
    def known(self) -> np.ndarray:
        return self.stored("known")[:] if self.run["n_known"] else np.empty(0, np.int32)

    @cached_property
    def confidence(self) -> Reader:
        if not self._is_early:
            return self.stored("confidence")
        return Mapped(self.stored("proba"), lambda proba: proba.max(axis=1))

    @property
    def raw_confidence(self) -> Reader:
        """The fit's own confidence. An audit is drawn from it, and each calibration starts from it."""
        return self.stored(f"{RAW}confidence") if self.has(f"{RAW}confidence") else self.confidence

    @property
    def raw_proba(self) -> Reader:
        """The fit's own probabilities, dense or top-k."""
        name = f"{RAW}proba" if self.has(f"{RAW}confidence") and "proba" in self.run["outputs"] else "proba"
        if self.has(f"{name}_values"):
            return _StoredTopK(self._array(f"{name}_values"), self.stored(f"{name}_classes"), self._path)
        return self.stored(name)

    def pool(self) -> Pool:
        """The rows that an audit draws from. Classes are text, as a file of labels has them."""
        classes, unknown = list(map(str, self.run["classes"])), self.run["settings"].get("unknown")
        answers = self.stored("labels"), self.stored("baseline") if self.has("baseline") else None, self.raw_confidence
        return draw_pool(*answers, classes, None if unknown is None else str(unknown), self.known, self.seed)

    @cached_property
    def names(self) -> RowNames:
        numbers = None if self.run["target"] else self.stored("rows")
        ids = self._early_ids() if self._is_early else stored_ids(self._array("ids")) if self.has("ids") else None
        return RowNames(self.run["n_target"], ids, numbers, self.run.get("parts", {}))

    def _early_ids(self) -> Ids | None:
        path = urls.join(self.out, "labels.csv")
        with reading(path):
            if (name := _headings(path)[0]) == "row":
                return None
            longest = max(len(text) for _, batch in self.table("labels.csv") for text in batch[name].to_pylist())
        return Ids(name, longest, [0, self.run["n_target"]], lambda _: (batch[name] for batch in _batches(path)))

    def table(self, name: str) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """Yield (rows, batch) for a table of labels. It is an error if its confidence shows that rows have moved."""
        path, first = urls.join(self.out, name), 0
        changed = InputError(f"{path} was changed after the run, and no other file has its ids; repeat the run.")
        for batch in _batches(path):
            ours = self.confidence[first : first + len(batch)]
            if len(ours) < len(batch) or not np.allclose(batch["confidence"].cast("float32"), ours, atol=1e-4):
                raise changed
            yield np.arange(first, first := first + len(batch)), batch
        if first != self.run["n_target"]:
            raise changed


def is_unchanged(out: str, name: str) -> bool:
    """For a result without checksums: whether its table of labels `name` still says what result.zarr does."""
    try:
        result = Finished(out)
        columns = ["label", "confidence", *filter(result.has, ("novelty", "baseline"))]
        arrays = {"label": "labels"} | ({"baseline": "baseline"} if "baseline" in columns else {})
        for rows, batch in result.table(name):
            if batch.schema.names[1:] != columns:
                return False
            for column, array in arrays.items():
                pairs = set(zip(map(str, batch[column].to_pylist()), result.labels_at(array, rows), strict=True))
                # A CSV file has an apostrophe before a formula, and no point in a whole number.
                if any(shown not in (stored, f"'{stored}", stored.removesuffix(".0")) for shown, stored in pairs):
                    return False
    except (ValueError, KeyError):  # one of the two cannot be read, or a column is gone
        return False
    return True


def _headings(path: str) -> list[str]:
    with urls.open_binary(path) as file, csv.open_csv(file, parse_options=_PARSING) as reader:
        return list(reader.schema.names)


def _batches(path: str) -> Iterator[pa.RecordBatch]:
    """The rows of a Parquet file, or of a CSV file as text."""
    with urls.open_binary(path) as file:
        if path.endswith(".parquet"):
            yield from pq.ParquetFile(file).iter_batches(_READ_ROWS)
        else:
            types = csv.ConvertOptions(column_types=dict.fromkeys(_headings(path), "string"))
            yield from csv.open_csv(file, parse_options=_PARSING, convert_options=types)
