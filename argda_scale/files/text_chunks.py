"""What a Zarr array's chunks of text unpack to. Zarr decodes a chunk whole, and its metadata does not say."""

from typing import Any

import numpy as np
import zarr
from zarr.abc.store import RangeByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync

from argda_scale.blocks.unwritten import ABSENT, file_edges, shard_index, sharding_of

_PACKING = 2  # of ids, under a compressor that does not record the size


def largest_unpacked(array: zarr.Array) -> int:
    """The bytes of the largest chunk, from a few at the ends of each."""
    return sync(_largest(array))


async def _largest(array: zarr.Array) -> int:
    largest = 0
    for cell in np.ndindex(*(len(edges) - 1 for edges in file_edges(array))):
        place: Any = array.store_path / array.metadata.encode_chunk_key(cell)
        if not await place.exists():
            continue
        if sharding_of(array):
            chunks = (await shard_index(array, place, cell)).reshape(-1, 2).tolist()
        else:
            chunks = [[0, await place.store.getsize(place.path)]]
        for start, size in (chunk for chunk in chunks if chunk[0] != ABSENT and chunk[1] >= 4):
            head, tail = [
                (await place.get(default_buffer_prototype(), RangeByteRequest(*span))).to_bytes()
                for span in ((start, start + min(size, 18)), (start + size - 4, start + size))
            ]
            largest = max(largest, _recorded(array, head, tail) or _PACKING * size)
    return largest


def _recorded(array: zarr.Array, head: bytes, tail: bytes) -> int:
    """The size that Zarr's three standard compressors record, or 0."""
    codecs = [type(codec).__name__.removesuffix("Codec").lower() for codec in array.compressors]
    if codecs[-1:] == ["gzip"]:
        return int.from_bytes(tail, "little")
    if codecs[:1] == ["blosc"]:
        return int.from_bytes(head[4:8], "little")
    if codecs[:1] == ["zstd"] and len(head) > 4:  # RFC 8878, 3.1.1.1
        one_segment = head[4] >> 5 & 1
        first, width = 6 - one_segment + (0, 1, 2, 4)[head[4] & 3], (one_segment, 2, 4, 8)[head[4] >> 6]
        return int.from_bytes(head[first : first + width], "little") + 256 * (width == 2)
    return 0
