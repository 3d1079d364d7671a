import numpy as np
import pytest

from jobs.learning.inference.novelty import MAX_REFERENCE_ROWS, fit_novelty, import_detector

COLUMNS = [*(f"large.{index}" for index in range(60)), *(f"small.{index}" for index in range(6))]
MIXING = np.random.default_rng(0).standard_normal((3, len(COLUMNS)))


def draw_rows(row_count, seed):
    """Draw rows whose columns are strongly correlated, as features are."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, 3)) @ MIXING + 0.2 * rng.standard_normal((row_count, len(COLUMNS)))
    return x.astype(np.float32)


def fit_on(x, groups=None):
    rows = np.arange(len(x))
    return import_detector(fit_novelty(x, rows, COLUMNS, rows if groups is None else groups))


@pytest.mark.parametrize("copy_count", [1, 6])
def test_false_alarm_rate_is_nominal_with_and_without_duplicates(copy_count):
    groups = np.arange(1000 // copy_count).repeat(copy_count)
    detector = fit_on(draw_rows(1000, seed=1)[groups], groups)
    assert 0.005 < np.mean(detector.compute_novelty(draw_rows(2000, seed=2)) > 1) < 0.06


def test_broken_correlation_in_small_family_is_detected():
    detector = fit_on(draw_rows(1500, seed=1))
    x = draw_rows(200, seed=2)
    x[:, -6:] = np.random.default_rng(3).permuted(x[:, -6:], axis=0)
    assert len(detector.reference) == MAX_REFERENCE_ROWS
    assert np.mean(detector.compute_novelty(x) > 1) > 0.5


def test_covariates_constant_columns_and_missing_values_are_tolerated():
    x = np.c_[draw_rows(40, seed=1), np.arange(40, dtype=np.float32)]
    x[:, 60:66] = 7
    x[::3, 0] = np.nan
    detector = fit_on(x)
    novelty = detector.compute_novelty(x[:, :-1])
    assert len(detector.limits) == 1
    assert (novelty < 1).all()
    assert detector.compute_novelty(x[5:6, :-1]) == novelty[5]
