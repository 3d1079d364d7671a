"""Decoded samples with the tags that are needed to interpret them."""

import struct
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image

from features.errors import InvalidImageError

_Transpose = Image.Transpose
TRANSPOSE_TO_UPRIGHT = {
    2: _Transpose.FLIP_LEFT_RIGHT,
    3: _Transpose.ROTATE_180,
    4: _Transpose.FLIP_TOP_BOTTOM,
    5: _Transpose.TRANSPOSE,
    6: _Transpose.ROTATE_270,
    7: _Transpose.TRANSVERSE,
    8: _Transpose.ROTATE_90,
}
"""The transform that a viewer applies to the stored pixels, by EXIF orientation."""
TRANSPOSE_TO_STORED = {**TRANSPOSE_TO_UPRIGHT, 6: _Transpose.ROTATE_90, 8: _Transpose.ROTATE_270}

_HIGH_DEPTH_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_EXIF_ERRORS = (SyntaxError, ValueError, KeyError, TypeError, OSError, struct.error)
_UNCALIBRATED_COLOR_SPACE = 0xFFFF


@dataclass(frozen=True, eq=False)
class Raster:
    """The samples of an image or a mask in stored order, without EXIF rotation."""

    samples: Image.Image | np.ndarray
    """An 8-bit Pillow image, or an array of shape (height, width) or (height, width, 2 to 4)."""
    orientation: int = 1
    icc_profile: bytes | None = None
    bit_depth: int | None = None
    """Significant bits per sample, if the file declares them."""

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) in pixels."""
        if isinstance(self.samples, Image.Image):
            return self.samples.size
        return self.samples.shape[1], self.samples.shape[0]


def wrap_pillow_image(image: Image.Image) -> Raster:
    """Load `image` and read its orientation and color profile."""
    if image.format == "PNG":
        # Reading a PNG's tags loads it, and a decoding error would be taken for a damaged tag.
        image.load()
    orientation = _get_orientation(image)
    image.load()
    icc_profile = _get_profile(image)
    if _get_orientation(image) != orientation:  # Pillow rotates a TIFF upright while loading it.
        image = image.transpose(TRANSPOSE_TO_STORED[orientation])
    samples = validate_samples(np.asarray(image)) if image.mode in _HIGH_DEPTH_MODES else image
    return Raster(samples, orientation, icc_profile)


def attach_tags(samples: np.ndarray, header: Image.Image) -> Raster:
    """Combine another decoder's samples with the orientation and color profile that Pillow has parsed."""
    return Raster(samples, _get_orientation(header), _get_profile(header))


def validate_samples(samples: np.ndarray) -> np.ndarray:
    """Check that `samples` is a finite numeric image, and drop a channel axis of length 1."""
    has_image_shape = samples.ndim == 2 or (samples.ndim == 3 and samples.shape[2] <= 4)
    if not has_image_shape or samples.size == 0 or samples.dtype.kind not in "buif":
        raise InvalidImageError(
            f"the array has dtype {samples.dtype} and shape {samples.shape}; "
            "give numbers as height x width or height x width x channels"
        )
    if samples.dtype.kind == "f" and not np.isfinite(samples).all():
        raise InvalidImageError("the array contains NaN or infinite values; replace them")
    return samples[..., 0] if samples.ndim == 3 and samples.shape[2] == 1 else samples


def _get_orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except _EXIF_ERRORS:  # Damaged tags do not affect the pixels.
        return 1
    return int(orientation) if orientation in TRANSPOSE_TO_UPRIGHT else 1


def _get_profile(image: Image.Image) -> bytes | None:
    return image.info.get("icc_profile") or _get_exif_profile(image)


def _get_exif_profile(image: Image.Image) -> bytes | None:
    """Cameras in Adobe RGB mode embed no profile: they set the interoperability index R03."""
    # Parsing a camera's tags takes as long as decoding a small image.
    if "exif" in image.info and b"R03" not in image.info["exif"]:
        return None
    try:
        exif = image.getexif()
        if exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) != _UNCALIBRATED_COLOR_SPACE:
            return None
        if exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) != "R03":
            return None
    except _EXIF_ERRORS:
        return None
    import imagecodecs

    return imagecodecs.cms_profile("adobergb")
