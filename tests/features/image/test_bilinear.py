import numpy as np
import pytest
from PIL import Image

from features.image.loading import warm_up_decoders
from features.image.resample import compute_working_shape, resize_image


def assert_equals_pillow(source_shape, shape):
    warm_up_decoders()
    rgb = np.random.default_rng(source_shape).integers(0, 256, (*source_shape, 3), np.uint8)
    rgb[: len(rgb) // 3] = 255
    expected = resize_image(Image.fromarray(rgb), shape)
    np.testing.assert_array_equal(
        resize_image(rgb, shape), expected, f"{source_shape} to {shape}", strict=True
    )


@pytest.mark.parametrize("size", [32, 47, 150])
def test_random_sizes_equal_pillow(size):
    for height, width in np.exp(np.random.default_rng(size).uniform(0, 6.8, (60, 2))).astype(int).tolist():
        assert_equals_pillow((height, width), compute_working_shape(width, height, size))


@pytest.mark.parametrize(
    ("source_shape", "shape"),
    [
        ((1351, 1503), (32, 32)),
        ((97, 64), (97, 50)),
        ((64, 97), (90, 97)),
        ((40, 50), (40, 50)),
        ((1, 1), (32, 32)),
    ],
)
def test_large_blocks_and_unchanged_axes_equal_pillow(source_shape, shape):
    assert_equals_pillow(source_shape, shape)
