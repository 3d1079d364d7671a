"""The bytes of a Zarr shard whose chunks are consecutive slices of the first axis.

Zarr's own codec pipeline writes the same format, but its copies double the time for an image.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numcodecs.abc import Codec
from numcodecs.checksum32 import CRC32C
from numpy.typing import NDArray

from jobs.store.storage import ByteRange

_CHECKSUM = CRC32C(location="end")
_CHECKSUM_BYTES = 4
_INDEX_ENTRY = np.dtype([("offset", "<u8"), ("length", "<u8")])


def encode_shard(chunks: Iterable[NDArray[Any]], compressor: Codec) -> bytes:
    """Compress and checksum each chunk, and append the shard's index."""
    encoded_chunks = [_CHECKSUM.encode(compressor.encode(chunk)) for chunk in chunks]
    index = np.empty(len(encoded_chunks), _INDEX_ENTRY)
    index["length"] = [len(chunk) for chunk in encoded_chunks]
    index["offset"] = index["length"].cumsum() - index["length"]
    return b"".join([*encoded_chunks, _CHECKSUM.encode(index.tobytes())])


def locate_index(shard_bytes: int, chunk_count: int) -> ByteRange:
    """Return the byte range of the index of a shard whose length is `shard_bytes`."""
    return shard_bytes - chunk_count * _INDEX_ENTRY.itemsize - _CHECKSUM_BYTES, shard_bytes


def locate_chunk(index_data: bytes | memoryview, chunk_index: int) -> ByteRange:
    """Return the byte range of one chunk. Raises `RuntimeError` if the index has a wrong checksum."""
    offset, length = np.frombuffer(_CHECKSUM.decode(index_data), _INDEX_ENTRY)[chunk_index].tolist()
    return offset, offset + length


def decode_chunk(data: bytes | memoryview, compressor: Codec) -> bytes:
    """Decompress one chunk. Raises `RuntimeError` if it has a wrong checksum."""
    return compressor.decode(_CHECKSUM.decode(data))
