"""The boundary between lesion and skin, and its contraction."""

import cv2
import numpy as np

from features.lesion import Lesion
from features.measures.distance import compute_squared_distances
from features.surroundings import expand_box, get_frame_margin


class Border:
    """The part of a lesion's outline that faces skin, as opposed to the frame's edge or the vignette.

    Parameters
    ----------
    lesion : Lesion
    max_depth : int
        The largest distance from the skin, in pixels, that will be queried.
    margin : int
        Pixels of skin to include around the lesion's bounding box.

    Attributes
    ----------
    box : tuple of slice
        The part of the frame that the three planes below cover.
    origin : ndarray of shape (2,)
        (y, x) of the top left corner of `box`.
    lesion_mask, skin_mask : bool ndarray
    squared_depth : uint16 ndarray
        Squared distance to the nearest skin pixel.
    """

    def __init__(self, lesion: Lesion, max_depth: int, margin: int) -> None:
        frame_shape = lesion.mask.shape
        self.box = expand_box(lesion.box, margin, frame_shape)
        self.origin = np.array([span.start for span in self.box])
        self.lesion_mask = lesion.mask[self.box]
        self._centroid = lesion.centroid
        # The mask of a lesion that leaves the frame may stop just short of the edge. That strip is not skin.
        frame_margin = get_frame_margin(frame_shape)
        interior = tuple(
            slice(max(frame_margin - span.start, 0), max(length - frame_margin - span.start, 0))
            for span, length in zip(self.box, frame_shape, strict=True)
        )
        self.skin_mask = np.zeros(self.lesion_mask.shape, bool)
        self.skin_mask[interior] = lesion.surroundings.skin_mask[self.box][interior]
        self.squared_depth = compute_squared_distances(self.skin_mask, max_depth + 2)

    def sample_level_set(self, radius: int) -> np.ndarray:
        """Return (y, x) frame points about `radius` apart, at the distance `radius` from the skin."""
        return self._sample_contours(depth=radius, spacing=radius)

    def sample_scaled_outline(self, radius: int) -> np.ndarray:
        """Return (y, x) frame points of the border, scaled about the centroid to move `radius` on average."""
        offsets = self._sample_contours(depth=0, spacing=radius) - self._centroid
        mean_distance = np.hypot(*offsets.T).mean() if len(offsets) else 0
        if mean_distance <= radius:
            return np.empty((0, 2), np.int64)
        return np.rint(self._centroid + offsets * (1 - radius / mean_distance)).astype(np.int64)

    def _sample_contours(self, depth: int, spacing: int) -> np.ndarray:
        """Return every `spacing`-th outermost pixel deeper than `depth`, where the contour faces skin."""
        core = (self.squared_depth > depth**2) & self.lesion_mask
        contours, _ = cv2.findContours(core.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        samples = [np.empty((0, 2), np.int64)]
        for contour in contours:
            points = contour[:, 0, ::-1]
            faces_skin = self.squared_depth[*points.T] <= (depth + 1) ** 2
            samples.append(points[faces_skin][::spacing])
        return np.concatenate(samples) + self.origin
