"""`Lesion`, the input of every feature family, and the function that prepares one."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from features.cleanup.steps import clean_image
from features.errors import NoLesion
from features.image.content import check_not_blank, is_grayscale
from features.image.resample import resize_image, resize_mask
from features.image.settings import PreparationSettings
from features.measures.color_spaces import convert_to_cie_planes, convert_to_hsv_planes, split_planes
from features.measures.column_names import ColorSpace
from features.measures.geometry import MomentEllipse, fit_moment_ellipse
from features.measures.lbp import compute_lbp_codes
from features.measures.regions import Regions
from features.quality import Quality
from features.segmentation import segment_image
from features.surroundings import Box, Surroundings, find_bounding_box, get_frame_margin

_TINY_AREA_FRACTION = 0.005
"""A lesion that covers a smaller fraction of the frame is flagged ``tiny``."""
_MAX_FRAME_CONTACT_FRACTION = 0.01
"""``cut_by_frame`` is set if contact with the frame edge exceeds this fraction of the box perimeter."""
_MIN_COMPONENT_FRACTION = 0.01
"""Connected components with a smaller fraction of the lesion area do not count for ``several_pieces``."""


@dataclass(frozen=True, eq=False)
class Lesion:
    """A cleaned image and its mask, with derived arrays that are computed on first use.

    All families share one instance, so they must not modify its arrays.

    Attributes
    ----------
    image : ndarray of shape (height, width, 3), uint8
        The whole frame in RGB, at the working size.
    mask : ndarray of shape (height, width), bool
        True on the lesion.
    mask_source : str
        ``"given"``, or the name of the segmenter.
    confidence : float or None
        The segmenter's confidence from 0 to 1, or None for a given mask.
    low_confidence : bool
        Whether `confidence` is below the segmenter's threshold.
    """

    image: NDArray[np.uint8]
    mask: NDArray[np.bool_]
    mask_source: str = "given"
    confidence: float | None = None
    low_confidence: bool = False
    _planes: dict[ColorSpace, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _histograms: dict[ColorSpace, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def box(self) -> Box:
        """The lesion's bounding box, as row and column slices of the frame."""
        return find_bounding_box(self.mask)

    @cached_property
    def cropped_mask(self) -> NDArray[np.bool_]:
        """The mask cropped to `box`."""
        return self.mask[self.box].copy()

    @cached_property
    def region(self) -> Regions:
        """The lesion as one run-length encoded region, in the coordinates of `box`."""
        return Regions.from_labels(self.cropped_mask)

    @property
    def area(self) -> int:
        """The number of lesion pixels."""
        return int(self.region.areas[0])

    @property
    def centroid(self) -> np.ndarray:
        """The centroid as (y, x) in the frame, in pixels."""
        rows, columns = self.box
        return self.region.centroids[0] + (rows.start, columns.start)

    def get_planes(self, space: ColorSpace) -> np.ndarray:
        """Return the image cropped to `box`, in a color space.

        Parameters
        ----------
        space : {"rgb", "hsv", "lab", "luv"}

        Returns
        -------
        ndarray of shape (3, box_height, box_width), uint8
            Only lesion pixels are defined. `features.measures.color_spaces` gives the units of the levels.
        """
        if space not in self._planes:
            if space == "rgb":
                planes = split_planes(self.image[self.box])
            elif space == "hsv":
                planes = convert_to_hsv_planes(self.image[self.box])
            else:
                planes = convert_to_cie_planes(self.get_planes("rgb"), space, self.region)
            self._planes[space] = planes
        return self._planes[space]

    def get_histograms(self, space: ColorSpace) -> np.ndarray:
        """Return the lesion's pixel count for each plane and level of `get_planes`, with shape (3, 256)."""
        if space not in self._histograms:
            self._histograms[space] = self.region.compute_histograms(self.get_planes(space))[0]
        return self._histograms[space]

    @cached_property
    def lbp_codes(self) -> np.ndarray:
        """The local binary pattern code of L* at each pixel of `box`."""
        return compute_lbp_codes(self.get_planes("lab")[0], self.cropped_mask)

    @cached_property
    def ellipse(self) -> MomentEllipse:
        """The ellipse with the same second moments as the lesion."""
        return fit_moment_ellipse(self.region)

    @cached_property
    def surroundings(self) -> Surroundings:
        """The skin around the lesion."""
        return Surroundings(self.image, self.mask, self.box)

    @cached_property
    def quality(self) -> Quality:
        """The mask's origin and the quality flags."""
        component_areas = self.region.find_components(diagonal=True).areas
        component_count = np.count_nonzero(component_areas >= _MIN_COMPONENT_FRACTION * self.area)
        max_contact_length = _MAX_FRAME_CONTACT_FRACTION * 2 * sum(self.cropped_mask.shape)
        return Quality(
            mask_source=self.mask_source,
            area=self.area / self.mask.size,
            confidence=self.confidence,
            low_confidence=self.low_confidence,
            cut_by_frame=_measure_frame_contact(self.mask) > max_contact_length,
            tiny=self.area < _TINY_AREA_FRACTION * self.mask.size,
            several_pieces=bool(component_count != 1),
            grayscale=is_grayscale(self.image),
        )


def _measure_frame_contact(mask: NDArray[np.bool_]) -> int:
    """Return the length in pixels along which the mask touches the edges of the frame."""
    depth = get_frame_margin(mask.shape) + 1
    edges = (mask[:depth], mask[-depth:], mask.T[:depth], mask.T[-depth:])
    return sum(int(np.count_nonzero(edge.any(axis=0))) for edge in edges)


def prepare_lesion(
    rgb: NDArray[np.uint8], mask: NDArray[np.bool_] | None, settings: PreparationSettings
) -> Lesion:
    """Segment, stretch and clean an image, as the settings require.

    Parameters
    ----------
    rgb : ndarray of shape (height, width, 3), uint8
        The image at the working size.
    mask : ndarray of shape (height, width), bool, or None
        The given mask. The image is segmented if it is None or if ``settings.segment_all`` is true.
    settings : PreparationSettings

    Returns
    -------
    Lesion

    Raises
    ------
    NoLesion
        If the image is black or blank, the mask is empty, or the segmenter finds no lesion.
    """
    rgb = np.ascontiguousarray(rgb)
    segmentation = None
    if mask is None or settings.segment_all:
        segmentation = segment_image(rgb, settings.segmenter)
        mask = segmentation.mask
    else:
        check_not_blank(rgb, mask)
    if settings.stretch:
        rgb = resize_image(rgb, (settings.size, settings.size))
    mask = np.ascontiguousarray(resize_mask(mask, rgb.shape))
    if not mask.any():
        raise NoLesion("the mask is empty")
    image = clean_image(rgb, settings.cleanup)
    if segmentation is None:
        return Lesion(image, mask)
    return Lesion(image, mask, settings.segmenter, segmentation.confidence, segmentation.low_confidence)
