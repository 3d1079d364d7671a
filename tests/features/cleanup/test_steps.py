import cv2
import numpy as np
import pytest
from scipy import ndimage

from features.cleanup.steps import clean_image
from features.image.settings import CleanupSettings
from tests.features.drawn_lesions import add_hair, add_pigment_network, add_vignette, blend_color, draw_lesion

NO_STEPS = {"hair": False, "glare": False, "denoise": False, "color": "none", "contrast": False}
ALL_STEPS = CleanupSettings(hair=True, glare=True, denoise=True, color="shades_of_grey", contrast=True)
IMAGE, MASK = draw_lesion()


def apply_steps(rgb, **steps):
    return clean_image(rgb, CleanupSettings(**NO_STEPS | steps))


def test_disabled_steps_change_nothing():
    hairy_image, _ = add_hair(IMAGE, 5)
    assert np.array_equal(apply_steps(hairy_image), hairy_image)


def test_glare_and_bubble_rims_are_inpainted():
    glare_mask = np.zeros(MASK.shape, np.uint8)
    cv2.circle(glare_mask, (350, 250), 4, 255, -1)
    cv2.circle(glare_mask, (100, 100), 3, 255, -1)
    cv2.circle(glare_mask, (400, 300), 25, 255, 2)
    cleaned = apply_steps(blend_color(IMAGE, glare_mask, (255, 255, 255)), glare=True)
    assert np.abs(cleaned.astype(int) - IMAGE)[glare_mask > 0].mean() < 4


def test_glare_removal_preserves_pigment_network():
    rgb = add_pigment_network(IMAGE, MASK, cell_size=9)
    assert np.array_equal(apply_steps(rgb, glare=True), rgb)


def test_denoising_matches_median_filter():
    rgb = IMAGE[200:300, 100:250]
    expected = ndimage.median_filter(rgb, (3, 3, 1), mode="nearest")
    assert np.array_equal(apply_steps(rgb, denoise=True), expected)


@pytest.mark.parametrize(("method", "power"), [("grey_world", 1), ("shades_of_grey", 6)])
def test_color_constancy_equalizes_channels_inside_vignette(method, power):
    rgb, lit_mask = add_vignette(IMAGE)
    rgb[~lit_mask] = (0, 0, 90)
    illuminant = (apply_steps(rgb, color=method)[lit_mask].astype(float) ** power).mean(axis=0) ** (1 / power)
    assert np.ptp(illuminant) < 2


def test_contrast_stretch_fills_range_inside_vignette():
    rgb, lit_mask = add_vignette(IMAGE // 3 * 2 + 60)
    low, high = np.percentile(apply_steps(rgb, contrast=True)[lit_mask], [1, 99])
    assert low < 5
    assert high > 250


@pytest.mark.parametrize("shape", [(1, 32), (32, 1), (2, 2), (3, 750), (40, 32)])
@pytest.mark.parametrize("level_count", [1, 256])
def test_cleanup_accepts_any_shape_and_preserves_input(shape, level_count):
    rgb = np.random.default_rng(0).integers(0, level_count, (*shape, 3), np.uint8)
    original = rgb.copy()
    cleaned = clean_image(rgb, ALL_STEPS)
    assert cleaned.shape == rgb.shape
    assert cleaned.dtype == np.uint8
    assert np.array_equal(rgb, original)
