"""Rasterize the shapes of a labelme JSON file."""

import base64
import json
import math
import re

import cv2
import msgspec
import numpy as np
from PIL import Image, ImageDraw

from features.errors import InvalidImageError
from features.image.errors import UnreadableFileError, build_ambiguity_error
from features.image.formats import check_pixel_limit, convert_decoder_errors, decode_raster

_MIN_POINT_COUNTS = {"polygon": 3, "rectangle": 2, "oriented_rectangle": 4, "circle": 2, "mask": 2}
"""The shape types that enclose an area."""
_MAX_COORDINATE_FACTOR = 10
_BACKGROUND_LABEL = re.compile(r"_*background_*", re.I)
_OTHER_OBJECT_LABEL = re.compile(
    r"_*((normal|healthy)[ _-]?)?(skin|ignore|void|hair|ruler|scale|marker|ink|pen|(air[ _-]?)?bubble|gel|"
    r"sticker|patch|vignette|glare|reflection|art[ei]fact)s?[\d _-]*",
    re.I,
)


class _Shape(msgspec.Struct):
    points: list[tuple[float, float]]
    label: str | int | None = None
    shape_type: str | None = None
    mask: str | None = None
    """A base64 PNG that covers the bounding box in `points`."""

    @property
    def name(self) -> str:
        return str(self.label).strip().lower()


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_width: int | None = None
    image_height: int | None = None


def is_json(data: bytes) -> bool:
    """Return whether `data` starts like a JSON object in UTF-8 or UTF-16."""
    return data[:200].lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")


def rasterize_labelme(data: bytes, default_size: tuple[int, int], max_megapixels: float) -> np.ndarray:
    """Draw the lesion's shapes as labelme does, boundary pixels included.

    Parameters
    ----------
    data : bytes
        The JSON file.
    default_size : tuple of int
        (width, height) of the upright image, for a file without `imageWidth` and `imageHeight`.
    max_megapixels : float
        Size limit of the result.

    Returns
    -------
    ndarray of bool, shape (height, width)

    Raises
    ------
    InvalidImageError
        If the file is not labelme JSON, has no lesion shape, or has separate shapes with different labels.
    """
    try:
        text = data.decode(json.detect_encoding(data), errors="replace")
        document = msgspec.json.decode(text, type=_Document, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableFileError(f"it is not valid labelme JSON ({error}); save it again") from None
    size = (document.image_width or default_size[0], document.image_height or default_size[1])
    check_pixel_limit(size, max_megapixels)
    area_shapes = [shape for shape in document.shapes if (shape.shape_type or "polygon") in _MIN_POINT_COUNTS]
    shapes = [shape for shape in area_shapes if not _OTHER_OBJECT_LABEL.fullmatch(shape.name)]
    lesion_shapes = [shape for shape in shapes if not _BACKGROUND_LABEL.fullmatch(shape.name)]
    if not lesion_shapes:
        contents = ", ".join(sorted({f"{shape.shape_type} {shape.name!r}" for shape in document.shapes}))
        raise InvalidImageError(
            f"the labelme file has no shape that encloses a lesion (shapes: {contents or 'none'}); "
            "draw a polygon, or remove the file to use automatic segmentation"
        )
    for shape in shapes:
        _validate_points(shape, size)
    with convert_decoder_errors():
        canvas = Image.new("1", size)
        for shape in shapes:
            if not _is_bounding_box(shape, lesion_shapes):
                _draw_shape(canvas, shape, max_megapixels)
    mask = np.asarray(canvas).view(np.uint8) != 0
    labels = sorted({shape.name for shape in lesion_shapes})
    if len(labels) > 1 and cv2.connectedComponents(mask.view(np.uint8))[0] > 2:
        raise build_ambiguity_error(f"labels {', '.join(map(repr, labels))}", "they mark separate objects")
    return mask


def _validate_points(shape: _Shape, size: tuple[int, int]) -> None:
    has_enough_points = len(shape.points) >= _MIN_POINT_COUNTS[shape.shape_type or "polygon"]
    if not has_enough_points or np.abs(shape.points).max() > _MAX_COORDINATE_FACTOR * max(size):
        raise InvalidImageError(
            f"the shape {shape.name!r} has too few points, or points far outside {size[0]} x {size[1]}; "
            "draw it again"
        )


def _is_bounding_box(shape: _Shape, lesion_shapes: list[_Shape]) -> bool:
    """Return whether `shape` is a rectangle around a more precise shape of the same lesion."""
    if shape.shape_type != "rectangle" or shape not in lesion_shapes:
        return False
    lower = np.min(shape.points, axis=0)
    upper = np.max(shape.points, axis=0)
    other_points = (np.array(other.points) for other in lesion_shapes if other.shape_type != "rectangle")
    return any(((lower <= points) & (points <= upper)).all(axis=1).mean() > 0.8 for points in other_points)


def _draw_shape(canvas: Image.Image, shape: _Shape, max_megapixels: float) -> None:
    draw = ImageDraw.Draw(canvas)
    value = 0 if _BACKGROUND_LABEL.fullmatch(shape.name) else 1
    left, top = np.min(shape.points, axis=0).tolist()
    right, bottom = np.max(shape.points, axis=0).tolist()
    if shape.shape_type == "rectangle":
        draw.rectangle((left, top, right, bottom), fill=value, outline=value)
    elif shape.shape_type == "circle":
        draw.circle(shape.points[0], math.dist(*shape.points[:2]), fill=value, outline=value)
    elif shape.shape_type == "mask":
        patch = decode_raster(base64.b64decode(shape.mask or ""), max_megapixels).samples
        draw.bitmap(
            (int(left), int(top)), Image.fromarray(np.atleast_3d(np.asarray(patch))[..., 0] != 0), fill=value
        )
    else:
        draw.polygon(shape.points, fill=value, outline=value)
