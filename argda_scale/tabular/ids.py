"""Row ids on their way to the output. They wait on disk, as text, and take no memory."""

import os
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from argda_scale.basics.spans import cut
from argda_scale.files.base import as_text
from argda_scale.files.staging import Staging, read_texts

_BLOCK_BYTES = 2**20


class Ids:
    """Takes blocks of ids of any type, and gives them back as the user's own tools show them."""

    def __init__(self, name: str, blocks: Iterable[np.ndarray], staging: Staging) -> None:
        self.name, self._staging = name, staging
        self._rows = self.longest = 0  # the latter in bytes
        with staging.create() as file:
            for text in map(_as_texts, blocks):
                ends = np.frombuffer(text.buffers()[1], np.int32)[text.offset : text.offset + len(text) + 1]
                self._rows, self.longest = self._rows + len(text), max(self.longest, int(np.diff(ends).max(initial=0)))
                for start, stop in cut(0, len(text), max(1, _BLOCK_BYTES // (self.longest + 4))):
                    staging.write_texts(file, {"id": text[start:stop]})
        self._path, self.size = file.name, os.path.getsize(file.name)

    def __len__(self) -> int:
        return self._rows

    def blocks(self) -> Iterator[pa.Array]:
        """The ids in order, about 1 MB at a time."""
        return read_texts(self._path, "id")

    def where(self, wanted: np.ndarray) -> "Ids":
        """The ids of the rows that a mask marks."""

        def kept() -> Iterator[np.ndarray]:
            first = 0
            for block in self.blocks():
                yield block.filter(wanted[first : first + len(block)]).to_numpy(zero_copy_only=False)
                first += len(block)

        return Ids(self.name, kept(), self._staging)


def _as_texts(block: np.ndarray) -> pa.Array:
    if block.dtype.kind in "iu":
        return pa.array(block.astype(block.dtype.newbyteorder("="))).cast(pa.string())
    return pa.array(
        [as_text(value) or "" for value in (block if block.dtype.kind == "f" else block.tolist())], pa.string()
    )
