"""Row ids on their way to the output. They wait on disk, as text, and take no memory."""

import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from argda_scale.files.staging import Staging


class Ids:
    """Takes blocks of ids of any type, and gives them back."""

    def __init__(self, name: str, staging: Staging) -> None:
        self.name, self._staging, self._rows = name, staging, 0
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
        if block.dtype.kind in "iuf":
            text = pa.array(block.astype(block.dtype.newbyteorder("=")), from_pandas=True).cast(pa.string())
        else:
            text = pa.array([_as_text(value) for value in block.tolist()], pa.string())
        with open(self._path, "ab") as file:
            self._staging.write(file, pa.record_batch([text.fill_null("")], self._schema).serialize())
        self._rows += len(block)

    def blocks(self) -> Iterator[pa.Array]:
        with pa.OSFile(self._path) as file:
            for batch in pa.ipc.open_stream(file):
                yield batch.column(0)


def _as_text(value: object) -> str | None:
    if value is None or value != value:
        return None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).strip()
