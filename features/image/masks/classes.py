"""Decide which classes of a multi-class mask form the lesion."""

import cv2
import numpy as np

from features.image.errors import build_ambiguity_error
from features.image.masks.levels import ClassMap
from features.image.masks.regions import (
    compute_brightness,
    compute_center_distance,
    compute_contact,
    compute_inradius,
    get_border_pixels,
)

_MIN_CLASS_FRACTION = 0.01
_MAX_BAND_FRACTION = 0.3
"""A class that surrounds the others is a band if it has less than this fraction of their joint area."""
_MAX_BAND_RADIUS = 0.012
"""It is also a band if half its width is less than this fraction of the frame's longer side."""
_MIN_ENCLOSING_CONTACT = 0.8
_MIN_SEPARATE_CONTACT = 0.95
_MAX_VIGNETTE_CONTACT = 0.1
_MAX_NARROW_WIDTH = 0.25
"""Relative to the width of the lesion."""
_MIN_PROTRUDING_FRACTION = 0.25
_MIN_CONTRAST = 20
_MIN_RIM_CONTRAST_FRACTION = 0.1


def select_lesion_classes(class_map: ClassMap, rgb: np.ndarray) -> np.ndarray:
    """Select the classes that subdivide the lesion.

    Parameters
    ----------
    class_map : ClassMap
        Three or more classes.
    rgb : ndarray of uint8, shape (height, width, 3)
        The image, resampled to the shape of `class_map.indices`.

    Returns
    -------
    ndarray of bool, shape (class_count,)
        True for each class that is part of the lesion.

    Raises
    ------
    InvalidImageError
        If a class could be either lesion or something else, such as a ruler, a margin or skin.
    """
    indices = class_map.indices
    class_count = len(class_map.names)
    is_lesion = np.bincount(indices.ravel(), minlength=class_count) > 0
    border_counts = np.bincount(get_border_pixels(indices), minlength=class_count)
    ignore_class = class_map.ignore_class
    if ignore_class is not None and is_lesion[ignore_class] and _is_ignored(class_map, ignore_class):
        is_lesion[ignore_class] = False
        border_counts[ignore_class] = -1
    background_class = int(border_counts.argmax())
    # A lesion that fills the frame leaves only the corners to class 0.
    if (
        is_lesion[0]
        and indices.any()
        and compute_center_distance(indices == 0) > compute_center_distance(indices > 0)
    ):
        background_class = 0
    is_lesion[background_class] = False
    lesion = is_lesion[indices]
    background = indices == background_class
    regions = {index: indices == index for index in np.flatnonzero(is_lesion)}
    min_area = _MIN_CLASS_FRACTION * np.count_nonzero(lesion)
    regions = {index: region for index, region in regions.items() if np.count_nonzero(region) > min_area}
    if len(regions) > 1:
        largest_class = max(regions, key=lambda index: np.count_nonzero(regions[index]))
        for index, region in regions.items():
            if cause := _find_ambiguity(region, lesion, background, rgb, is_largest=index == largest_class):
                raise build_ambiguity_error(class_map.describe_values(), f"{class_map.names[index]} {cause}")
    return is_lesion


def _is_ignored(class_map: ClassMap, ignore_class: int) -> bool:
    """Return whether the class with the ignore value lies around the lesion or along the frame."""
    region = class_map.indices == ignore_class
    others = (class_map.indices > 0) & ~region
    is_smaller = bool(np.count_nonzero(region) < np.count_nonzero(others))
    if not others.any() or compute_contact(region, others) > _MIN_SEPARATE_CONTACT:
        # A region inside the lesion is part of it, unless it is a band that the frame has cut.
        return bool(get_border_pixels(region).any()) and _is_narrow(region, others)
    is_enclosing = compute_contact(others, region) > _MIN_ENCLOSING_CONTACT
    if region.mean() > 0.5 and compute_contact(others, region) > _MAX_VIGNETTE_CONTACT:
        return False  # A white background.
    if not class_map.has_index_values:
        return is_enclosing and is_smaller
    return is_enclosing or is_smaller or compute_center_distance(region) > compute_center_distance(others)


def _is_narrow(region: np.ndarray, lesion: np.ndarray) -> bool:
    return compute_inradius(region) < _MAX_NARROW_WIDTH * compute_inradius(lesion)


def _protrudes(region: np.ndarray, interior: np.ndarray) -> bool:
    """Return whether `region` extends far from `interior` for its width, as a hair or a ruler does."""
    distances = cv2.distanceTransform((~interior).view(np.uint8), cv2.DIST_L2, 3)[region]
    return bool(np.mean(distances > 4 * compute_inradius(region)) > _MIN_PROTRUDING_FRACTION)


def _find_ambiguity(
    region: np.ndarray, lesion: np.ndarray, background: np.ndarray, rgb: np.ndarray, *, is_largest: bool
) -> str | None:
    """Return the reason why `region` may not be part of `lesion`, if there is one."""
    outside_contact = compute_contact(region, ~lesion)
    interior = lesion & ~region
    is_rim = min(compute_contact(interior, region), compute_contact(~lesion, region)) > _MIN_ENCLOSING_CONTACT
    is_small = np.count_nonzero(region) < _MAX_BAND_FRACTION * np.count_nonzero(lesion)
    if is_rim and (is_small or compute_inradius(region) < _MAX_BAND_RADIUS * max(region.shape)):
        return "is a band that may be the lesion's rim or a margin outside it"
    is_separate = outside_contact > _MIN_SEPARATE_CONTACT or _protrudes(region, interior)
    if is_separate and not is_largest and not is_rim:
        return "marks a separate object, which may be a second lesion or an artifact"
    if not background.any() or outside_contact == 0:
        return None
    background_brightness = compute_brightness(rgb, background)
    contrast = background_brightness - compute_brightness(rgb, region)
    interior_contrast = background_brightness - compute_brightness(rgb, interior)
    resembles_background = (
        interior_contrast > _MIN_CONTRAST and contrast < _MIN_RIM_CONTRAST_FRACTION * interior_contrast
    )
    if resembles_background or contrast < min(-_MIN_CONTRAST, interior_contrast - _MIN_CONTRAST):
        return "is no darker in the image than the background, so it may be skin"
    return None
