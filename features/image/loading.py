"""Convert a file, a Pillow image or an array to working-size pixels, for ingestion and the Python API."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile

from features.errors import InvalidImageError
from features.image.color import convert_to_srgb
from features.image.formats import convert_decoder_errors, decode_raster
from features.image.masks.alignment import align_mask
from features.image.masks.classes import select_lesion_classes
from features.image.masks.labelme import is_json, rasterize_labelme
from features.image.masks.levels import ClassMap, quantize_mask
from features.image.masks.polarity import invert_mask, is_inverted, is_outline
from features.image.masks.regions import fill_holes, subsample
from features.image.raster import Raster, validate_samples, wrap_pillow_image
from features.image.resample import WorkingImage, resize_mask, resize_to_working_size

DEFAULT_MAX_MEGAPIXELS = 120.0

ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
"""A path, the bytes of a file, a Pillow image, or an array in RGB order."""


@dataclass(frozen=True, eq=False)
class WorkingMask:
    """A mask on the grid of a `WorkingImage`."""

    lesion: np.ndarray
    """bool, shape (height, width)."""
    original_pixel_count: int


def load_working_image(
    image: ImageSource, mask: ImageSource | None, size: int | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Read an image and its mask exactly as ingestion does.

    Parameters
    ----------
    image : path, bytes, PIL.Image.Image or ndarray
    mask : path, bytes, PIL.Image.Image, ndarray or None
        In any supported encoding and at any size with the image's aspect ratio.
    size : int or None
        Longer side of the result in pixels. None keeps the image's size.

    Returns
    -------
    rgb : ndarray of uint8, shape (height, width, 3)
    mask : ndarray of bool, shape (height, width), or None

    Raises
    ------
    InvalidImageError
        If a file is unreadable or over 120 megapixels, or the mask is ambiguous or does not fit.
    """
    with add_source_to_errors(_get_source_name(image, "image")):
        working_image = read_image(image, size)
    if mask is None:
        return working_image.rgb, None
    with add_source_to_errors(_get_source_name(mask, "mask")):
        return working_image.rgb, read_mask(mask, working_image).lesion


def read_image(
    source: ImageSource, size: int | None, max_megapixels: float = DEFAULT_MAX_MEGAPIXELS
) -> WorkingImage:
    """Decode an image, convert it to sRGB and scale its longer side to `size`."""
    raster = _read_raster(_read_file(source), max_megapixels)
    source_rgb = convert_to_srgb(raster)
    rgb = resize_to_working_size(source_rgb, size or max(raster.size))
    is_enlarged = max(rgb.shape[:2]) > max(raster.size)
    return WorkingImage(rgb, np.asarray(source_rgb) if is_enlarged else rgb, raster.size, raster.orientation)


def read_mask(
    source: ImageSource, image: WorkingImage, max_megapixels: float = DEFAULT_MAX_MEGAPIXELS
) -> WorkingMask:
    """Decode a mask, determine which pixels are the lesion, and resample it to the grid of `image`."""
    source = _read_file(source)
    if isinstance(source, bytes) and is_json(source):
        swaps_axes = image.orientation >= 5
        width, height = image.original_size
        shapes = rasterize_labelme(source, (height, width) if swaps_axes else (width, height), max_megapixels)
        lesion = align_mask(shapes.view(np.uint8), 1, image, prefer_upright=True).view(bool)
        return WorkingMask(resize_mask(lesion, image.rgb.shape), lesion.size)
    raster = _read_raster(source, max_megapixels, is_mask=True)
    class_map = quantize_mask(raster.samples)
    indices = align_mask(class_map.indices, raster.orientation, image)
    lesion = _select_lesion(replace(class_map, indices=indices), image.rgb)
    return WorkingMask(resize_mask(lesion, image.rgb.shape), lesion.size)


def warm_up_decoders() -> None:
    """Import numba and load the kernels that make `read_image` and `read_mask` faster."""
    from features.image.bilinear import resample_bilinear
    from features.image.gray_png import decode_gray_png

    rgb = resample_bilinear(np.zeros((2, 2, 3), np.uint8), 1, (2, 2))
    decode_gray_png(cv2.imencode(".png", rgb[..., 0])[1].tobytes())


@contextmanager
def add_source_to_errors(name: str) -> Iterator[None]:
    """Prefix the message of any `InvalidImageError` with `name`, keeping its class."""
    try:
        yield
    except InvalidImageError as error:
        error.args = (f"{name}: {error}",)
        raise


def _get_source_name(source: ImageSource, parameter_name: str) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else parameter_name


def _read_file(source: ImageSource) -> bytes | Image.Image | np.ndarray:
    if isinstance(source, str | os.PathLike):
        return Path(source).read_bytes()
    # Until Pillow has loaded a PNG or a TIFF, its file still has all the bits and pages.
    if isinstance(source, ImageFile) and source.format in ("PNG", "TIFF"):
        is_unloaded = bool(source.tile) and source.tell() == 0
        if is_unloaded and source.fp:
            source.fp.seek(0)
            return source.fp.read()
    return source


def _read_raster(
    source: bytes | Image.Image | np.ndarray, max_megapixels: float, *, is_mask: bool = False
) -> Raster:
    if isinstance(source, bytes):
        return decode_raster(source, max_megapixels, is_mask=is_mask)
    if isinstance(source, Image.Image):
        with convert_decoder_errors():
            return wrap_pillow_image(source)
    return Raster(validate_samples(np.asarray(source)))


def _select_lesion(class_map: ClassMap, rgb: np.ndarray) -> np.ndarray:
    """Return the lesion at the mask's own resolution. The decisions are made on a thumbnail."""
    thumbnail = subsample(class_map.indices)
    rgb = cv2.resize(rgb, thumbnail.shape[::-1], interpolation=cv2.INTER_NEAREST)
    if len(class_map.names) > 2:
        return select_lesion_classes(replace(class_map, indices=thumbnail), rgb)[class_map.indices]
    values = class_map.describe_values()
    lesion = class_map.indices.view(bool)
    if is_inverted(thumbnail.view(bool), rgb, values):
        lesion = invert_mask(lesion)
    return fill_holes(lesion) if is_outline(lesion, rgb, values) else lesion
