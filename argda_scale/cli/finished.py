"""A finished OUT, opened for review. It needs neither the inputs nor the model."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet  # the writer loads it late, and the plan must count it
import zarr
from pyarrow import csv

from argda_scale.class_scores import top_k_of
from argda_scale.errors import InputError
from argda_scale.evaluation.sampling import Pool, draw_pool, plain_values, values_at
from argda_scale.io import urls
from argda_scale.io.adapters import ZarrReader
from argda_scale.io.formats.base import reading
from argda_scale.io.readers import Derived, Reader
from argda_scale.io.row_names import Ids, RowNames
from argda_scale.io.run_folder import RESULT, RUN, read_run
from argda_scale.io.writers import stored_ids
from argda_scale.io.zarr_stores import open_store

_OUTPUT_OF = {"proba": "proba", "target_embedding": "embeddings"}
RAW = "uncalibrated_"  # after `score --apply`, the fit's own confidence and probabilities have names that start so


class _Stored(ZarrReader):
    """An array of result.zarr, read a chunk at a time. A damaged one gives an error that names the file."""

    def __init__(self, array: zarr.Array, path: str) -> None:
        super().__init__(array)
        self.name = path

    def read(self, start: int, stop: int) -> np.ndarray:
        with reading(self.name):
            return np.asarray(self.array[start:stop])

    def take(self, rows: np.ndarray, step: int | None = None) -> np.ndarray:
        return super().take(rows, step=1)


class Combined(Reader):
    """A function of a block's first row and of that block in each of some readers. It has the shape of the first."""

    def __init__(self, function: Callable[..., np.ndarray], dtype: Any, *readers: Reader) -> None:
        self._function, self._readers, self.dtype = function, readers, np.dtype(dtype)
        self.shape, self.chunk_rows = readers[0].shape, readers[0].chunk_rows
        self.decode_bytes = sum(reader.decode_bytes for reader in readers)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._function(start, *(reader.read(start, stop) for reader in self._readers))


class Finished:
    """A result's record and arrays. No array with a value for each row is held in memory."""

    def __init__(self, out: urls.Place) -> None:
        self.out = (urls.parent(out) or ".") if Path(out).name == RUN else urls.locate(out)
        if not urls.exists(record := urls.join(self.out, RUN)):
            raise InputError(f"{self.out} holds no finished result; name the folder that `argda adapt` wrote.")
        self.run: dict[str, Any] = read_run(record)
        self._path = urls.join(self.out, RESULT)
        with reading(self._path):
            self._group = zarr.open_group(open_store(self._path)[0], mode="r", use_consolidated=False)

    def files(self) -> list[str]:
        """The result's, and the data's."""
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
        """As text."""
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
        largest = Derived(self.stored("proba"), lambda proba: proba.max(axis=1), 1)
        largest.shape = (len(largest),)
        return largest

    @property
    def raw_confidence(self) -> Reader:
        """The fit's own. An audit is drawn from it, and each calibration starts from it."""
        return self.stored(f"{RAW}confidence") if self.has(f"{RAW}confidence") else self.confidence

    @property
    def raw_proba(self) -> Reader:
        """The fit's own probabilities, dense or top-k."""
        name = f"{RAW}proba" if self.has(f"{RAW}confidence") and "proba" in self.run["outputs"] else "proba"
        if not self.has(f"{name}_values"):
            return self.stored(name)
        parts = self.stored(f"{name}_values"), self.stored(f"{name}_classes")
        return Combined(lambda _, values, classes: top_k_of(values, classes), np.int64, *parts)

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
        path, first, longest = urls.join(self.out, "labels.csv"), 0, 0
        with reading(path):
            parsing = csv.ParseOptions(newlines_in_values=True)
            with urls.open_binary(path) as file, csv.open_csv(file, parse_options=parsing) as head:
                if (name := head.schema.names[0]) == "row":
                    return None
            types = csv.ConvertOptions(column_types={name: pa.string(), "confidence": pa.float32()})
            types.include_columns = [name, "confidence"]

            def batches() -> Iterator[pa.RecordBatch]:
                with urls.open_binary(path) as file:
                    yield from csv.open_csv(file, parse_options=parsing, convert_options=types)

            for batch in batches():
                ours = self.confidence[first : first + len(batch)]
                if len(ours) < len(batch) or not np.allclose(batch["confidence"], ours, atol=1e-4):
                    break
                first, longest = first + len(batch), max([longest, *map(len, batch[name].to_pylist())])
        if first != self.run["n_target"]:
            raise InputError(f"{path} was changed after the run, and no other file has its ids; repeat the run.")
        return Ids(name, longest, [0, first], lambda _: (batch[name] for batch in batches()))
