"""How well predicted probabilities agree with observed frequencies."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import norm

from jobs.learning.evaluation.predictions import Predictions
from jobs.schema.results.metrics import CalibrationScores, ConfidenceInterval

MAX_INTERCEPT = 0.4
"""A larger calibration intercept, which is a factor of 1.5 in the odds, gets a warning if significant."""
MAX_SLOPE_RATIO = 1.5
"""So does a calibration slope that differs from 1 by this factor, if it matters to the probabilities."""
_MIN_RELEVANT_ERROR = 0.03
_MAX_BIN_COUNT = 10
_ROWS_PER_BIN = 25
_PROBABILITY_MARGIN = 1e-6


def split_into_bins(probabilities: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of bins of equal size, in ascending order of probability."""
    bin_count = min(_MAX_BIN_COUNT, max(2, len(probabilities) // _ROWS_PER_BIN))
    return np.array_split(np.argsort(probabilities, kind="stable"), bin_count)


def score_calibration(predictions: Predictions) -> CalibrationScores:
    """Compute the calibration intercept, slope and error of the reported probabilities."""
    outcomes, probabilities = predictions.get_outcomes()
    log_odds = logit(probabilities.clip(_PROBABILITY_MARGIN, 1 - _PROBABILITY_MARGIN))
    ones = np.ones((len(outcomes), 1))
    intercept = slope = (np.nan, [np.nan] * 2)
    if 0 < outcomes.sum() < len(outcomes):
        intercept = _fit_last_coefficient(ones, log_odds, outcomes, predictions.groups)
        positives = log_odds[outcomes == 1]
        negatives = log_odds[outcomes == 0]
        # The slope is infinite if the probabilities separate the outcomes.
        if positives.min() < negatives.max() and negatives.min() < positives.max():
            slope = _fit_last_coefficient(np.column_stack([ones, log_odds]), 0, outcomes, predictions.groups)
    residuals = outcomes - probabilities
    return CalibrationScores(
        mean_probability=float(probabilities.mean()),
        observed_fraction=float(outcomes.mean()),
        intercept=intercept[0],
        intercept_ci=intercept[1],
        slope=slope[0],
        slope_ci=slope[1],
        expected_error=sum(abs(residuals[rows].sum()) for rows in split_into_bins(probabilities))
        / len(outcomes),
    )


def _fit_last_coefficient(
    design: np.ndarray, offsets: np.ndarray | float, outcomes: np.ndarray, groups: np.ndarray
) -> tuple[float, ConfidenceInterval]:
    """Fit a logistic regression, and return its last coefficient with a cluster-robust Wald interval."""

    def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = design @ coefficients + offsets
        return (np.logaddexp(0, log_odds) - outcomes * log_odds).sum(), (expit(log_odds) - outcomes) @ design

    coefficients = minimize(compute_loss, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x
    fitted = expit(design @ coefficients + offsets)
    covariance = np.linalg.pinv((design.T * fitted * (1 - fitted)) @ design)
    influences = (design @ covariance[-1]) * (outcomes - fitted)
    robust_variance = (np.bincount(np.unique(groups, return_inverse=True)[1], influences) ** 2).sum()
    # With few groups or few errors, the robust variance is too small.
    margin = norm.ppf(0.975) * np.sqrt(max(robust_variance, covariance[-1, -1]))
    return float(coefficients[-1]), [float(coefficients[-1] - margin), float(coefficients[-1] + margin)]


def build_calibration_warnings(scores: CalibrationScores, event: str) -> list[str]:
    """Warn if the probabilities of `event` are significantly and substantially wrong."""
    intercept_lower, intercept_upper = scores["intercept_ci"]
    slope_lower, slope_upper = scores["slope_ci"]
    slope = scores["slope"]
    is_too_extreme = slope < 1 / MAX_SLOPE_RATIO and slope_upper < 1
    is_too_moderate = slope > MAX_SLOPE_RATIO and slope_lower > 1
    if abs(scores["intercept"]) > MAX_INTERCEPT and not intercept_lower <= 0 <= intercept_upper:
        problem = (
            f"the mean probability is {scores['mean_probability']:.1%}, but "
            f"{scores['observed_fraction']:.1%} of the test images are {event}"
        )
    elif (is_too_extreme or is_too_moderate) and scores["expected_error"] >= _MIN_RELEVANT_ERROR:
        description = "extreme" if is_too_extreme else "moderate"
        problem = f"the probabilities are too {description}, with a calibration slope of {slope:.2f}"
    else:
        return []
    return [
        f"Calibration is off: {problem}. Adapt the probabilities and the threshold to such images with "
        "dermascale recalibrate."
    ]
