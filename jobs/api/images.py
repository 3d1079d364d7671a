"""The forms in which the Python API accepts images."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from PIL.ImageFile import ImageFile

from features.image.loading import ImageSource
from features.segmentation import segment_image

ImagePair = tuple[ImageSource, ImageSource | None]
Images = Iterable[Any] | ImageSource
"""See `iterate_image_pairs`."""

_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True, eq=False)
class StoredImage:
    """An image of a store, at the working size and before cleanup.

    Attributes
    ----------
    id : str
    image : ndarray of shape (height, width, 3), uint8
        In RGB order.
    given_mask : ndarray of shape (height, width), bool, or None
        The mask that came with the image.
    mask_source : str
        ``"given"``, or the name of the segmenter that makes `mask`.
    """

    id: str
    image: NDArray[np.uint8] = field(repr=False)
    given_mask: NDArray[np.bool_] | None = field(repr=False)
    mask_source: str

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        """The mask that extraction uses. An automatic one is computed on first use, or raises `NoLesion`."""
        if self.mask_source == "given" and self.given_mask is not None:
            return self.given_mask
        return segment_image(self.image, self.mask_source).mask


def iterate_image_pairs(images: Images, masks: Images | None = None) -> Iterator[ImagePair]:
    """Yield `(image, mask or None)` for each image.

    Parameters
    ----------
    images : iterable, DataFrame or one image
        Each item is a path, a Pillow image, an RGB array, a `StoredImage` or a pair `(image, mask)`. A
        DataFrame has the column `image` and optionally `mask`, or else only one column.
    masks : iterable or one mask, optional
        One mask or None for each image. They replace any masks in `images`.

    Raises
    ------
    TypeError
        If an item is not an image.
    ValueError
        If there are more or fewer masks than images.
    """
    if _is_single_image(images):
        images = [images]
        masks = masks if masks is None or isinstance(masks, list) else [masks]
    elif isinstance(images, pd.DataFrame):
        images = _select_image_columns(images).to_numpy(object)
    elif isinstance(images, Mapping):
        raise TypeError("images is a mapping; pass its values")
    pairs = map(_convert_item, images)  # type: ignore[arg-type]
    if masks is None:
        yield from pairs
        return
    remaining_masks = iter(masks)  # type: ignore[arg-type]
    end = object()
    for image, _ in pairs:
        if (mask := next(remaining_masks, end)) is end:
            raise ValueError("masks has fewer items than images; use None for an image without a mask")
        yield image, _convert_mask(mask)
    if next(remaining_masks, end) is not end:
        raise ValueError("masks has more items than images")


def _is_single_image(images: object) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim == 3 and images.shape[2] in _CHANNEL_COUNTS
    return isinstance(images, str | bytes | os.PathLike | Image.Image | StoredImage)


def _select_image_columns(frame: pd.DataFrame) -> pd.DataFrame:
    if "image" in frame:
        return frame[["image", "mask"] if "mask" in frame else ["image"]]
    if frame.shape[1] != 1:
        raise TypeError(f"a DataFrame of images needs the column 'image'; got {list(frame.columns[:10])}")
    return frame


def _convert_item(item: Any) -> ImagePair:
    if isinstance(item, StoredImage):
        return item.image, item.given_mask
    is_table_row = isinstance(item, tuple | list) or (isinstance(item, np.ndarray) and item.ndim == 1)
    if is_table_row and len(item) == 1:
        return _convert_item(item[0])
    if is_table_row and len(item) == 2:
        return _convert_source(item[0]), _convert_mask(item[1])
    return _convert_source(item), None


def _convert_mask(mask: Any) -> ImageSource | None:
    return None if pd.api.types.is_scalar(mask) and pd.isna(mask) else _convert_source(mask)


def _convert_source(source: Any) -> ImageSource:
    # Sending an unloaded Pillow image to a worker would decode it here, and drop the low bits of 16.
    if isinstance(source, ImageFile) and source.tile and source.filename and source.tell() == 0:
        source = os.fsdecode(source.filename)
    if isinstance(source, str | os.PathLike):
        # A reused worker keeps the working directory that it started in.
        path = os.path.abspath(os.path.expanduser(source))
        if os.path.isdir(path):
            raise TypeError(f"{source} is a directory; pass a list of its image files")
        return path
    if isinstance(source, bytes | Image.Image) or (isinstance(source, np.ndarray) and source.ndim > 1):
        return source
    raise TypeError(
        "expected a path, a Pillow image or an array of shape (height, width, 3) as an image, got "
        f"{type(source).__name__} of shape {np.shape(source)}"
    )
