"""What a worker measures in one stored image and its mask."""

from dataclasses import asdict
from typing import Any

import numpy as np

from features.errors import NoLesion
from features.image.content import check_not_blank
from features.lesion import Lesion
from features.segmentation import segment_image
from jobs.inspection.appearance import measure_appearance
from jobs.store.arrays import ImagePixels
from jobs.store.records import ImageRow

MEASUREMENT_DTYPES = {
    "sharpness": float,
    "brightness": float,
    "clipped_fraction": float,
    "atypicality": float,
    "grayscale": "boolean",
    "blank": "boolean",
    "area": float,
    "tiny": "boolean",
    "several_pieces": "boolean",
    "confidence": float,
    "low_confidence": "boolean",
    "jaccard": float,
}
SEGMENTATION_COLUMNS = ["area", "tiny", "several_pieces", "confidence", "low_confidence"]


def measure_image(row: ImageRow, pixels: ImagePixels, segmenter: str | None) -> dict[str, Any]:
    """Measure an image, its given mask and its automatic mask.

    Parameters
    ----------
    row : ImageRow
    pixels : (rgb, mask or None)
        At the working size.
    segmenter : str or None
        None skips segmentation, for an image whose automatic mask was measured by extraction.

    Returns
    -------
    dict
        The keys of `MEASUREMENT_DTYPES` that apply. `area`, `tiny` and `several_pieces` describe the given
        mask if there is one. `confidence` is 0 if the segmenter finds no lesion.
    """
    rgb, mask = pixels
    values: dict[str, Any] = asdict(measure_appearance(rgb, max(row.width, row.height)))
    try:
        check_not_blank(rgb, mask)
    except NoLesion:
        return values | {"blank": True}
    values["blank"] = False
    if segmenter is None:
        return values
    try:
        segmentation = segment_image(rgb, segmenter)
    except NoLesion:
        values |= {"confidence": 0.0, "low_confidence": True}
    else:
        values |= {"confidence": segmentation.confidence, "low_confidence": segmentation.low_confidence}
        if mask is None:
            mask = segmentation.mask
        else:
            intersection = np.count_nonzero(mask & segmentation.mask)
            values["jaccard"] = intersection / np.count_nonzero(mask | segmentation.mask)
    if mask is None:
        return values
    if not mask.any():
        return values | {"area": 0.0, "tiny": True}
    quality = Lesion(rgb, mask).quality
    return values | {"area": quality.area, "tiny": quality.tiny, "several_pieces": quality.several_pieces}
