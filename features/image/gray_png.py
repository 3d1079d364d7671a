"""A decoder for plain 8-bit gray PNG files that is several times faster than libpng on masks."""

import struct
from typing import Any

import imagecodecs
import numpy as np

from features import simd
from features.kernels import kernel

_HEADER_OFFSET = 16
_FIRST_CHUNK_OFFSET = 33
_PLAIN_GRAY = bytes([8, 0, 0, 0, 0])
"""Bit depth, color type, and the methods of compression, filtering and interlacing."""
_PLAIN_CHUNKS = (b"IDAT", b"IEND", b"bKGD", b"cHRM", b"gAMA", b"pHYs", b"sRGB", b"tIME")
_PLAIN_KEYWORDS = (b"Software\0", b"date:")
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_LANE_COUNT = 32


def decode_gray_png(data: bytes) -> np.ndarray | None:
    """Return uint8 samples, or None for another kind of PNG, a damaged one, or one that may have tags."""
    width, height, layout = struct.unpack_from(">II5s", data, _HEADER_OFFSET)
    if layout != _PLAIN_GRAY:
        return None
    parts = []
    offset = _FIRST_CHUNK_OFFSET
    while offset + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, offset)
        content = data[offset + 8 : offset + 8 + length]
        if name == b"IDAT":
            parts.append(content)
        elif name not in _PLAIN_CHUNKS and not content.startswith(_PLAIN_KEYWORDS):
            return None
        offset += length + 12
    # Each row starts with its filter type. The first row is the zeros that filters assume above the image.
    rows = np.empty((height + 1, width + 1), np.uint8)
    rows[0] = 0
    filtered = rows[1:]
    try:
        byte_count = len(imagecodecs.deflate_decode(b"".join(parts), out=filtered.reshape(-1).data))
    except imagecodecs.DeflateError:
        return None
    if byte_count != filtered.size or filtered[:, 0].max() > _PAETH:
        return None
    _reverse_filters(rows)
    return rows[1:, 1:]


@kernel
def _reverse_filters(rows: np.ndarray) -> None:
    """Decode in place. Most of a mask repeats its prediction exactly, so whole vectors are copied."""
    stride = rows.shape[1]
    for y in range(1, len(rows)):
        method = rows[y, 0]
        if method == _NONE:
            continue
        left: Any = 0
        upper_left: Any = 0
        for start in range(1, stride, _LANE_COUNT):
            target = y * stride + start
            if start + _LANE_COUNT <= stride:
                residuals = simd.load(rows, target, _LANE_COUNT)
                above = simd.load(rows, target - stride, _LANE_COUNT)
                if method == _UP:
                    simd.store(rows, target, residuals + above)
                    continue
                if not simd.pack_bits(residuals != 0):
                    if method == _PAETH and left == upper_left:
                        simd.store(rows, target, above)
                        left = upper_left = np.int64(rows[y - 1, start + _LANE_COUNT - 1])
                        continue
                    if method == _SUB or (method == _AVERAGE and not simd.pack_bits(above != left)):
                        simd.store(rows, target, simd.fill(np.uint8(left), _LANE_COUNT))
                        continue
            for x in range(start, min(start + _LANE_COUNT, stride)):
                upper: Any = np.int64(rows[y - 1, x])
                if method == _PAETH:
                    left_error = abs(upper - upper_left)
                    upper_error = abs(left - upper_left)
                    corner_error = abs(left + upper - 2 * upper_left)
                    prediction = upper if upper_error <= corner_error else upper_left
                    prediction = left if left_error <= min(upper_error, corner_error) else prediction
                else:
                    prediction = (0, left, upper, (left + upper) >> 1)[method]
                left = (rows[y, x] + prediction) & 255
                upper_left = upper
                rows[y, x] = left
