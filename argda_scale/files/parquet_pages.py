"""The sizes of a column's pages. Arrow decodes a page whole, and has no call that tells its size beforehand."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

_INTEGERS, _BINARY, _STRUCT = (4, 5, 6), 8, 12  # the types in a page's header, as Thrift's compact form numbers them


def page_sizes(path: Path, chunk: Any) -> Iterator[tuple[int, int]]:
    """The decoded bytes and the values of each page of a column chunk, its dictionary included."""
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    with open(path, "rb") as file:
        file.seek(start)
        while file.tell() < start + chunk.total_compressed_size:
            header = _struct(file)
            values = next((part[1] for part in header.values() if isinstance(part, dict) and part), 1)
            yield header[2], max(1, values)
            file.seek(header[3], 1)


def _struct(file: BinaryIO) -> dict[int, Any]:
    """Its counts and inner structs, by field number."""
    fields: dict[int, Any] = {}
    number = 0
    while byte := file.read(1)[0]:
        number, kind = number + (byte >> 4) if byte >> 4 else _varint(file) >> 1, byte & 15
        if kind in _INTEGERS:
            fields[number] = _varint(file) >> 1
        elif kind == _STRUCT:
            fields[number] = _struct(file)
        elif kind == _BINARY:
            file.seek(_varint(file), 1)
    return fields


def _varint(file: BinaryIO) -> int:
    value = shift = 0
    while (byte := file.read(1)[0]) > 127:
        value, shift = value | (byte & 127) << shift, shift + 7
    return value | byte << shift
