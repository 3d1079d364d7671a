"""Hair detection: dark ridges that curve gently for longer than any line of a pigment network.

A ridge is traced as a chain of straight segments. Lengths are in pixels at working size 750.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from features.image.morphology import make_disk, make_square, scale_length
from features.kernels import kernel

_MAX_HAIR_RADIUS = 5
_SEGMENT_HALF_LENGTH = 18
_MIN_CHAIN_LENGTH = 3
"""Segments overlap by half, so three of them span 72 pixels."""
_MAX_CHAIN_LENGTH = 16
_ORIENTATION_COUNT = 32
"""Segment orientations in 180 degrees. There are twice as many headings."""
_CONTINUATIONS = tuple((turn, shift) for shift in (0, 1, -1) for turn in (0, 1, -1, 2, -2, 3, -3))
"""The heading changes and lateral shifts that are tried for the next segment, most likely first."""
_MIN_RIDGE_DEPTH = 6
"""In 8-bit levels."""
_MIN_RELATIVE_RIDGE_DEPTH = 0.05
_MAX_MISS_FRACTION = 0.15
"""The fraction of a segment's pixels that may fail to be darker than both flanks."""


class _SegmentOffsets(NamedTuple):
    """Offsets from a segment's center in the flattened image. The first axis is the heading."""

    samples: np.ndarray
    """To each pixel of the segment. The first two are its front and rear ends."""
    flanks: np.ndarray
    """Perpendicular to the segment, by the maximum hair radius."""
    normals: np.ndarray
    """Perpendicular to the segment, by one pixel."""


def find_hair(rgb: np.ndarray) -> np.ndarray:
    """Detect hair and ruler lines.

    Parameters
    ----------
    rgb : ndarray of shape (height, width, 3), uint8

    Returns
    -------
    ndarray of shape (height, width), uint8
        Non-zero on hair.
    """
    # In the red channel, vessels disappear and brown pigment fades, while hair stays dark.
    red = cv2.extractChannel(rgb, 0)
    hair_radius = scale_length(_MAX_HAIR_RADIUS, rgb, minimum=2)
    half_length = scale_length(_SEGMENT_HALF_LENGTH, rgb, minimum=8)
    is_high_resolution = hair_radius > 2
    if is_high_resolution:
        red = cv2.GaussianBlur(red, (3, 3), 0)
    closed = cv2.morphologyEx(red, cv2.MORPH_CLOSE, make_square(hair_radius))
    min_depth = cv2.max(cv2.convertScaleAbs(closed, alpha=_MIN_RELATIVE_RIDGE_DEPTH), _MIN_RIDGE_DEPTH)
    dark_mask = cv2.compare(cv2.subtract(closed, red), min_depth, cv2.CMP_GE)

    # The padding is never dark, so tracing stops before an index can leave the array.
    margin = half_length + hair_radius + 3
    padded_dark_mask = cv2.copyMakeBorder(dark_mask, margin, margin, margin, margin, cv2.BORDER_CONSTANT)
    padded_red = cv2.copyMakeBorder(red, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    padded_width = padded_red.shape[1]
    offsets = _compute_offsets(half_length, hair_radius, padded_width)
    ridge_mask = _trace_ridges(padded_red.ravel(), padded_dark_mask.ravel(), padded_width, *offsets)
    ridge_mask = ridge_mask.reshape(padded_red.shape)[margin:-margin, margin:-margin]

    hair_mask = cv2.bitwise_and(cv2.dilate(ridge_mask, make_square(scale_length(2, rgb))), dark_mask)
    return cv2.dilate(hair_mask, make_square(1) if is_high_resolution else make_disk(1))


@cache
def _compute_offsets(half_length: int, hair_radius: int, width: int) -> _SegmentOffsets:
    def compute_flat_offset(angle: np.ndarray, distance: np.ndarray | int) -> np.ndarray:
        row_offset = np.rint(np.sin(angle) * distance)
        column_offset = np.rint(np.cos(angle) * distance)
        return (row_offset * width + column_offset).astype(np.int64)

    angles = np.arange(2 * _ORIENTATION_COUNT) * np.pi / _ORIENTATION_COUNT
    # The ends and the quarter points come first because they are the most likely to be off a ridge.
    first_steps = [half_length, -half_length, half_length // 2, -(half_length // 2)]
    other_steps = [step for step in range(-half_length, half_length + 1) if step not in first_steps]
    return _SegmentOffsets(
        samples=compute_flat_offset(angles[:, None], np.array(first_steps + other_steps)),
        flanks=compute_flat_offset(angles + np.pi / 2, hair_radius),
        normals=compute_flat_offset(angles + np.pi / 2, 1),
    )


@kernel
def _is_ridge(
    red: np.ndarray, dark_mask: np.ndarray, center: int, samples: np.ndarray, heading: int, flank: int
) -> bool:
    """Return whether a segment is dark throughout, and darker than both flanks at nearly every pixel."""
    sample_count = samples.shape[1]
    miss_count = 0
    for sample_index in range(sample_count):
        pixel = center + samples[heading, sample_index]
        miss_count += min(red[pixel + flank], red[pixel - flank]) < red[pixel] + _MIN_RIDGE_DEPTH
        if not dark_mask[pixel] or miss_count > _MAX_MISS_FRACTION * sample_count:
            return False
    return True


@kernel
def _trace_ridges(
    red: np.ndarray,
    dark_mask: np.ndarray,
    width: int,
    samples: np.ndarray,
    flanks: np.ndarray,
    normals: np.ndarray,
) -> np.ndarray:
    """Extend a chain of segments in both directions from each dark seed, and mark the long chains.

    All images are flattened. The result is uint8, with 255 on the center lines of the chains.
    """
    ridge_mask = np.zeros(dark_mask.size, np.uint8)
    heading_count = len(samples)
    chain_centers = np.empty(_MAX_CHAIN_LENGTH, np.int64)
    chain_headings = np.empty(_MAX_CHAIN_LENGTH, np.int64)
    for row in range(0, dark_mask.size // width, 2):
        for seed in range(row * width + row // 2 % 3, (row + 1) * width, 3):
            if not dark_mask[seed] or ridge_mask[seed] or ridge_mask[seed - 1] or ridge_mask[seed - width]:
                continue
            for orientation in range(_ORIENTATION_COUNT):
                # One branch on four samples rejects most segments, with fewer mispredictions than four.
                ends = dark_mask[seed + samples[orientation, 0]] & dark_mask[seed + samples[orientation, 1]]
                quarters = (
                    dark_mask[seed + samples[orientation, 2]] & dark_mask[seed + samples[orientation, 3]]
                )
                if ends & quarters and _is_ridge(
                    red, dark_mask, seed, samples, orientation, flanks[orientation]
                ):
                    break
            else:
                continue
            chain_centers[0] = seed
            chain_headings[0] = orientation
            chain_length = 1
            for initial_heading in (orientation, orientation + _ORIENTATION_COUNT):
                center = seed
                heading = initial_heading
                is_extended = True
                while is_extended and chain_length < _MAX_CHAIN_LENGTH:
                    front_end = center + samples[heading, 0]
                    is_extended = False
                    for turn, shift in _CONTINUATIONS:
                        center = front_end + shift * normals[heading]
                        next_heading = (heading + turn) % heading_count
                        if dark_mask[center] and _is_ridge(
                            red, dark_mask, center, samples, next_heading, flanks[next_heading]
                        ):
                            heading = next_heading
                            chain_centers[chain_length] = center
                            chain_headings[chain_length] = heading
                            chain_length += 1
                            is_extended = True
                            break
            if chain_length >= _MIN_CHAIN_LENGTH:
                for link in range(chain_length):
                    for sample_index in range(samples.shape[1]):
                        ridge_mask[chain_centers[link] + samples[chain_headings[link], sample_index]] = 255
    return ridge_mask
