"""svmlight (LIBSVM) files. Index j is column j in every file, so that two files always line up."""

import codecs
import io
from collections.abc import Iterator, Mapping
from typing import IO

import numpy as np
from sklearn.datasets import load_svmlight_file

from argda_scale.blocks.readers import Block, Reader
from argda_scale.errors import InputError
from argda_scale.files.base import File, Sink
from argda_scale.files.hints import Hints
from argda_scale.files.staging import Staging

_BLOCK_BYTES = 2**22
_PARSED = 12  # bytes in memory for a byte of a line, whose pairs each become an object


class Svmlight(File):
    """Features `X` and labels `y`. It does not record its width: that is its largest index."""

    noun = "array"
    records_width = False

    def __init__(self, path: str, staging: Staging) -> None:
        self.path, self.staging, self.names = path, staging, ["X", "y"]

    def describe(self) -> str:
        return "X (features), y (labels)"

    def usual_labels(self, domain: str, features: str | None) -> list[str]:
        return ["y"]

    def pick_features(self, domain: str, named: str | None, taken: object, flag: str) -> list[str]:
        return ["X"]

    def _blocks(self, sinks: list[Sink]) -> Iterator[Block]:
        with self.staging.unpacked(self.path) as (stream, report):
            first = 1
            while lines := self._lines(stream, first):
                rows, labels = self._parse(lines, first)
                for sink in sinks:
                    sink(labels)
                yield rows
                first += len(lines)
                report()

    def _lines(self, stream: IO[bytes], first: int) -> list[bytes]:
        """The next block of whole lines. One long line is checked against the budget as it grows."""
        lines = io.BytesIO(stream.read(_BLOCK_BYTES)).readlines()
        while lines and not lines[-1].endswith(b"\n") and (rest := stream.readline(_BLOCK_BYTES)):
            lines[-1] += rest
            what = f"Reading line {first + len(lines) - 1:,} of {self.path}, of at least {len(lines[-1]):,} bytes,"
            self.staging.require(_PARSED * len(lines[-1]), what, "check the file's line ends")
        if lines and first == 1:
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
        return lines

    def _parse(self, lines: list[bytes], first: int) -> tuple[Block, np.ndarray]:
        try:
            return load_svmlight_file(io.BytesIO(b"".join(lines)), zero_based=True)
        except (ValueError, OverflowError) as error:
            if len(lines) == 1:
                raise InputError(
                    f"{self.path}, line {first}: {error}; write each line as 'label index:value ...', "
                    "with rising indices."
                ) from error
            half = len(lines) // 2  # the parser does not say which line it refused
            self._parse(lines[:half], first)
            self._parse(lines[half:], first + half)
            raise

    def read(self, features: list[str], sinks: Mapping[str, list[Sink]], transposed: bool) -> Reader:
        if transposed:
            raise InputError(f"{self.path} has a sample on each line; leave out --samples-in-columns.")
        return self.staging.csr(self._blocks(sinks.get("y", [])))

    def pour(self, name: str, sink: Sink) -> None:
        for _ in self._blocks([sink]):
            pass


def open_file(path: str, hints: Hints, staging: Staging) -> File:
    return Svmlight(path, staging)
