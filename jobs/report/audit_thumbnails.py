"""The thumbnails of audit.html, which the workers make."""

from contextlib import suppress

from features.errors import NoLesion
from features.segmentation import segment_image
from jobs.report.thumbnails import encode_thumbnail
from jobs.store.arrays import ImagePixels
from jobs.store.records import ImageRow

_THUMBNAIL_SIZE = 224


def make_thumbnail(row: ImageRow, pixels: ImagePixels, segmenter: str | None) -> bytes:
    """Return a JPEG. With a `segmenter`, it has the outline of the given mask or else the automatic one."""
    rgb, mask = pixels
    if segmenter is None:
        mask = None
    elif mask is None:
        with suppress(NoLesion):
            mask = segment_image(rgb, segmenter).mask
    return encode_thumbnail(rgb, mask, _THUMBNAIL_SIZE)
