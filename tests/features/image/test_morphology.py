import cv2
import numpy as np

from features.image.morphology import keep_main_components, upscale_mask
from tests.features.drawn_lesions import compute_jaccard


def test_keep_main_components_fills_holes_and_drops_small_components():
    expected = np.zeros((100, 100), bool)
    expected[30:50, 30:70] = True
    expected[55:70, 30:70] = True
    mask = expected.copy()
    mask[35:40, 40:50] = False
    mask[5:10, 5:10] = True
    assert np.array_equal(keep_main_components(mask, 0.25), expected)
    assert keep_main_components(mask, 1).sum() == 20 * 40


def test_upscaled_mask_is_aligned_and_smooth():
    def draw_circle(scale):
        rows, columns = (np.indices((60 * scale, 80 * scale)) + 0.5) / scale
        return np.hypot(rows - 27, columns - 45) < 22

    upscaled = upscale_mask(draw_circle(1), 800, 600)
    assert set(np.unique(upscaled)) == {0, 255}
    assert compute_jaccard(upscaled > 0, draw_circle(10)) > 0.985
    contour = cv2.findContours(upscaled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0]
    assert cv2.arcLength(contour, True) < 1.08 * 2 * np.pi * 220
