"""Local binary patterns (Ojala et al. 2002)."""

import cv2
import numpy as np

from features import simd
from features.kernels import kernel
from features.measures.column_names import LBP_CODE_COUNT
from features.measures.regions import Regions

_NON_UNIFORM_CODE = LBP_CODE_COUNT - 1
_UNDEFINED_CODE = LBP_CODE_COUNT
_LANE_COUNT = 32
_SIDE_WEIGHT = round((2**0.5 - 1) * (1 << 16))
"""Bilinear interpolation on a diagonal weights each side sqrt(2) - 1 times as much as the corner.

With 16 fractional bits, the product with any sum of two 8-bit differences has the exact integer part.
"""


def compute_lbp_codes(plane: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Compute uniform, rotation-invariant local binary patterns with P = 8 and R = 1.

    Parameters
    ----------
    plane : uint8 ndarray of shape (height, width)
    mask : bool ndarray of shape (height, width)

    Returns
    -------
    uint8 ndarray of shape (height, width)
        Codes 0 to 9, and 10 where the pixel or one of its neighbors is outside `mask`.
    """
    interior = cv2.erode(mask.view(np.uint8), np.ones((3, 3), np.uint8), borderValue=(0,))
    codes = np.full(plane.size + _LANE_COUNT, _UNDEFINED_CODE, np.uint8)
    _encode_patterns(plane, interior, codes)
    return codes[: plane.size].reshape(plane.shape)


def compute_lbp_fractions(codes: np.ndarray, regions: Regions) -> np.ndarray:
    """Return each region's normalized histogram of the defined codes, of shape (region_count, 10)."""
    counts = regions.compute_histograms(codes[None])[:, 0, :LBP_CODE_COUNT]
    return counts / counts.sum(1, keepdims=True)


@kernel
def _encode_patterns(plane: np.ndarray, interior: np.ndarray, codes: np.ndarray) -> None:
    """The plane is traversed as one row, because no pixel on its edge is in `interior`."""
    width = plane.shape[1]
    for i in range(width + 1, plane.size - width - 1, _LANE_COUNT):
        is_interior = simd.load_padded(interior, i, _LANE_COUNT) != 0
        if not simd.pack_bits(is_interior):
            continue
        centers = simd.convert(simd.load_padded(plane, i, _LANE_COUNT), np.int16)
        side = simd.convert(simd.load_padded(plane, i - 1, _LANE_COUNT), np.int16) - centers
        bit_counts = transition_counts = simd.fill(np.int16(0), _LANE_COUNT)
        # Clockwise from the west: each step adds a corner and the following side.
        for corner_offset, side_offset in (
            (-width - 1, -width),
            (1 - width, 1),
            (width + 1, width),
            (width - 1, -1),
        ):
            corner = simd.convert(simd.load_padded(plane, i + corner_offset, _LANE_COUNT), np.int16) - centers
            next_side = (
                simd.convert(simd.load_padded(plane, i + side_offset, _LANE_COUNT), np.int16) - centers
            )
            weighted_sides = simd.convert(side + next_side, np.int32) * _SIDE_WEIGHT >> 16
            # The sign bit gives -1 for a neighbor that is darker than the center, and otherwise 0.
            corner_sign = simd.convert(weighted_sides, np.int16) + corner >> 15
            next_sign = next_side >> 15
            bit_counts = bit_counts + corner_sign + next_sign + 2
            transition_counts = transition_counts - (corner_sign ^ side >> 15) - (corner_sign ^ next_sign)
            side = next_side
        patterns = simd.convert(simd.select(transition_counts < 3, bit_counts, _NON_UNIFORM_CODE), np.uint8)
        simd.store(codes, i, simd.select(is_interior, patterns, _UNDEFINED_CODE))
