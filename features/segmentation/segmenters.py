"""The table of segmentation methods, and the checks that apply to all of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from features.errors import NoLesion
from features.image.content import check_not_blank
from features.segmentation import dbscan, unet

VERSION = 1
"""Increment this when a method's masks change. It is part of the fingerprint of every automatic mask."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The result of `segment_image`."""

    mask: NDArray[np.bool_]
    """Shape (height, width). True on the lesion."""
    confidence: float
    """From 0 to 1. Values of different segmenters are not comparable."""
    low_confidence: bool


@dataclass(frozen=True)
class _Segmenter:
    find_lesion: Callable[[np.ndarray], tuple[NDArray[np.bool_], float]]
    min_confidence: float
    """Below this, the image has no lesion."""
    low_confidence_threshold: float
    """Below this, the mask is flagged."""
    hash_weights: Callable[[], str] | None = None


_SEGMENTERS = {
    "unet": _Segmenter(
        unet.find_lesion, min_confidence=0.2, low_confidence_threshold=0.85, hash_weights=unet.hash_weights
    ),
    "dbscan": _Segmenter(dbscan.find_lesion, min_confidence=0.005, low_confidence_threshold=0.5),
}


def segment_image(rgb: np.ndarray, segmenter: str = "unet") -> Segmentation:
    """Find the lesion in an image.

    Parameters
    ----------
    rgb : ndarray of shape (height, width, 3), uint8
        The image at the working size, before cleanup.
    segmenter : {"unet", "dbscan"}

    Returns
    -------
    Segmentation

    Raises
    ------
    NoLesion
        If the image is black or blank, or the segmenter finds no lesion.
    """
    method = _SEGMENTERS[segmenter]
    check_not_blank(rgb)
    mask, confidence = method.find_lesion(rgb)
    if confidence < method.min_confidence or not mask.any():
        raise NoLesion("no lesion was found in the image")
    return Segmentation(mask, confidence, low_confidence=confidence < method.low_confidence_threshold)


def get_segmenter_identity(segmenter: str) -> dict[str, object]:
    """Return everything other than the pixels that an automatic mask depends on.

    Stores hash this dictionary, so renaming a key makes every row with an automatic mask stale.
    """
    identity: dict[str, object] = {"segmenter": segmenter, "version": VERSION}
    if hash_weights := _SEGMENTERS[segmenter].hash_weights:
        identity["weights"] = hash_weights()
    return identity
