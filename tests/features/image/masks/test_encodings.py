import cv2
import numpy as np
import pytest
from PIL import Image

from features.errors import InvalidImageError
from tests.features.image.samples import (
    COLUMNS,
    MASK,
    RGB,
    ROWS,
    compute_jaccard,
    encode_image,
    encode_tiff,
    load_mask,
    make_band,
    make_ellipse,
    make_image,
    paint_mask,
)

BINARY = MASK.astype(np.uint8)
LEVELS = BINARY * 255
CORE = make_ellipse(18, 24).astype(np.uint8)
RIGHT_HALF = (MASK & (COLUMNS > 70)).astype(np.uint8)
BAND = make_band(MASK, 2).astype(np.uint8)
FIELD_OF_VIEW = make_ellipse(70, 85, center=(60, 80))
RULER = ((ROWS > 104) & (ROWS < 112) & (COLUMNS > 20) & (COLUMNS < 90)).astype(np.uint8)
VOC_PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0] + [0, 0, 0] * 252 + [224, 224, 192]


def make_palette_image(indices, palette):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette)
    return image


def add_alpha(colors, alpha):
    return encode_image(np.dstack([colors, alpha]).astype(np.uint8))


EXACT_MASKS = {
    "0/1": encode_image(BINARY),
    "0/255": encode_image(LEVELS),
    "1-bit": encode_image(MASK),
    "16-bit": encode_image(MASK * np.uint16(65535)),
    "rgb": encode_image(np.dstack([LEVELS] * 3)),
    "jpeg": encode_image(LEVELS, "JPEG"),
    "larger": encode_image(LEVELS.repeat(5, 0).repeat(5, 1)),
    "1/2": BINARY + 1,
    "2/1": 2 - BINARY,
    "100/200": 100 + 100 * BINARY,
    "-1/1": 2 * BINARY.astype(int) - 1,
    "inverted": encode_image(255 - LEVELS),
    "inverted array": ~MASK,
    "inverted jpeg": encode_image(255 - LEVELS, "JPEG"),
    "inverted with black margin": np.pad(255 - LEVELS[1:-1, 1:-1], 1),
    "tiff bool": encode_tiff(MASK),
    "tiff white is zero": encode_tiff(LEVELS, photometric="miniswhite"),
    "tiff int64": encode_tiff(MASK.astype(np.int64)),
    "tiff float64": encode_tiff(MASK.astype(np.float64)),
    "tiff float16": encode_tiff(MASK.astype(np.float16)),
    "tiff uint32": encode_tiff(MASK.astype(np.uint32)),
    "red on black": paint_mask(MASK, (128, 0, 0), 0),
    "red on white": encode_image(paint_mask(MASK, (255, 0, 0), 255)),
    "black on green": paint_mask(MASK, 0, (0, 255, 0)),
    "white on blue": paint_mask(MASK, 255, (0, 0, 255)),
    "magenta on cyan": paint_mask(MASK, (255, 0, 204), (0, 215, 255)),
    "float colors": paint_mask(MASK, (253, 231, 36), (68, 1, 84)) / 255,
    "palette with white first": encode_image(make_palette_image(~MASK, [255, 255, 255, 0, 0, 0])),
    "palette all black": encode_image(make_palette_image(MASK, [0] * 768)),
    "palette transparency": encode_image(make_palette_image(MASK, [255] * 3 + [0] * 3), transparency=0),
    "alpha on black": add_alpha(RGB * 0, LEVELS),
    "alpha on white": add_alpha(RGB * 0 + 255, LEVELS),
    "alpha translucent": add_alpha(paint_mask(MASK, (255, 0, 0), 0), BINARY * 100),
    "alpha cutout": add_alpha(RGB, LEVELS),
    "alpha inverted": add_alpha(RGB * 0, 255 - LEVELS),
    "alpha field of view": add_alpha(np.dstack([LEVELS] * 3), FIELD_OF_VIEW * 255),
    "alpha field of view inverted": add_alpha(np.dstack([255 - LEVELS] * 3), FIELD_OF_VIEW * 255),
    "classes concentric": BINARY + CORE,
    "classes descending": 2 * BINARY - CORE,
    "classes three": BINARY + RIGHT_HALF + (RIGHT_HALF & CORE),
    "classes gray": 128 * BINARY + 127 * CORE,
    "classes on background 1": 1 + BINARY + RIGHT_HALF,
    "classes on white": np.where(MASK, 1 + RIGHT_HALF, 255),
    "classes palette": encode_image(make_palette_image(BINARY + RIGHT_HALF, VOC_PALETTE)),
    "classes larger": (BINARY + CORE).repeat(5, 0).repeat(5, 1),
    "ignore band": BINARY + 255 * BAND,
    "ignore band thin": BINARY + 255 * make_band(MASK, 1),
    "ignore band wide": BINARY + 255 * make_band(MASK, 18),
    "ignore band with classes": BINARY + RIGHT_HALF + 255 * BAND,
    "ignore band negative": BINARY.astype(int) - BAND,
    "ignore band palette": encode_image(make_palette_image(BINARY + 255 * BAND, VOC_PALETTE)),
    "ignore band colors": make_palette_image(BINARY + 255 * BAND, VOC_PALETTE).convert("RGB"),
    "ignore vignette": BINARY + 255 * ~FIELD_OF_VIEW,
}
SOFT_MASKS = {
    "blurred": cv2.GaussianBlur(LEVELS, (0, 0), 3),
    "probabilities": cv2.GaussianBlur(MASK.astype(np.float32), (0, 0), 3),
    "logits": cv2.GaussianBlur(MASK.astype(np.float32), (0, 0), 1) * 20 - 8,
    "antialiased": cv2.blur(LEVELS, (2, 2)),
    "annotator average": (BINARY * 2 + make_ellipse(29, 39) + BAND) * 85,
    "jpeg 0/1": encode_image(BINARY, "JPEG", quality=95),
    "jpeg low quality": encode_image(LEVELS, "JPEG", quality=20),
    "jpeg red on white": encode_image(paint_mask(MASK, (255, 0, 0), 255), "JPEG"),
    "jpeg classes": encode_image(100 * BINARY + 155 * CORE, "JPEG", quality=90),
}
AMBIGUOUS_MASKS = {
    "separate object": (BINARY + 2 * RULER, "values 0, 1, 2 .* 2 marks a separate object"),
    "hair": (np.where(abs(ROWS - 50) < 2, 2, BINARY), "values 0, 1, 2 .* 2 marks a separate object"),
    "gray band": (LEVELS + 128 * BAND, "values 0, 128, 255 .* 128 is a band"),
    "index band": (BINARY + 2 * BAND, "values 0, 1, 2 .* 2 is a band"),
    "skin class": (BINARY + make_ellipse(52, 68), "values 0, 1, 2 .* 1 .* may be skin"),
    "thick outline": (255 * make_band(MASK, 3), "values 0, 255 .* unfilled outline"),
    "open outline": (255 * (make_band(MASK, 1) & (COLUMNS > 40)), "values 0, 255 .* open outline"),
    "inverted in vignette": (255 * (make_ellipse(50, 65) & ~MASK), "values 0, 255 .* ring"),
    "jpeg 0/1": (encode_image(BINARY, "JPEG", quality=75), r"values 0 to \d .* JPEG compression"),
    "photograph": (RGB, "photograph"),
    "gray photograph": (RGB[..., 1] + COLUMNS // 3, r"values from \d+ to \d+ .* photograph"),
    "cutout": (RGB * BINARY[..., None], "photograph"),
}
LESIONS_AT_FRAME = {
    "all but corners": make_ellipse(76, 100, center=(60, 80)),
    "all but one corner": ROWS + COLUMNS > 40,
    "all but a notch": ~make_ellipse(20, 25, center=(0, 80)),
    "all but one side": COLUMNS < 125,
    "cut by one edge": make_ellipse(35, 40, center=(10, 80)),
    "in a corner": make_ellipse(45, 50, center=(0, 0)),
}


@pytest.mark.parametrize("name", EXACT_MASKS)
def test_mask_encoding_decodes_exactly(name):
    assert np.array_equal(load_mask(EXACT_MASKS[name]), MASK)


@pytest.mark.parametrize("name", SOFT_MASKS)
def test_soft_or_lossy_mask_decodes_approximately(name):
    assert compute_jaccard(load_mask(SOFT_MASKS[name]), MASK) > 0.94


@pytest.mark.parametrize("name", AMBIGUOUS_MASKS)
def test_ambiguous_mask_error_names_values(name):
    mask, message = AMBIGUOUS_MASKS[name]
    with pytest.raises(InvalidImageError, match=message):
        load_mask(mask)


@pytest.mark.parametrize("name", LESIONS_AT_FRAME)
@pytest.mark.parametrize("is_inverted", [False, True])
def test_lesion_at_frame_has_right_polarity(name, is_inverted):
    lesion = LESIONS_AT_FRAME[name]
    assert np.array_equal(load_mask(lesion ^ is_inverted, make_image(lesion)), lesion)


@pytest.mark.parametrize("name", ["all but corners", "all but one corner"])
def test_frame_filling_lesion_with_vignette_is_not_inverted(name):
    lesion = LESIONS_AT_FRAME[name]
    assert np.array_equal(load_mask(lesion, make_image(lesion, skin_color=(0, 0, 0))), lesion)


@pytest.mark.parametrize(
    "lesion",
    [ROWS >= 0, np.pad(ROWS[1:-1, 1:-1] >= 0, 1), ~make_ellipse(8, 8), MASK & ~make_ellipse(14, 18)],
    ids=["whole frame", "frame with margin", "frame with hole", "ring"],
)
def test_unusual_lesion_is_kept(lesion):
    assert np.array_equal(load_mask(lesion, make_image(lesion)), lesion)


def test_frame_filling_classes_keep_zero_as_background():
    lesion = LESIONS_AT_FRAME["all but corners"]
    assert np.array_equal(load_mask(lesion + CORE, make_image(lesion)), lesion)


def test_light_lesion_is_kept_and_its_inverse_is_ambiguous():
    rgb = make_image(MASK, lesion_color=(235, 215, 200), skin_color=(150, 110, 90))
    assert np.array_equal(load_mask(MASK, rgb), MASK)
    with pytest.raises(InvalidImageError, match=r"values 0, 255 .* light lesion"):
        load_mask(255 - LEVELS, rgb)


@pytest.mark.parametrize("is_inverted", [False, True])
def test_thin_outline_is_filled(is_inverted):
    lesion = MASK.repeat(5, 0).repeat(5, 1)
    outline = lesion & make_band(~lesion, 2)
    assert np.array_equal(load_mask(outline ^ is_inverted), MASK)
