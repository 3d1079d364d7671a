from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest
from skimage import data

from jobs.inspection.flags import list_doubtful_images
from jobs.inspection.measurement import MEASUREMENT_DTYPES, measure_image
from jobs.workflows.synthetic_data import draw_lesion

RGB, MASK = draw_lesion(1, melanoma=False, width=256)


def list_flags(rgb, mask=None, original_size=256):
    values = measure_image(SimpleNamespace(width=original_size, height=1), (rgb, mask), "unet")
    rows = pd.DataFrame([values], columns=list(MEASUREMENT_DTYPES)).astype(MEASUREMENT_DTYPES)
    rows = rows.assign(
        id="a", original_size=original_size, given_mask=mask is not None, mask_hash="", copy_cluster=0
    )
    return set(list_doubtful_images(rows)["flag"])


def add_vignette(rgb):
    return rgb * cv2.circle(np.zeros_like(rgb), (128, 96), 100, (1, 1, 1), -1)


def draw_document():
    page = np.full_like(RGB, (235, 230, 215))
    return cv2.putText(page, "Consent form", (10, 90), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 90))


@pytest.mark.parametrize("mask", [None, MASK])
@pytest.mark.parametrize("rgb", [RGB, add_vignette(RGB)])
def test_ordinary_image_has_no_flag(rgb, mask):
    assert list_flags(rgb, mask) == set()


@pytest.mark.parametrize(
    ("rgb", "expected"),
    [
        (cv2.GaussianBlur(RGB, (0, 0), 2), "blurred"),
        (add_vignette(cv2.GaussianBlur(RGB, (0, 0), 2)), "blurred"),
        (RGB // 4, "dark"),
        (cv2.convertScaleAbs(RGB, alpha=2.2), "overexposed"),
        (RGB[..., [1, 1, 1]], "grayscale"),
        (data.astronaut()[::2, ::2], "not_dermoscopy"),
        (draw_document(), "not_dermoscopy"),
    ],
)
def test_image_fault_is_flagged(rgb, expected):
    assert expected in list_flags(np.ascontiguousarray(rgb))


@pytest.mark.parametrize("shape", [(192, 256, 3), (1, 256, 3), (2, 2, 3)])
def test_black_image_is_only_blank(shape):
    assert list_flags(np.zeros(shape, np.uint8)) == {"blank"}


def test_enlarged_small_image_is_not_blurred():
    small = draw_lesion(1, melanoma=False, width=96)[0]
    enlarged = cv2.resize(small, (384, 288), interpolation=cv2.INTER_CUBIC)
    assert list_flags(enlarged, original_size=96) & {"blurred", "low_resolution"} == {"low_resolution"}


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (~MASK, "mask_mismatch"),
        (np.roll(MASK, 110, axis=1), "mask_mismatch"),
        (np.ones_like(MASK), "full_frame"),
        (np.zeros_like(MASK), "tiny"),
        (MASK | np.pad(np.ones((20, 20), bool), ((0, 172), (0, 236))), "several_pieces"),
    ],
)
def test_mask_fault_is_flagged(mask, expected):
    assert expected in list_flags(RGB, mask)
