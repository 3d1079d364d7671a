import io

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image

from features.image.errors import UnreadableFileError
from features.image.formats import decode_raster
from features.image.gray_png import decode_gray_png


def make_samples(width):
    random = np.random.default_rng(width)
    blocks = random.choice(np.uint8([0, 0, 1, 128, 255]), (8, 6))
    samples = blocks.repeat(5, axis=0).repeat(45, axis=1)[:, :width].copy()
    samples[18:21] = random.integers(0, 256, (3, width))
    return samples


def encode_png(samples, **options):
    buffer = io.BytesIO()
    Image.fromarray(samples).save(buffer, "PNG", **options)
    return buffer.getvalue()


@pytest.mark.parametrize("filter_name", ["NONE", "SUB", "UP", "AVG", "PAETH", "ALL"])
@pytest.mark.parametrize("width", [1, 31, 64, 270])
def test_every_filter_is_reversed(filter_name, width):
    samples = make_samples(width)
    data = imagecodecs.png_encode(samples, filter=imagecodecs.PNG.FILTER[filter_name])
    np.testing.assert_array_equal(decode_gray_png(data), samples, strict=True)


def test_orientation_tag_is_not_lost():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert decode_raster(encode_png(make_samples(64), exif=exif), 1).orientation == 6


@pytest.mark.parametrize("samples", [make_samples(64) > 0, make_samples(64).astype(np.uint16)])
def test_other_bit_depths_are_declined(samples):
    assert decode_gray_png(encode_png(samples)) is None


def test_damaged_data_is_reported():
    data = encode_png(make_samples(270))
    start = data.index(b"IDAT") + 4
    with pytest.raises(UnreadableFileError, match="damaged"):
        decode_raster(data[:start] + bytes(300) + data[start + 300 :], 1)
