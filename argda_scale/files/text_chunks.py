"""What a Zarr array's chunks of text unpack to. Zarr decodes a chunk whole, and its metadata does not say."""

from typing import Any

import zarr
from zarr.abc.store import RangeByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync

from argda_scale.blocks.unwritten import ABSENT, stored_files

_PACKING = 2  # of ids, under a compressor that does not record the size


def largest_unpacked(array: zarr.Array) -> int:
    """The bytes of the largest chunk, from a few at one end of each."""
    return sync(_largest(array))


async def _largest(array: zarr.Array) -> int:
    codecs, largest = [type(codec).__name__.removesuffix("Codec").lower() for codec in array.compressors], 0
    async for _, place, index in stored_files(array):
        chunks = [[0, await place.store.getsize(place.path)]] if index is None else index.reshape(-1, 2).tolist()
        for start, size in chunks:
            if start != ABSENT and size >= 4:
                largest = max(largest, await _recorded(codecs, place, start, start + size) or _PACKING * size)
    return largest


async def _recorded(codecs: list[str], place: Any, start: int, stop: int) -> int:
    """The size that Zarr's three standard compressors record in the chunk between these bytes, or 0."""

    async def read(first: int, count: int) -> bytes:
        return (await place.get(default_buffer_prototype(), RangeByteRequest(first, first + count))).to_bytes()

    if codecs[-1:] == ["gzip"]:
        return int.from_bytes(await read(stop - 4, 4), "little")
    if codecs[:1] not in (["blosc"], ["zstd"]) or len(head := await read(start, min(stop - start, 18))) <= 4:
        return 0
    if codecs[0] == "blosc":
        return int.from_bytes(head[4:8], "little")
    one_segment = head[4] >> 5 & 1  # RFC 8878, 3.1.1.1
    first, width = 6 - one_segment + (0, 1, 2, 4)[head[4] & 3], (one_segment, 2, 4, 8)[head[4] >> 6]
    return int.from_bytes(head[first : first + width], "little") + 256 * (width == 2)
