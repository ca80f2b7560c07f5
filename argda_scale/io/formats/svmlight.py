"""svmlight (LIBSVM) files. Index j is column j in every file, so that two files always line up."""

import io
from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_svmlight_file

from argda_scale.errors import InputError
from argda_scale.io.formats.base import line_blocks
from argda_scale.io.formats.containers import Array, Container
from argda_scale.io.hints import Hints
from argda_scale.io.readers import Block, Reader
from argda_scale.io.staging import Staging, mapped


def _parse(lines: list[bytes], first: int, path: str) -> tuple[Block, np.ndarray]:
    try:
        return load_svmlight_file(io.BytesIO(b"".join(lines)), zero_based=True)
    except (ValueError, OverflowError) as error:
        if len(lines) == 1:
            raise InputError(
                f"{path}, line {first}: {error}; write each line as 'label index:value ...', with rising indices."
            ) from error
        half = len(lines) // 2  # the parser does not say which line it refused
        _parse(lines[:half], first, path)
        _parse(lines[half:], first + half, path)
        raise


def open_file(path: str, hints: Hints, staging: Staging) -> Container:
    def blocks() -> Iterator[Block]:
        for first, lines in line_blocks(path, staging):
            block, labels = _parse(lines, first, path)
            staging.write(copy, labels)
            yield block

    def rows(transposed: bool) -> Reader:
        if transposed:
            raise InputError(f"{path} has a sample on each line; leave out --samples-in-columns.")
        return X

    with staging.create() as copy:
        X = staging.csr(blocks())
    y = mapped(copy.name, np.dtype(np.float64), (len(X), 1))
    file = Container(path, {"X": Array(X.shape, "numbers", rows), "y": Array(y.shape, "numbers", lambda _: y)})
    file.records_width = False
    return file
