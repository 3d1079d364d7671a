from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from features.errors import NoLesion
from features.image.loading import load_working_image
from features.segmentation import get_segmenter_identity, segment_image, unet
from tests.features.drawn_lesions import SKIN_RGB, add_hair, add_vignette, compute_jaccard, draw_lesion

parametrize_segmenter = pytest.mark.parametrize("segmenter", ["unet", "dbscan"])


@parametrize_segmenter
@pytest.mark.parametrize(
    ("shape", "center", "radius"),
    [
        ((192, 256), (0.5, 0.5), 0.3),
        ((750, 420), (0.35, 0.55), 0.25),
        ((300, 300), (0.6, 0.35), 0.12),
        ((192, 256), (0.5, 0.5), 0.55),
    ],
)
def test_segmenter_finds_synthetic_lesion(segmenter, shape, center, radius):
    rgb, expected_mask = draw_lesion(shape, center, radius)
    segmentation = segment_image(rgb, segmenter)
    assert segmentation.mask.dtype == bool
    assert compute_jaccard(segmentation.mask, expected_mask) > 0.85
    assert not segmentation.low_confidence


@parametrize_segmenter
def test_segmenter_tolerates_vignette_hair_and_color_cast(segmenter):
    rgb, expected_mask = draw_lesion()
    rgb, _ = add_hair(rgb, 6)
    rgb, _ = add_vignette(rgb)
    rgb = (rgb * (0.85, 1, 1.2)).astype(np.uint8)
    assert compute_jaccard(segment_image(rgb, segmenter).mask, expected_mask) > 0.85


@parametrize_segmenter
@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255), (128, 128, 128), SKIN_RGB])
@pytest.mark.parametrize("noise_sd", [0, 4])
@pytest.mark.parametrize("has_vignette", [False, True])
def test_segmenter_rejects_blank_image(segmenter, color, noise_sd, has_vignette):
    rgb = np.random.default_rng(0).normal(color, noise_sd, (192, 256, 3)).clip(0, 255).astype(np.uint8)
    with pytest.raises(NoLesion):
        segment_image(add_vignette(rgb)[0] if has_vignette else rgb, segmenter)


@parametrize_segmenter
def test_segmenter_rejects_noise(segmenter):
    with pytest.raises(NoLesion):
        segment_image(np.random.default_rng(0).integers(0, 256, (562, 750, 3), np.uint8), segmenter)


def test_unet_rejects_unevenly_lit_skin():
    rgb = draw_lesion((192, 256), radius=-1)[0] * np.linspace(0.85, 1, 256)[:, None]
    with pytest.raises(NoLesion):
        segment_image(rgb.astype(np.uint8))


def test_unet_is_thread_safe():
    images = [draw_lesion((96, 128), radius=0.15 + 0.03 * step)[0] for step in range(8)]
    with ThreadPoolExecutor(4) as executor:
        segmentations = list(executor.map(segment_image, images))
    for segmentation, rgb in zip(segmentations, images, strict=True):
        assert np.array_equal(segmentation.mask, segment_image(rgb).mask)


def test_unet_weights_are_small_and_part_of_identity():
    assert unet.WEIGHTS_PATH.stat().st_size < 3_000_000
    assert len(get_segmenter_identity("unet")["weights"]) == 64
    assert "weights" not in get_segmenter_identity("dbscan")


@pytest.mark.real_data
def test_unet_jaccard_on_validation_images(real_data):
    directory = real_data / "isic2017-small"
    scores = []
    for line in (directory / "ISIC-2017_Validation_Part3_GroundTruth.csv").read_text().splitlines()[1:]:
        image_id = line.split(",")[0]
        mask_path = directory / "masks" / f"{image_id}_segmentation.jpg"
        rgb, expected_mask = load_working_image(directory / "images" / f"{image_id}.jpg", mask_path, 256)
        scores.append(compute_jaccard(segment_image(rgb).mask, expected_mask))
    assert np.mean(scores) > 0.77
