import io

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from features.errors import InvalidImageError
from tests.features.image.samples import RGB, encode_image, encode_png16, encode_tiff, load_rgb

ADOBE_PROFILE = imagecodecs.cms_profile("adobergb")
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def linearize_srgb(rgb):
    values = rgb / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def convert_to_adobe_rgb(rgb):
    """Apply the published matrix and gamma, independently of the color management library."""
    matrix = np.array([[0.71513, 0.28487, 0], [0, 1, 0], [0, 0.04116, 0.95884]])
    return np.rint(255 * (linearize_srgb(rgb) @ matrix.T) ** (256 / 563)).astype(np.uint8)


def encode_camera_adobe_rgb(pixels):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    return encode_image(pixels, exif=exif)


ADOBE_RGB = convert_to_adobe_rgb(RGB)
ADOBE_FILES = {
    "png": encode_image(ADOBE_RGB, icc_profile=ADOBE_PROFILE),
    "png alpha": encode_image(Image.fromarray(ADOBE_RGB).convert("RGBA"), icc_profile=ADOBE_PROFILE),
    "webp": encode_image(ADOBE_RGB, "WEBP", lossless=True, icc_profile=ADOBE_PROFILE),
    "tiff": encode_image(ADOBE_RGB, "TIFF", icc_profile=ADOBE_PROFILE),
    "tiff 16-bit": encode_tiff(ADOBE_RGB * np.uint16(257), iccprofile=ADOBE_PROFILE),
    "exif only": encode_camera_adobe_rgb(ADOBE_RGB),
}


@pytest.mark.parametrize("name", ADOBE_FILES)
def test_color_profile_is_converted_to_srgb(name):
    assert np.abs(ADOBE_RGB.astype(int) - RGB).max() > 8
    assert np.abs(load_rgb(ADOBE_FILES[name]).astype(int) - RGB).max() <= 2


def test_loaded_pillow_image_keeps_its_color_profile():
    image = Image.open(io.BytesIO(ADOBE_FILES["png"]))
    image.load()
    assert np.array_equal(load_rgb(image), load_rgb(ADOBE_FILES["png"]))


def test_gray_profile_is_converted_to_srgb():
    gray = RGB[..., 0]
    encoded_gray = np.rint(255 * linearize_srgb(gray) ** (1 / 1.8)).astype(np.uint8)
    data = encode_image(encoded_gray, icc_profile=imagecodecs.cms_profile("gray", gamma=1.8))
    assert np.abs(load_rgb(data).astype(int) - gray[..., None]).max() <= 2


@pytest.mark.parametrize(
    "profile",
    [SRGB_PROFILE, b"not a profile", imagecodecs.cms_profile("gray", gamma=1.8)],
    ids=["srgb", "no profile", "other color space"],
)
def test_irrelevant_profile_leaves_pixels_identical(profile):
    assert np.array_equal(load_rgb(encode_image(RGB, icc_profile=profile)), RGB)


def test_damaged_profile_is_rejected():
    with pytest.raises(InvalidImageError, match="ICC color profile is damaged"):
        load_rgb(encode_image(RGB, icc_profile=ADOBE_PROFILE[:200]))


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("encode", [encode_tiff, encode_png16, np.asarray], ids=["tiff", "png", "array"])
def test_bit_depth_is_inferred_in_16_bit_container(bit_depth, encode):
    samples = np.rint(RGB * ((2**bit_depth - 1) / 255)).astype(np.uint16)
    assert np.array_equal(load_rgb(encode(samples)), RGB)


def test_opaque_alpha_does_not_affect_bit_depth():
    samples = np.dstack([RGB * np.uint16(16), np.full(RGB.shape[:2], 65535, np.uint16)])
    assert np.array_equal(load_rgb(samples), RGB)


@pytest.mark.parametrize("factor", [256, 257])
def test_dark_image_expanded_to_16_bits_is_not_brightened(factor):
    assert np.array_equal(load_rgb(encode_tiff(RGB // 5 * np.uint16(factor))), RGB // 5)


def test_declared_bit_depth_overrides_inference():
    data = encode_tiff(RGB // 5 * np.uint16(16), extratags=[(281, "H", 3, (4095,) * 3)])
    assert np.array_equal(load_rgb(data), RGB // 5)


def test_float_image_may_overshoot_one():
    samples = RGB / 255
    samples[0, 0] = 1.04
    assert np.array_equal(load_rgb(samples)[1:], RGB[1:])


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (RGB - 128.0, "scale them"),
        (RGB * 1000.0, "scale them"),
        (RGB * np.nan, "NaN"),
        (np.moveaxis(RGB, -1, 0), "height x width x channels"),
    ],
)
def test_invalid_array_is_rejected(samples, message):
    with pytest.raises(InvalidImageError, match=message):
        load_rgb(samples)
