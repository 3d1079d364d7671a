"""Convert any raster to 8-bit sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from features.errors import InvalidImageError
from features.image.raster import Raster

_BIT_DEPTHS = (8, 10, 12, 14, 16)
_MAX_UNIT_RANGE_VALUE = 2
"""Floats up to this value are on a 0-1 scale, which filtering can overshoot."""
_MAX_SRGB_ERROR = 2
"""Levels by which the sRGB profiles of different vendors differ."""
_MODES_BY_COLOR_SPACE = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_ICC_COLOR_SPACE = slice(16, 20)
_ICC_SIGNATURE = slice(36, 40)


def convert_to_srgb(raster: Raster) -> Image.Image | np.ndarray:
    """Convert a raster to 8-bit sRGB. Gray is repeated in three channels, and alpha is dropped.

    Parameters
    ----------
    raster : Raster
        Samples of any supported depth. Without an ICC profile they are assumed to be sRGB.

    Returns
    -------
    PIL.Image.Image of mode RGB, or ndarray of uint8 with shape (height, width, 3)
        Of the same size.

    Raises
    ------
    InvalidImageError
        If the samples are outside 0-65535, or the ICC profile is damaged.
    """
    image = raster.samples
    profile_mode = _get_profile_mode(raster.icc_profile)
    if isinstance(image, np.ndarray):
        samples = _scale_to_uint8(_drop_alpha(image), raster.bit_depth)
        if samples.ndim == 3 and not (profile_mode == "RGB" and _build_transform(raster.icc_profile, "RGB")):
            return samples
        image = Image.fromarray(samples)
    if image.mode == "P":
        image = image.convert("RGBA")
    # Like a viewer, ignore a profile that an editor left behind when it changed the color mode.
    is_applicable = profile_mode in (image.mode, Image.getmodebase(image.mode))
    if is_applicable and (transform := _build_transform(raster.icc_profile, profile_mode)):
        return transform.apply(image.convert(profile_mode))
    return image if image.mode == "RGB" else image.convert("RGB")


def _drop_alpha(samples: np.ndarray) -> np.ndarray:
    if samples.ndim == 2:
        return samples
    return samples[..., 0] if samples.shape[2] == 2 else samples[..., :3]


def _scale_to_uint8(samples: np.ndarray, declared_bit_depth: int | None) -> np.ndarray:
    if samples.dtype == np.uint8:
        return samples
    minimum = samples.min()
    maximum = samples.max()
    if minimum < 0 or maximum > 65535:
        raise InvalidImageError(f"the samples range from {minimum} to {maximum}; scale them to 0-255 or 0-1")
    if samples.dtype.kind in "fb" and maximum <= _MAX_UNIT_RANGE_VALUE:
        return np.rint(np.minimum(samples * 255.0, 255)).astype(np.uint8)
    if maximum <= 255 and declared_bit_depth is None:
        return np.rint(samples).astype(np.uint8)
    samples = samples.astype(np.uint16)
    return (samples >> (_infer_bit_depth(samples, declared_bit_depth) - 8)).astype(np.uint8)


def _infer_bit_depth(samples: np.ndarray, declared_bit_depth: int | None) -> int:
    """Return the smallest usual sensor depth that holds the brightest sample."""
    used_bits = int(samples.max()).bit_length()
    if declared_bit_depth and declared_bit_depth >= used_bits:
        return declared_bit_depth
    bit_depth = next(depth for depth in _BIT_DEPTHS if depth >= used_bits)
    # An 8-bit image that was expanded to 16 bits is recognizable however dark it is.
    if bit_depth < 16 and any(not (samples % factor).any() for factor in (256, 257)):
        return 16
    return bit_depth


def _get_profile_mode(icc_profile: bytes | None) -> str | None:
    if not isinstance(icc_profile, bytes) or icc_profile[_ICC_SIGNATURE] != b"acsp":
        return None
    return _MODES_BY_COLOR_SPACE.get(icc_profile[_ICC_COLOR_SPACE])


@lru_cache(maxsize=16)
def _build_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if the profile already is sRGB and would only add rounding."""
    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(icc_profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            ImageCms.Flags.BLACKPOINTCOMPENSATION if mode == "CMYK" else ImageCms.Flags.NONE,
        )
    except (OSError, ImageCms.PyCMSError) as error:
        raise InvalidImageError(
            f"its ICC color profile is damaged ({error}), so its colors are unknown; export it again as sRGB"
        ) from None
    # The probe avoids 0 and 255, where rounding of the primaries is amplified.
    levels = np.arange(48, 240, 24, dtype=np.uint8)
    probe = Image.fromarray(np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(1, -1, 3))
    probe = probe.convert(mode)
    difference = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(difference).max() > _MAX_SRGB_ERROR else None
