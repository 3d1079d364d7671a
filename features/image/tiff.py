"""The TIFF files that Pillow truncates or rejects: over 8 bits per sample, or one page per channel."""

import io
import math
from collections.abc import Callable
from itertools import islice

import numpy as np
from PIL import Image
from tifffile import PHOTOMETRIC, TiffFile, TiffPage

from features.errors import InvalidImageError
from features.image.raster import TRANSPOSE_TO_UPRIGHT, Raster, validate_samples

_GRAY_OR_RGB = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
_MAX_CHANNEL_COUNT = 4


def decode_tiff(data: bytes, check_size: Callable[[tuple[int, int]], None]) -> Raster | None:
    """Decode a TIFF file, or return None for an ordinary one that Pillow reads in full.

    `check_size` is called with (width, height) before any pixel is decoded.
    """
    with TiffFile(io.BytesIO(data)) as tiff:
        page = tiff.pages.first
        check_size((page.imagewidth, page.imagelength))
        if page.photometric not in _GRAY_OR_RGB:
            return None
        if page.samplesperpixel > _MAX_CHANNEL_COUNT or page.imagedepth > 1:
            raise InvalidImageError(f"the TIFF page has shape {page.shape}; save it as one RGB image")
        pages = [other for other in islice(tiff.pages, _MAX_CHANNEL_COUNT + 1) if other.shape == page.shape]
        if page.samplesperpixel == 1 and len(pages) > 1:
            samples = _merge_pages(tiff, [other.asarray() for other in pages])
        elif _is_readable_by_pillow(page):
            return None
        else:
            samples = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
        if page.photometric == PHOTOMETRIC.MINISWHITE and samples.dtype.kind == "u":
            samples = (1 << page.bitspersample) - 1 - samples
        orientation = page.tags.valueof("Orientation")
        return Raster(
            validate_samples(samples),
            int(orientation) if orientation in TRANSPOSE_TO_UPRIGHT else 1,
            page.tags.valueof("InterColorProfile"),
            _get_declared_bit_depth(page),
        )


def _is_readable_by_pillow(page: TiffPage) -> bool:
    is_gray_with_channels = page.photometric != PHOTOMETRIC.RGB and page.samplesperpixel > 2
    is_within_limit = page.imagewidth * page.imagelength <= (Image.MAX_IMAGE_PIXELS or math.inf)
    return page.dtype in (np.uint8, np.bool_) and not is_gray_with_channels and is_within_limit


def _merge_pages(tiff: TiffFile, planes: list[np.ndarray]) -> np.ndarray:
    """Combine grayscale pages that ImageJ or OME metadata declare to be three channels."""
    series = tiff.series[0]
    if series.axes in ("CYX", "SYX") and len(planes) == 3:
        # ImageJ records each channel's display color as a lookup table of shape (3, 256).
        lookup_tables = (tiff.imagej_metadata or {}).get("LUTs", ())
        primaries = [int(np.argmax(table[:, -1])) for table in lookup_tables]
        order = np.argsort(primaries) if sorted(primaries) == [0, 1, 2] else range(3)
        return np.dstack([planes[index] for index in order])
    if len(tiff.pages) == len(planes) and all(np.array_equal(plane, planes[0]) for plane in planes):
        return planes[0]
    raise InvalidImageError(
        f"the TIFF has {len(tiff.pages)} grayscale pages (axes {series.axes}) that are not declared as "
        "red, green and blue channels; save it as one RGB page"
    )


def _get_declared_bit_depth(page: TiffPage) -> int | None:
    """A depth of 16 is only the container's, so it says nothing about the samples."""
    max_sample_value = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    bit_depth = max_sample_value.bit_length() if max_sample_value > 255 else page.bitspersample
    return bit_depth if 8 < bit_depth < 16 else None
