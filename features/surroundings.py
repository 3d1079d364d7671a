"""The skin around a lesion, and bounding box helpers."""

from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from features.image.vignette import find_field_of_view
from features.measures.color_spaces import split_planes
from features.measures.column_names import Statistic
from features.measures.distance import compute_squared_distances
from features.measures.regions import Regions
from features.measures.statistics import compute_statistics

Box = tuple[slice, slice]
"""Row and column slices."""

# Distances from the lesion, as fractions of the frame's long side. The ring starts at a distance because
# pigment fades out beyond most masks.
_RING_INNER_FRACTION = 0.01
_RING_OUTER_FRACTION = 0.07
_WIDE_RING_OUTER_FRACTION = 0.15

_RING_GRID_SIZE = 250
"""Distances are computed on a grid with about this many cells along the frame's long side."""
_MIN_RING_PIXELS = 10
_FRAME_MARGIN_FRACTION = 0.005


def get_frame_margin(shape: tuple[int, ...]) -> int:
    """Return the distance in pixels from the frame edge within which a mask counts as touching it."""
    return round(_FRAME_MARGIN_FRACTION * max(shape))


def find_bounding_box(mask: NDArray[np.bool_]) -> Box:
    """Return the smallest box that contains every true pixel."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def expand_box(box: Box, margin: int, shape: tuple[int, ...]) -> Box:
    """Add `margin` pixels on each side of a box, clipped to a frame of the given shape."""
    rows, columns = (
        slice(max(extent.start - margin, 0), min(extent.stop + margin, length))
        for extent, length in zip(box, shape, strict=True)
    )
    return rows, columns


class Surroundings:
    """The visible skin, and rings of it that sample the patient's normal skin.

    Attributes
    ----------
    skin_mask : ndarray of shape (height, width), bool
        True outside the lesion and inside the dermatoscope's field of view. Covers the whole frame.
    box : tuple of slice
        The part of the frame that `planes`, `ring` and `wide_ring` cover.
    """

    def __init__(self, image: NDArray[np.uint8], mask: NDArray[np.bool_], lesion_box: Box) -> None:
        self._image = image
        self._lesion_mask = mask
        self._long_side = max(mask.shape)
        self._cell_size = max(round(self._long_side / _RING_GRID_SIZE), 1)
        self.skin_mask = find_field_of_view(image) & ~mask
        self.box = expand_box(lesion_box, round(_WIDE_RING_OUTER_FRACTION * self._long_side), mask.shape)

    @cached_property
    def planes(self) -> np.ndarray:
        """The R, G and B planes of `box`: uint8 of shape (3, box_height, box_width)."""
        return split_planes(self._image[self.box])

    @cached_property
    def ring(self) -> NDArray[np.bool_]:
        """True on skin from 1% to 7% of the frame's long side away from the lesion."""
        return self._build_ring(_RING_OUTER_FRACTION)

    @cached_property
    def wide_ring(self) -> NDArray[np.bool_]:
        """True on skin from 1% to 15% of the frame's long side away from the lesion."""
        return self._build_ring(_WIDE_RING_OUTER_FRACTION)

    @cached_property
    def ring_region(self) -> Regions:
        """`ring` as one run-length encoded region."""
        return Regions.from_labels(self.ring)

    @cached_property
    def skin_colour(self) -> np.ndarray:
        """The median R, G and B of `ring` from 0 to 255, with shape (3,). NaN if no skin is visible.

        The median is robust to hair and glare.
        """
        return compute_statistics(self.ring_region.compute_histograms(self.planes)[0], "rgb")[
            :, Statistic.MEDIAN
        ]

    def _build_ring(self, outer_fraction: float) -> NDArray[np.bool_]:
        is_near = self._squared_distances <= self._convert_to_cells(outer_fraction) ** 2
        is_beyond_gap = self._squared_distances > self._convert_to_cells(_RING_INNER_FRACTION) ** 2
        ring = self._select_skin(is_near & is_beyond_gap)
        # A lesion that nearly fills the frame leaves only the skin that is adjacent to it.
        return ring if np.count_nonzero(ring) >= _MIN_RING_PIXELS else self._select_skin(is_near)

    def _select_skin(self, cell_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        skin_mask = self.skin_mask[self.box]
        height, width = skin_mask.shape
        rows = np.stack([cell_mask] * self._cell_size, axis=-1).reshape(len(cell_mask), -1)
        pixel_mask = rows.repeat(self._cell_size, axis=0)
        return pixel_mask[:height, :width] & skin_mask

    @cached_property
    def _squared_distances(self) -> np.ndarray:
        """The squared distance, in cells, from each cell to the nearest one that contains lesion."""
        cell_size = self._cell_size
        cell = np.ones((cell_size, cell_size), np.uint8)
        dilated_mask = cv2.dilate(self._lesion_mask[self.box].view(np.uint8), cell, anchor=(0, 0))
        max_distance = self._convert_to_cells(_WIDE_RING_OUTER_FRACTION) + 1
        return compute_squared_distances(dilated_mask[::cell_size, ::cell_size], max_distance)

    def _convert_to_cells(self, fraction: float) -> int:
        return round(fraction * self._long_side / self._cell_size)
