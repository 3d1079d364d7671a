import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from features.errors import InvalidImageError
from features.image.loading import read_image, read_mask
from tests.features.image.samples import HEIGHT, MASK, RGB, WIDTH, encode_oriented, encode_tiff, load_mask


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize(("format_name", "width"), [("JPEG", WIDTH), ("JPEG", HEIGHT), ("TIFF", WIDTH)])
@pytest.mark.parametrize("mask_frame", ["stored", "upright", "tagged"])
def test_mask_follows_exif_orientation(orientation, format_name, width, mask_frame):
    rgb = RGB[:, :width]
    mask = MASK[:, :width]
    tagged = encode_oriented(mask, "PNG", orientation)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(tagged))))
    image = read_image(encode_oriented(rgb, format_name, orientation), None)
    assert (image.original_size, image.orientation) == ((width, HEIGHT), orientation)
    assert np.abs(image.rgb.astype(int) - rgb).mean() < 6
    source = {"stored": mask, "upright": upright, "tagged": tagged}[mask_frame]
    assert np.array_equal(read_mask(source, image).lesion, mask)


def test_16_bit_tiff_keeps_its_orientation():
    data = encode_tiff(RGB * np.uint16(257), extratags=[(274, "H", 1, 6)])
    assert np.array_equal(load_mask(np.rot90(MASK, -1), data), MASK)


@pytest.mark.parametrize(("mask", "size"), [(MASK[:, :HEIGHT], "120 x 120"), (MASK.T, "120 x 160")])
def test_mask_with_other_aspect_ratio_is_rejected(mask, size):
    with pytest.raises(InvalidImageError, match=f"the mask is {size} but the image is 160 x 120"):
        load_mask(mask)
