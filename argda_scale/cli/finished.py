"""A finished OUT, opened for review. It needs neither the inputs nor the model."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet  # the writer loads it late, and the plan must count it
import zarr
from pyarrow import csv

from argda_scale.errors import InputError
from argda_scale.io import urls
from argda_scale.io.adapters import ZarrReader
from argda_scale.io.formats.base import reading
from argda_scale.io.readers import cut
from argda_scale.io.record import RESULT, RUN, read_run
from argda_scale.io.row_names import IdColumn, RowNames
from argda_scale.io.zarr_stores import open_store

_OUTPUT_OF = {"proba": "proba", "target_embedding": "embeddings"}


class Finished:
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

    def matrix(self, name: str) -> ZarrReader:
        return ZarrReader(self._array(name))

    def _chunks(self, array: zarr.Array) -> Iterator[tuple[int, np.ndarray]]:
        for start, stop in cut(0, array.shape[0], array.chunks[0]):
            with reading(self._path):
                block = np.asarray(array[start:stop])
            yield start, block

    def vector(self, name: str) -> np.ndarray:
        array = self._array(name)
        values = np.empty(array.shape, array.dtype)
        for start, block in self._chunks(array):
            values[start : start + len(block)] = block
        return values

    def labels_at(self, name: str, rows: np.ndarray) -> list[str]:
        """As text, one chunk at a time."""
        array, found = self._array(name), np.empty(len(rows), object)
        chunks = rows // (step := array.chunks[0])
        for chunk in np.unique(chunks).tolist():
            with reading(self._path):
                block = np.asarray(array[chunk * step : (chunk + 1) * step])
            found[chunks == chunk] = block[rows[chunks == chunk] % step].tolist()
        return list(map(str, found))

    @property
    def _is_early(self) -> bool:
        """Whether it is one of the first results, which kept the ids and the confidence only in labels.csv."""
        return f"{RESULT}/confidence" not in self.run["checksums"]

    @property
    def seed(self) -> int:
        return int(self.run["seed"])

    @cached_property
    def known(self) -> np.ndarray:
        return self.vector("known") if self.run["n_known"] else np.empty(0, np.int32)

    @cached_property
    def confidence(self) -> np.ndarray:
        if not self._is_early:
            return self.vector("confidence")
        confidence = np.empty(self.run["n_target"], np.float32)
        for first, block in self.matrix("proba").blocks():
            confidence[first : first + len(block)] = block.max(axis=1)
        return confidence

    @cached_property
    def names(self) -> RowNames:
        numbers = None if self.run["target"] else self.vector("rows")
        return RowNames(self.run["n_target"], self._early_ids() if self._is_early else self._ids(), numbers)

    def _ids(self) -> IdColumn | None:
        if not self.has("ids"):
            return None
        array = self._array("ids")
        about: dict[str, Any] = dict(array.attrs)

        def blocks() -> Iterator[pa.Array]:
            return (pa.array(block.tolist(), pa.string()) for _, block in self._chunks(array))

        return IdColumn(about["name"], about["longest"], blocks)

    def _early_ids(self) -> IdColumn | None:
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
        return IdColumn(name, longest, lambda: (batch[name] for batch in batches()))
