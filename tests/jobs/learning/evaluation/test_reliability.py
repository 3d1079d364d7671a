import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from jobs.learning.evaluation.predictions import Predictions
from jobs.learning.evaluation.reliability import build_calibration_warnings, score_calibration


def draw_predictions(row_count, intercept=0.0, slope=1.0, seed=0):
    """Return predictions whose true log-odds are `intercept + slope * predicted log-odds`."""
    rng = np.random.default_rng(seed)
    log_odds = 1.5 * rng.standard_normal(row_count)
    y = (rng.random(row_count) < expit(intercept + slope * log_odds)).astype(int)
    return Predictions(y, expit(log_odds), (log_odds > 0).astype(int), np.arange(row_count)), log_odds


def test_intercept_and_slope_match_maximum_likelihood():
    predictions, log_odds = draw_predictions(500, intercept=-1, slope=0.5)
    scores = score_calibration(predictions)
    regression = LogisticRegression(C=np.inf, tol=1e-8).fit(log_odds[:, None], predictions.y)
    expected_intercept = brentq(lambda shift: expit(log_odds + shift).sum() - predictions.y.sum(), -5, 5)
    assert scores["slope"] == pytest.approx(regression.coef_.item(), abs=1e-3)
    assert scores["intercept"] == pytest.approx(expected_intercept, abs=1e-3)


def test_intervals_cover_the_truth_and_ignore_duplicates():
    covered_counts = np.zeros(2)
    for seed in range(100):
        predictions = draw_predictions(200, seed=seed)[0]
        scores = score_calibration(predictions.select_rows(np.tile(np.arange(200), 4)))
        intervals = np.array([scores["intercept_ci"], scores["slope_ci"]])
        covered_counts += (intervals[:, 0] < [0, 1]) & (intervals[:, 1] > [0, 1])
    assert covered_counts == pytest.approx([95, 95], abs=4.5)


@pytest.mark.parametrize(
    ("intercept", "slope", "phrase"),
    [(0, 1, None), (1, 1, "mean probability"), (0, 0.4, "too extreme"), (0, 2.5, "too moderate")],
)
def test_miscalibration_gets_a_warning(intercept, slope, phrase):
    scores = score_calibration(draw_predictions(1000, intercept, slope)[0])
    warnings = build_calibration_warnings(scores, "melanoma")
    assert [phrase in warning for warning in warnings] == ([True] if phrase else [])


def test_separated_outcomes_have_no_slope():
    y = np.repeat([0, 1], 10)
    scores = score_calibration(Predictions(y, np.where(y, 1.0, 0.0), y, np.arange(20)))
    assert np.isnan(scores["slope"])
    assert build_calibration_warnings(scores, "melanoma") == []
