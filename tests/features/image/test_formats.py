import io

import cv2
import numpy as np
import pytest
from PIL import Image

from features.errors import InvalidImageError
from features.image.errors import UnreadableFileError
from features.image.loading import read_image
from tests.features.image.samples import (
    RGB,
    encode_image,
    encode_png16,
    encode_png_header,
    encode_tiff,
    load_rgb,
)

IMAGE = Image.fromarray(RGB)
GRAY = np.repeat(RGB[..., :1], 3, axis=2)
PALETTE_IMAGE = IMAGE.quantize(64)
PLANES = np.moveaxis(RGB, -1, 0)
RAMP = np.arange(256, dtype=np.uint8)
BGR_LOOKUP_TABLES = [np.outer(primary, RAMP).astype(np.uint8) for primary in np.eye(3)[::-1]]

LOSSLESS_FILES = {
    "png": (encode_image(RGB), RGB),
    "png palette": (encode_image(PALETTE_IMAGE), np.asarray(PALETTE_IMAGE.convert("RGB"))),
    "png alpha": (encode_image(IMAGE.convert("RGBA")), RGB),
    "png 16-bit": (encode_png16(RGB * np.uint16(257)), RGB),
    "png 16-bit gray": (encode_image(RGB[..., 0] * np.uint16(257)), GRAY),
    "png damaged exif": (encode_image(RGB, exif=b"Exif\0\0 damaged"), RGB),
    "bmp": (encode_image(RGB, "BMP"), RGB),
    "webp": (encode_image(RGB, "WEBP", lossless=True), RGB),
    "tiff lzw": (encode_image(RGB, "TIFF", compression="tiff_lzw"), RGB),
    "tiff 16-bit lzw": (cv2.imencode(".tiff", RGB[..., ::-1] * np.uint16(257))[1].tobytes(), RGB),
    "tiff 16-bit big-endian": (encode_tiff(RGB * np.uint16(257), byteorder=">"), RGB),
    "tiff 16-bit planar": (encode_tiff(PLANES * np.uint16(257), photometric="rgb", planarconfig=2), RGB),
    "tiff 8-bit planar": (encode_tiff(PLANES, photometric="rgb", planarconfig=2), RGB),
    "tiff float32": (encode_tiff(RGB / np.float32(255), photometric="rgb"), RGB),
    "tiff float64": (encode_tiff(RGB.astype(float), photometric="rgb"), RGB),
    "tiff int64": (encode_tiff(RGB.astype(np.int64), photometric="rgb"), RGB),
    "tiff gray with three samples": (encode_tiff(RGB, photometric="minisblack", planarconfig=1), RGB),
    "tiff imagej channels": (encode_tiff(PLANES, imagej=True, metadata={"axes": "CYX"}), RGB),
    "tiff imagej bgr channels": (
        encode_tiff(PLANES[::-1], imagej=True, metadata={"axes": "CYX", "LUTs": BGR_LOOKUP_TABLES}),
        RGB,
    ),
    "tiff ome 12-bit channels": (
        encode_tiff(PLANES * np.uint16(16), ome=True, photometric="minisblack", metadata={"axes": "CYX"}),
        RGB,
    ),
    "tiff with preview page": (
        encode_image(RGB[..., 0], "TIFF", save_all=True, append_images=[IMAGE.convert("L").reduce(4)]),
        GRAY,
    ),
}
JPEG_FILES = {
    "baseline": (encode_image(RGB, "JPEG", quality=95), RGB),
    "progressive": (encode_image(RGB, "JPEG", quality=95, progressive=True), RGB),
    "cmyk": (encode_image(IMAGE.convert("CMYK"), "JPEG", quality=95), RGB),
    "gray": (encode_image(RGB[..., 0], "JPEG", quality=95), GRAY),
    "mpo": (encode_image(RGB, "MPO", quality=95, save_all=True, append_images=[IMAGE.rotate(180)]), RGB),
}
UNREADABLE_FILES = {
    "empty": (b"", "the file is empty"),
    "truncated jpeg": (encode_image(RGB, "JPEG")[:-200], "it is truncated"),
    "truncated png": (encode_image(RGB)[:-900], "it is truncated"),
    "zero-padded png": (encode_image(RGB)[:-300] + bytes(300), "it is truncated"),
    "truncated bmp": (encode_image(RGB, "BMP")[:-900], "it is truncated"),
    "truncated 16-bit tiff": (encode_tiff(RGB * np.uint16(257))[:-900], "it is truncated"),
    "html": (b"\n<!DOCTYPE html><html>403</html>", "it is a web page"),
    "postscript": (b"%!PS-Adobe-3.0 EPSF-3.0", "it is not a JPEG"),
    "oversized": (encode_png_header(40000, 30000), "40000 x 30000 pixels is over the limit of 120 mega"),
}


@pytest.mark.parametrize("name", LOSSLESS_FILES)
def test_lossless_file_decodes_exactly(name):
    data, expected = LOSSLESS_FILES[name]
    np.testing.assert_array_equal(load_rgb(data), expected, strict=True)


@pytest.mark.parametrize("name", JPEG_FILES)
def test_jpeg_variant_decodes(name):
    data, expected = JPEG_FILES[name]
    assert np.abs(load_rgb(data).astype(int) - expected).mean() < 4


@pytest.mark.parametrize("name", ["tiff imagej channels", "png 16-bit", "tiff lzw"])
def test_unloaded_pillow_image_matches_its_file(name):
    image = Image.open(io.BytesIO(LOSSLESS_FILES[name][0]))
    assert np.array_equal(load_rgb(image), RGB)
    image.load()


@pytest.mark.parametrize(
    "data",
    [
        encode_tiff(PLANES, photometric="minisblack"),
        encode_tiff(PLANES, imagej=True, metadata={"axes": "ZYX"}),
        encode_tiff(PLANES[:2], imagej=True, metadata={"axes": "CYX"}),
    ],
    ids=["undeclared", "focus stack", "two channels"],
)
def test_tiff_with_unidentified_pages_is_rejected(data):
    with pytest.raises(InvalidImageError, match=r"\d grayscale pages"):
        load_rgb(data)


@pytest.mark.parametrize("name", UNREADABLE_FILES)
def test_unreadable_file_error_names_path_and_cause(tmp_path, name):
    data, message = UNREADABLE_FILES[name]
    (tmp_path / "a.png").write_bytes(data)
    with pytest.raises(UnreadableFileError, match=f"a.png: {message}"):
        load_rgb(tmp_path / "a.png")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "TIFF", "BMP"])
def test_max_megapixels_replaces_pillow_limit(monkeypatch, format_name):
    data = encode_image(RGB, format_name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(data, 32).rgb.shape == (24, 32, 3)
    with pytest.raises(UnreadableFileError, match=r"limit of 0\.01 megapixels"):
        read_image(data, 32, max_megapixels=0.01)
    assert Image.MAX_IMAGE_PIXELS == 100
