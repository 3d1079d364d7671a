import numpy as np
import pytest

from features.fractal import Settings
from features.fractal.higuchi import fit_higuchi_curves
from features.lesion import Lesion
from tests.features.samples import compute_named_values, make_label_map, make_lesion


def compute_dimension(surface):
    image = np.repeat(surface.astype(np.uint8)[..., None], 3, -1)
    return compute_named_values(Lesion(image, np.ones(surface.shape, bool)), "fractal")["dimension_mean"]


def make_brownian_surface(hurst, seed, size=64, wave_count=3000):
    """Sum random plane waves over ten decades of frequency f, with amplitude f^-hurst."""
    rng = np.random.default_rng(seed)
    frequencies = np.logspace(-5, 5, wave_count)
    directions, phases = rng.uniform(0, 2 * np.pi, (2, wave_count))
    y_waves = np.exp(1j * np.outer(range(size), frequencies * np.sin(directions)))
    x_waves = np.exp(1j * np.outer(range(size), frequencies * np.cos(directions)))
    surface = ((y_waves * frequencies**-hurst * np.exp(1j * phases)) @ x_waves.T).real
    return np.rint((surface - surface.min()) / np.ptp(surface) * 255)


def compute_expected_log_area(surface, mask, step):
    products = []
    for offset in range(step):
        grid = surface[offset::step, offset::step]
        grid_mask = mask[offset::step, offset::step]
        dx = abs(np.diff(grid, axis=1))
        dy = abs(np.diff(grid, axis=0))
        is_cell = grid_mask[:-1, :-1] & grid_mask[1:, :-1] & grid_mask[:-1, 1:] & grid_mask[1:, 1:]
        products.append((dx[:-1] * dy[:, 1:] + dx[1:] * dy[:, :-1])[is_cell])
    return np.log(np.concatenate(products).mean(0) / step**4)


def test_dimension_of_tilted_plane_is_two():
    assert compute_dimension(np.indices((128, 128)).sum(0)) == pytest.approx(2, abs=1e-6)


def test_dimension_of_white_noise_is_three():
    noise = np.random.default_rng(0).integers(0, 256, (256, 256))
    assert compute_dimension(noise) == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("hurst", [0.2, 0.5, 0.8])
def test_dimension_of_brownian_surface_is_three_minus_hurst(hurst):
    dimensions = [compute_dimension(make_brownian_surface(hurst, seed)) for seed in range(8)]
    assert np.mean(dimensions) == pytest.approx(3 - hurst, abs=0.03)


def test_dimension_of_constant_surface_is_nan():
    assert np.isnan(compute_dimension(np.full((40, 40), 90)))


def test_curves_match_formula_on_irregular_mask():
    image = make_lesion().image
    lesion = Lesion(image, make_label_map(0, image.shape[:2], scale=4) > 0)
    surface = image[lesion.box].astype(float)
    expected = [compute_expected_log_area(surface, lesion.cropped_mask, step) for step in range(1, 11)]

    curves = fit_higuchi_curves(lesion, Settings(max_step=10))
    values = compute_named_values(lesion, "fractal", max_step=10)

    x = curves.log_squared_steps
    slopes, intercepts = np.polyfit(x, expected, 1)
    np.testing.assert_allclose(curves.log_areas.T, expected)
    np.testing.assert_allclose(curves.fitted_log_areas.T, np.outer(x, slopes) + intercepts)
    assert values["dimension_g"] == pytest.approx(1 - slopes[1])
    assert values["log_area_b_03"] == pytest.approx(expected[2][2])
