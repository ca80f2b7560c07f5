"""Row ids on their way to the output. They wait on disk, as text, and take no memory."""

import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from argda_scale.files.base import as_text
from argda_scale.files.staging import Staging

_BLOCK_BYTES = 2**20


class Ids:
    """Takes blocks of ids of any type, and gives them back as the user's own tools show them."""

    def __init__(self, name: str, staging: Staging) -> None:
        self.name, self._staging, self._rows = name, staging, 0
        self.longest = 0  # in bytes
        self._schema = pa.schema([("id", pa.string())])
        with staging.create() as file:
            self._path = file.name
            file.write(self._schema.serialize())

    def __len__(self) -> int:
        return self._rows

    @property
    def size(self) -> int:
        """Bytes on disk."""
        return os.path.getsize(self._path)

    def __call__(self, block: np.ndarray) -> None:
        if block.dtype.kind in "iu":
            text = pa.array(block.astype(block.dtype.newbyteorder("="))).cast(pa.string())
        else:
            text = pa.array([as_text(value) for value in (block if block.dtype.kind == "f" else block.tolist())])
        self._append(text.cast(pa.string()).fill_null(""))

    def _append(self, text: pa.Array) -> None:
        ends = np.frombuffer(text.buffers()[1], np.int32)[text.offset : text.offset + len(text) + 1]
        self.longest = max(self.longest, int(np.diff(ends).max(initial=0)))
        step = max(1, _BLOCK_BYTES // (self.longest + 4))
        with open(self._path, "ab") as file:
            for start in range(0, len(text), step):
                self._staging.write(file, pa.record_batch([text[start : start + step]], self._schema).serialize())
        self._rows += len(text)

    def blocks(self) -> Iterator[pa.Array]:
        """The ids in order, about 1 MB at a time."""
        with pa.OSFile(self._path) as file:
            for batch in pa.ipc.open_stream(file):
                yield batch.column(0)

    def where(self, wanted: np.ndarray) -> "Ids":
        """The ids of the rows that a mask marks."""
        kept, first = Ids(self.name, self._staging), 0
        for block in self.blocks():
            if len(chosen := block.filter(pa.array(wanted[first : first + len(block)]))):
                kept._append(chosen)
            first += len(block)
        return kept
