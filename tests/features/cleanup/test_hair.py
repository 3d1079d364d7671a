import numpy as np
import pytest

from features.cleanup.inpaint import inpaint_holes
from features.cleanup.steps import clean_image
from features.image.loading import load_working_image
from features.image.settings import CleanupSettings
from tests.features.drawn_lesions import add_hair, add_pigment_network, draw_lesion

HAIR_ONLY = CleanupSettings(hair=True, glare=False, denoise=False, color="none", contrast=False)


def compute_pixel_errors(image, reference):
    return np.abs(image.astype(int) - reference).mean(axis=2)


def compute_remaining_error_fraction(hairy_image, reference, region):
    remaining_error = compute_pixel_errors(clean_image(hairy_image, HAIR_ONLY), reference)[region].sum()
    return remaining_error / compute_pixel_errors(hairy_image, reference)[region].sum()


@pytest.mark.parametrize("shape", [(192, 256), (562, 750), (750, 500), (1000, 1500)])
def test_hair_is_removed_at_any_size(shape):
    reference, _ = draw_lesion(shape)
    hairy_image, hair_mask = add_hair(reference, 8)
    assert compute_remaining_error_fraction(hairy_image, reference, hair_mask) < 0.15


@pytest.mark.parametrize("cell_size", [9, 14, 22])
def test_pigment_network_and_streaks_are_preserved(cell_size):
    rgb, mask = draw_lesion()
    reference = add_pigment_network(rgb, mask, cell_size)
    line_mask = compute_pixel_errors(reference, rgb) > 15
    assert line_mask.sum() > 10_000
    assert (compute_pixel_errors(clean_image(reference, HAIR_ONLY), reference)[line_mask] > 0).mean() < 0.01


def test_hair_over_pigment_network_is_removed_selectively():
    rgb, mask = draw_lesion()
    reference = add_pigment_network(rgb, mask, 14)
    hairy_image, hair_mask = add_hair(reference, 6)
    assert compute_remaining_error_fraction(hairy_image, reference, hair_mask & mask) < 0.4
    hairless_mask = mask & (compute_pixel_errors(hairy_image, reference) == 0)
    errors = compute_pixel_errors(clean_image(hairy_image, HAIR_ONLY), reference)
    assert (errors[hairless_mask] > 0).mean() < 0.1


def test_inpainting_restores_gradient_and_changes_only_holes():
    rows, columns = np.indices((60, 80))
    expected = np.dstack([rows + columns, 2 * columns, 200 - 3 * rows]).astype(np.uint8)
    hole_mask = ((np.abs(rows - columns / 2 - 10) < 2) & (columns > 15) & (columns < 65)).astype(np.uint8)
    inpainted = inpaint_holes(np.where(hole_mask[..., None], 0, expected), hole_mask)
    assert np.abs(inpainted.astype(int) - expected).max() <= 1
    assert (inpainted == expected)[hole_mask == 0].all()


@pytest.mark.real_data
def test_synthetic_hair_on_real_lesions_is_removed(real_data):
    directory = real_data / "isic2017-full"
    error_fractions = []
    for path in sorted((directory / "images").iterdir())[:60:6]:
        reference, mask = load_working_image(path, directory / "masks" / f"{path.stem}_segmentation.png", 750)
        hairy_image, hair_mask = add_hair(reference, 8)
        error_fractions.append(compute_remaining_error_fraction(hairy_image, reference, hair_mask & mask))
    assert np.median(error_fractions) < 0.25
