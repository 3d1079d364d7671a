import numpy as np
import pytest
from scipy import stats

from features.measures.color_spaces import LEVEL_ORIGIN, LEVEL_STEP
from features.measures.column_names import STATISTIC_NAMES
from features.measures.statistics import compute_quantile, compute_statistics, fit_slopes


@pytest.mark.parametrize("pixel_count", [2, 7, 500, 501])
def test_statistics_match_scipy(pixel_count):
    levels = np.random.default_rng(pixel_count).gamma(2, 25, (3, pixel_count)).clip(0, 255).astype(int)
    histograms = np.array([np.bincount(channel, minlength=256) for channel in levels], np.int32)
    values = (levels.T * LEVEL_STEP["lab"] + LEVEL_ORIGIN["lab"]).T
    expected = {
        "min": values.min(1),
        "max": values.max(1),
        "mean": values.mean(1),
        "median": np.median(values, axis=1),
        "sd": values.std(1),
        "variance": values.var(1),
        "entropy": stats.entropy(histograms, base=2, axis=1),
        "skewness": stats.skew(values, axis=1),
    }
    actual = compute_statistics(histograms, "lab")
    np.testing.assert_allclose(actual.T, [expected[name] for name in STATISTIC_NAMES], atol=1e-9)
    expected_quantiles = np.quantile(levels, 0.3, axis=1, method="inverted_cdf")
    assert np.array_equal(compute_quantile(histograms, 0.3), expected_quantiles)


def test_statistics_are_nan_where_undefined():
    histograms = np.zeros((3, 256), np.int32)
    histograms[0, 9] = 4
    constant_channel, *empty_channels = compute_statistics(histograms, "rgb")
    np.testing.assert_array_equal(constant_channel, [9, 9, 9, 9, 0, 0, 0, np.nan])
    assert np.isnan(empty_channels).all()


def test_fit_slopes_uses_finite_values():
    y = np.array([[1, 4, np.nan, 5, -np.inf], [np.nan, 2, np.nan, np.nan, np.nan]])
    with np.errstate(invalid="ignore"):
        slopes = fit_slopes(np.arange(5.0), y)
    np.testing.assert_allclose(slopes, [np.polyfit([0, 1, 3], [1, 4, 5], 1)[0], np.nan])
