"""Text files, which may be compressed."""

import bz2
import gzip
import lzma
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from argda_scale.files.staging import Staging

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@contextmanager
def open_bytes(path: str, staging: Staging) -> Iterator[tuple[Any, Callable[[], None]]]:
    """The uncompressed bytes, and a function that reports how far they have been read."""
    local = staging.local(path)
    with open(local, "rb") as raw, OPENERS.get(Path(path).suffix.lower(), lambda file: file)(raw) as stream:
        yield stream, lambda: staging.report(path, raw.tell(), os.path.getsize(local))
