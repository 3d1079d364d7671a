import io

import cv2
import numpy as np
import pytest
from PIL import Image

from features.errors import NoLesion
from features.image.content import is_blank_or_grayscale
from features.image.settings import PreparationSettings
from features.lesion import prepare_lesion
from features.quality import QUALITY_FLAGS
from tests.features.drawn_lesions import SKIN_RGB, add_vignette
from tests.features.samples import make_blob_mask, make_disk_mask, make_image

SHAPE = (240, 320)
MASK = make_blob_mask(0, SHAPE, 80)
IMAGE = make_image(MASK)
GRAY_IMAGE = np.repeat(IMAGE[..., 1:2], 3, axis=2)
SETTINGS = PreparationSettings(size=320)


def get_raised_flags(image, mask):
    quality = prepare_lesion(image, mask, SETTINGS).quality
    return {flag for flag in QUALITY_FLAGS if getattr(quality, flag) is True}


def compress_as_jpeg(rgb):
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(buffer, "JPEG", quality=70)
    return np.asarray(Image.open(buffer))


def test_stretch_makes_image_square():
    lesion = prepare_lesion(IMAGE, make_disk_mask(SHAPE, 60), PreparationSettings(size=320, stretch=True))
    assert lesion.image.shape == (320, 320, 3)
    assert lesion.ellipse.major_axis == pytest.approx(160, rel=0.01)
    assert lesion.ellipse.minor_axis == pytest.approx(120, rel=0.01)


def test_given_mask_is_used_unless_segment_all():
    given_mask = make_disk_mask(SHAPE, 20)
    lesion = prepare_lesion(IMAGE, given_mask, PreparationSettings(segmenter="dbscan"))
    assert np.array_equal(lesion.mask, given_mask)
    assert lesion.quality.mask_source == "given"
    assert lesion.quality.confidence is None
    assert lesion.quality.area == given_mask.mean()

    lesion = prepare_lesion(IMAGE, given_mask, PreparationSettings(segmenter="dbscan", segment_all=True))
    assert lesion.quality.mask_source == "dbscan"
    assert (lesion.mask == MASK).mean() > 0.95


@pytest.mark.parametrize(
    ("mask", "expected_flags"),
    [
        (MASK, set()),
        (MASK | make_disk_mask(SHAPE, 1, (9, 9)), set()),
        (MASK | make_disk_mask(SHAPE, 15, (20, 20)), {"several_pieces"}),
        (make_disk_mask(SHAPE, 70, (120, 40)), {"cut_by_frame"}),
        (np.pad(np.ones((236, 150), bool), ((2, 2), (85, 85))), {"cut_by_frame"}),
        (make_disk_mask(SHAPE, 8), {"tiny"}),
    ],
)
def test_quality_flags_describe_mask(mask, expected_flags):
    assert get_raised_flags(IMAGE, mask) == expected_flags


def test_grayscale_image_is_flagged():
    with_marker = GRAY_IMAGE.copy()
    with_marker[5:20, 5:25] = (255, 0, 0)
    for image in (GRAY_IMAGE, compress_as_jpeg(GRAY_IMAGE), with_marker):
        assert get_raised_flags(image, MASK) == {"grayscale"}
        assert is_blank_or_grayscale(image)


def test_color_image_with_gray_areas_is_not_flagged():
    gray_lesion = np.where(MASK[..., None], GRAY_IMAGE, IMAGE)
    black_background = IMAGE * MASK[..., None]
    for image in (gray_lesion, black_background):
        assert get_raised_flags(image, MASK) == set()
        assert not is_blank_or_grayscale(image)


@pytest.mark.parametrize(
    ("color", "message"),
    [((0, 0, 0), "black"), ((9, 6, 7), "black"), ((255, 255, 255), "blank"), (SKIN_RGB, "blank")],
)
@pytest.mark.parametrize("noise_sd", [0, 4])
@pytest.mark.parametrize("vignette_radius", [0.45, 0.6, 2])
def test_blank_image_is_rejected_despite_given_mask(color, message, noise_sd, vignette_radius):
    rgb = np.random.default_rng(0).normal(color, noise_sd, (*SHAPE, 3)).clip(0, 255).astype(np.uint8)
    rgb, _ = add_vignette(rgb, vignette_radius)
    for image in (rgb, compress_as_jpeg(rgb)):
        with pytest.raises(NoLesion, match=message):
            prepare_lesion(image, MASK, SETTINGS)
        assert is_blank_or_grayscale(image)


def test_nearly_black_image_is_rejected_despite_given_mask():
    with pytest.raises(NoLesion, match="black"):
        prepare_lesion(IMAGE // 16, MASK, SETTINGS)


@pytest.mark.parametrize("mask", [MASK, None])
def test_black_image_with_caption_is_rejected(mask):
    rgb = np.zeros_like(IMAGE)
    cv2.putText(rgb, "2024-05-01 20x", (5, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 0), 1)
    with pytest.raises(NoLesion, match="black"):
        prepare_lesion(rgb, mask, SETTINGS)


def test_small_lesion_on_black_background_is_accepted():
    mask = make_disk_mask(SHAPE, 28)
    assert prepare_lesion(IMAGE * mask[..., None], mask, SETTINGS).area == mask.sum()


@pytest.mark.parametrize("radius", [5, 80])
def test_faint_lesion_is_not_blank(radius):
    mask = make_disk_mask(SHAPE, radius, (125, 165))
    rgb = (np.array(SKIN_RGB) - 15 * mask[..., None]).astype(np.uint8)
    assert prepare_lesion(rgb, mask, SETTINGS).area == mask.sum()
