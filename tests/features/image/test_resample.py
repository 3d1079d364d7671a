import cv2
import numpy as np
import pytest
from PIL import Image

from features.image.resample import resize_mask, resize_to_working_size
from tests.features.image.samples import MASK, paint_mask


@pytest.mark.parametrize(("size", "shape"), [(64, (48, 64)), (150, (112, 150)), (750, (562, 750))])
def test_image_and_mask_are_resampled_consistently(size, shape):
    rgb = resize_to_working_size(paint_mask(MASK, (255, 255, 255), 0), size)
    mask = resize_mask(MASK, rgb.shape)
    assert (rgb.shape, rgb.dtype, mask.dtype) == ((*shape, 3), np.uint8, bool)
    assert ((rgb[..., 0] > 127) != mask).mean() < 0.005
    assert mask.mean() == pytest.approx(MASK.mean(), rel=0.01)


@pytest.mark.parametrize("side", [200, 270, 640])
def test_downscaling_does_not_alias(side):
    stripes = np.tile(np.uint8([[0] * 3, [255] * 3]), (side, side // 2, 1))
    assert resize_to_working_size(stripes, 100)[2:-2, 2:-2].std() < 2


@pytest.mark.parametrize("shape", [MASK.shape, (60, 80)])
def test_resize_mask_normalizes_pillow_booleans(shape):
    resized = resize_mask(np.asarray(Image.fromarray(MASK)), shape)
    assert resized.tobytes() == resize_mask(MASK, shape).tobytes()


@pytest.mark.parametrize("shape", [(20, 30), (17, 23), (80, 120)])
def test_resize_mask_equals_thresholded_gray_levels(shape):
    mask = np.random.default_rng(0).random((40, 60)) < 0.5
    levels = cv2.resize(mask * np.uint8(255), shape[::-1], interpolation=cv2.INTER_LINEAR_EXACT)
    np.testing.assert_array_equal(resize_mask(mask, shape), levels > 127)
