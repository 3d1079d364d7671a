"""Measures of the four color segments of the median split (Ghantasala et al. 2013, section 3.3)."""

import math

import numpy as np

from features.color.columns import PERIMETER_NAMES, SEGMENT_COUNT, SEGMENT_MEASURE_NAMES
from features.color.median_cut import compute_luminance
from features.kernels import kernel
from features.lesion import Lesion
from features.measures.regions import Regions
from features.measures.run_length import LABEL, ROW, START, STOP, find_first_pixels

_MIN_BLOB_AREA = 26
_SUBPIXELS_PER_PIXEL = 1024
_BACKGROUND_BIT = 1
"""In a bit map the background is 1 and segment k is 2 << k, so a set of labels is one byte."""
_BIT_SETS = np.arange(1 << (SEGMENT_COUNT + 1))
_PIXEL_COUNT = 3
"""Index of the pixel count in a row of sums, after R, G and B."""


def measure_segments(
    lesion: Lesion, segments: Regions, segment_map: np.ndarray, mean_colors: np.ndarray
) -> np.ndarray:
    """Measure the size, shape, color and position of each segment.

    Parameters
    ----------
    lesion : Lesion
    segments : Regions
        At most four segments, in the coordinates of the lesion's bounding box.
    segment_map : uint8 ndarray of shape (height, width)
        The same segments as a label map.
    mean_colors : ndarray of shape (segment_count, 3)
        Mean RGB of each segment.

    Returns
    -------
    ndarray of shape (4, 43)
        Columns as in `SEGMENT_MEASURE_NAMES`. The rows beyond `segments.count` are NaN.
    """
    lesion_size = math.sqrt(lesion.area)
    ring_counts, color_drops = _measure_boundaries(lesion.get_planes("rgb"), segment_map, segments.count)
    measures = {
        "area": segments.areas,
        "area_share": segments.areas / lesion.area,
        "ring_value": ring_counts / ring_counts.sum(),
        "ring_ratio": segments.areas / ring_counts.sum(),
        **_measure_shapes(segments, lesion_size),
        **_measure_colors(mean_colors, lesion.surroundings.skin_colour),
        **_name_channels("drop", color_drops),
        **_name_channels("normalized_drop", color_drops / lesion_size),
        **_measure_positions(lesion, segments, lesion_size),
    }
    values = np.full((SEGMENT_COUNT, len(SEGMENT_MEASURE_NAMES)), np.nan)
    values[: segments.count] = np.array([measures[name] for name in SEGMENT_MEASURE_NAMES]).T
    return values


def _name_channels(prefix: str, colors: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{prefix}_{channel}": values for channel, values in zip("rgb", colors.T, strict=True)}


def _measure_colors(mean_colors: np.ndarray, skin_color: np.ndarray) -> dict[str, np.ndarray]:
    luminance = compute_luminance(mean_colors)
    relative_colors = mean_colors - skin_color
    return {
        **_name_channels("mean", mean_colors),
        **_name_channels("relative", relative_colors),
        "luminance": luminance,
        "relative_luminance": luminance - compute_luminance(skin_color),
        "skin_distance": np.linalg.norm(relative_colors, axis=1),
        "red_chromaticity": mean_colors[:, 0] / mean_colors.sum(1),
    }


def _measure_positions(lesion: Lesion, segments: Regions, lesion_size: float) -> dict[str, np.ndarray]:
    center_y, center_x = lesion.region.centroids[0]
    offsets = segments.centroids - (center_y, center_x)
    centroid_y, centroid_x = (lesion.centroid + offsets).T
    centroid_distances = np.hypot(*offsets.T)
    distance_sums = np.zeros(segments.count)
    _accumulate_distances(segments.runs, center_y, center_x, distance_sums)
    mean_distances = distance_sums / (segments.areas * _SUBPIXELS_PER_PIXEL)
    return {
        "centroid_y": centroid_y,
        "centroid_x": centroid_x,
        "distance": centroid_distances,
        "normalized_distance": centroid_distances / np.sqrt(segments.areas),
        "mean_distance": mean_distances,
        "normalized_mean_distance": mean_distances / lesion_size,
    }


def _measure_shapes(segments: Regions, lesion_size: float) -> dict[str, np.ndarray]:
    rows = [_measure_blobs(segments.select_label(label)) for label in range(segments.count)]
    measures = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    measures["largest_blob_share"] = measures["largest_blob_area"] / segments.areas
    return measures | {f"normalized_{name}": measures[name] / lesion_size for name in PERIMETER_NAMES}


def _measure_blobs(segment: Regions) -> dict[str, float]:
    """Measure one segment's 8-connected components (blobs), before and after their holes are filled."""
    blobs = segment.find_components(diagonal=True)
    filled_blobs = segment.fill_holes().find_components(diagonal=True)
    # A filled blob has the same first pixel as the blob that encloses the rest of it.
    outer_labels = np.searchsorted(
        find_first_pixels(blobs.runs, blobs.count), find_first_pixels(filled_blobs.runs, filled_blobs.count)
    )
    largest_label = int(blobs.areas.argmax())
    if largest_label in outer_labels:
        largest_filled = filled_blobs
        filled_label = int(np.searchsorted(outer_labels, largest_label))
    else:
        # The largest blob lies in a hole of another.
        largest_filled = blobs.select_label(largest_label).fill_holes()
        filled_label = 0
    perimeter = blobs.perimeters.sum()
    external_perimeter = filled_blobs.perimeters.sum()
    largest_perimeter = blobs.perimeters[largest_label]
    largest_external_perimeter = largest_filled.perimeters[filled_label]
    return {
        "blobs": blobs.count,
        "filled_blobs": int(np.count_nonzero(blobs.areas[outer_labels] >= _MIN_BLOB_AREA)),
        "largest_blob_area": blobs.areas[largest_label],
        "largest_blob_filled_area": largest_filled.areas[filled_label],
        "perimeter": perimeter,
        "external_perimeter": external_perimeter,
        "internal_perimeter": max(perimeter - external_perimeter, 0),
        "largest_blob_perimeter": largest_perimeter,
        "largest_blob_external_perimeter": largest_external_perimeter,
        "largest_blob_internal_perimeter": max(largest_perimeter - largest_external_perimeter, 0),
    }


def _measure_boundaries(
    rgb_planes: np.ndarray, segment_map: np.ndarray, segment_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Measure where each segment meets the background and the other segments.

    Returns
    -------
    ring_counts : ndarray of shape (segment_count,)
        Number of the segment's pixels that are adjacent to the background.
    color_drops : ndarray of shape (segment_count, 3)
        Mean RGB of its pixels adjacent to another segment, minus that of the other segments' pixels
        adjacent to it.
    """
    height, width = segment_map.shape
    bit_map = np.full((height + 2, width + 2), _BACKGROUND_BIT, np.uint8)
    bit_map[1:-1, 1:-1] <<= segment_map
    sums = np.zeros((len(_BIT_SETS), len(_BIT_SETS), 4), np.int64)
    _accumulate_boundary_pixels(rgb_planes, bit_map, sums)
    segment_bits = 2 << np.arange(segment_count)
    sums = sums[segment_bits]
    ring_counts = sums[:, (_BIT_SETS & _BACKGROUND_BIT) > 0, _PIXEL_COUNT].sum(1)
    other_segment_bits = _BIT_SETS & ~(segment_bits[:, None] | _BACKGROUND_BIT)
    inner_sums = (sums * (other_segment_bits > 0)[..., None]).sum(1)
    outer_sums = np.array([sums[(other_segment_bits & bit) > 0].sum(0) for bit in segment_bits])
    inner_colors = inner_sums[:, :_PIXEL_COUNT] / inner_sums[:, _PIXEL_COUNT:]
    outer_colors = outer_sums[:, :_PIXEL_COUNT] / outer_sums[:, _PIXEL_COUNT:]
    return ring_counts, inner_colors - outer_colors


@kernel
def _accumulate_boundary_pixels(rgb_planes: np.ndarray, bit_map: np.ndarray, sums: np.ndarray) -> None:
    """Sum R, G, B and 1 over boundary pixels, indexed by their bit and the union of their 4-neighbors'."""
    _, height, width = rgb_planes.shape
    neighbor_bits = np.empty(width, np.uint8)
    boundary_columns = np.empty(width + 1, np.uint32)
    for y in range(height):
        above = bit_map[y]
        row = bit_map[y + 1]
        below = bit_map[y + 2]
        for x in range(width):
            union = np.uint8(above[x + 1] | below[x + 1] | row[x] | row[x + 2])
            is_boundary = (union != row[x + 1]) & (row[x + 1] != _BACKGROUND_BIT)
            neighbor_bits[x] = union if is_boundary else np.uint8(0)
        boundary_count = np.uint32(0)
        for x in range(width):
            boundary_columns[boundary_count] = x
            boundary_count = np.uint32(boundary_count + (neighbor_bits[x] != 0))
        for i in range(boundary_count):
            column = boundary_columns[i]
            bit = row[column + 1]
            neighbors = neighbor_bits[column]
            for channel in range(3):
                sums[bit, neighbors, channel] += rgb_planes[channel, y, column]
            sums[bit, neighbors, _PIXEL_COUNT] += 1


@kernel
def _accumulate_distances(runs: np.ndarray, center_y: float, center_x: float, sums: np.ndarray) -> None:
    """Sum each label's distances from the center, in subpixels. Runs are short, so rows use prefix sums."""
    width = 0
    for run in range(len(runs)):
        width = max(width, runs[run, STOP])
    distances = np.empty(width, np.int32)
    prefix_sums = np.zeros(width + 1, np.int64)
    for run in range(len(runs)):
        if run == 0 or runs[run, ROW] != runs[run - 1, ROW]:
            dy = np.float32(runs[run, ROW] - center_y)
            for x in range(width):
                dx = np.float32(np.int32(x)) - np.float32(center_x)
                distance = math.sqrt(dy * dy + dx * dx)
                distances[x] = np.float32(_SUBPIXELS_PER_PIXEL) * distance + np.float32(0.5)
            total = 0
            for x in range(width):
                total += distances[x]
                prefix_sums[x + 1] = total
        sums[runs[run, LABEL]] += prefix_sums[runs[run, STOP]] - prefix_sums[runs[run, START]]
