"""The bytes of a checkpoint, which holds a whole state."""

import gzip
import zlib

import msgspec
import numpy as np

from jobs.store.columns import IMAGE_DTYPE, VALUE_DTYPE, BlockEntry, ColumnIndex
from jobs.store.records import Commit
from jobs.store.state import State

_GZIP_MAGIC = b"\x1f\x8b"
_CHECKSUM_BYTES = 4


class _Checkpoint(msgspec.Struct):
    """The MessagePack map in a checkpoint. The field names are part of the store's format."""

    header: bytes
    """A JSON commit with everything but `images` and `blocks`."""
    ids: list[str]
    images: bytes
    pixel_arrays: list[str]
    conflicts: dict[str, str]
    blocks: list[BlockEntry]
    values: bytes
    image_pages: list[bytes]
    block_pages: list[bytes]


def encode_checkpoint(state: State) -> bytes:
    """Return the checkpoint of `state`, followed by its CRC-32. No row has to be decoded."""
    columns = state.columns
    image_pages, block_pages = state.encode_pages()
    checkpoint = _Checkpoint(
        header=msgspec.json.encode(state.build_header()),
        ids=columns.ids,
        images=columns.images.tobytes(),
        pixel_arrays=columns.pixel_arrays,
        conflicts=columns.conflicts,
        blocks=columns.blocks,
        values=columns.values.tobytes(),
        image_pages=image_pages,
        block_pages=block_pages,
    )
    data = msgspec.msgpack.encode(checkpoint)
    return data + _compute_checksum(data)


def decode_checkpoint(data: bytes) -> State | None:
    """Return the state in a checkpoint of any format, or None if `data` is damaged."""
    try:
        return _decode_snapshot(data) if data.startswith(_GZIP_MAGIC) else _decode_columns(memoryview(data))
    except (OSError, EOFError, zlib.error, msgspec.DecodeError):
        return None


def _decode_columns(data: memoryview) -> State | None:
    body = data[:-_CHECKSUM_BYTES]
    if _compute_checksum(body) != data[-_CHECKSUM_BYTES:]:
        return None
    checkpoint = msgspec.msgpack.decode(body, type=_Checkpoint)
    columns = ColumnIndex(
        ids=checkpoint.ids,
        images=np.frombuffer(checkpoint.images, IMAGE_DTYPE),
        pixel_arrays=checkpoint.pixel_arrays,
        conflicts=checkpoint.conflicts,
        blocks=checkpoint.blocks,
        values=np.frombuffer(checkpoint.values, VALUE_DTYPE),
    )
    header = msgspec.json.decode(checkpoint.header, type=Commit)
    return State.from_pages(header, columns, checkpoint.image_pages, checkpoint.block_pages)


def _decode_snapshot(data: bytes) -> State:
    """Read a checkpoint of format 1 or 2, which is one gzipped commit."""
    snapshot = msgspec.json.decode(gzip.decompress(data), type=Commit)
    state = State(number=snapshot.number, lease=snapshot.lease)
    state.apply(snapshot)
    return state


def _compute_checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "little")
