"""Probability calibration and the decision rule."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from jobs.learning.model import Calibration, Classifier, convert_to_logits
from jobs.learning.scorers import Scorer
from jobs.schema.targets import Target

MAX_SOURCE_MISS_RATIO = 1.5
"""A large source may have this multiple of the overall rate of false negatives."""
MIN_SOURCE_POSITIVES = 50
_MIN_STANDARDIZED_SLOPE = 1e-2
_ROUNDING_TOLERANCE = 1e-9


def calibrate_classifier(
    scorer: Scorer,
    scores: np.ndarray,
    y: np.ndarray,
    target: Target,
    sensitivity: float,
    operating_points: Sequence[float] = (),
    sources: np.ndarray | None = None,
) -> Classifier:
    """Fit the calibration and the decision rule of a scorer.

    Parameters
    ----------
    scorer : Scorer
        The fitted model.
    scores : ndarray of shape (row_count,) or (row_count, class_count)
        Scores of rows that the scoring model was not fitted on.
    y : ndarray of shape (row_count,)
        Labels of those rows. Every class must occur.
    target : Target
        Determines whether there is a threshold.
    sensitivity : float
        The sensitivity that the threshold must reach.
    operating_points : sequence of float
        Further sensitivities to find thresholds for.
    sources : ndarray of shape (row_count,), optional
        Source of each row. The thresholds then also bound the miss rate within each large source.

    Returns
    -------
    Classifier
    """
    calibration = fit_calibration(y, scores)
    class_priors = np.bincount(y, minlength=target.class_count) / len(y)
    if not target.has_positive_class:
        return Classifier(scorer, calibration, None, class_priors)
    probabilities = calibration(scores)[:, 1]
    large_sources = [] if sources is None else _list_large_sources(y, sources)

    def find_threshold(overall_sensitivity: float) -> float:
        source_sensitivity = 1 - MAX_SOURCE_MISS_RATIO * (1 - overall_sensitivity)
        thresholds = [
            select_threshold(y[rows], probabilities[rows], source_sensitivity) for rows in large_sources
        ]
        return min([select_threshold(y, probabilities, overall_sensitivity), *thresholds])

    operating_thresholds = {point: find_threshold(point) for point in operating_points}
    return Classifier(scorer, calibration, find_threshold(sensitivity), class_priors, operating_thresholds)


def _list_large_sources(y: np.ndarray, sources: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each source that has enough positives to estimate its sensitivity."""
    names, positive_counts = np.unique(sources[y == 1], return_counts=True)
    return [np.flatnonzero(sources == name) for name in names[positive_counts >= MIN_SOURCE_POSITIVES]]


def fit_calibration(y: np.ndarray, scores: np.ndarray) -> Calibration:
    """Fit one slope, and one intercept for each class, by maximum likelihood.

    For two classes this is Platt scaling. The slope is positive, so it never reverses a model's ranking.
    """
    logits = convert_to_logits(scores)
    class_count = logits.shape[1]
    means = logits.mean(axis=0)
    deviation = logits.std(axis=0).max() or 1.0
    standardized = (logits - means) / deviation
    # Platt's smoothed targets keep the slope finite when the classes are separable.
    class_sizes = np.bincount(y, minlength=class_count)
    error_rates = (1 / (class_sizes + 2))[y, None]
    is_true_class = y[:, None] == np.arange(class_count)
    other_sizes = np.where(is_true_class, 0, class_sizes + 1)
    targets = np.where(
        is_true_class, 1 - error_rates, error_rates * other_sizes / other_sizes.sum(axis=1, keepdims=True)
    )

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(parameters[0] * standardized + parameters[1:], axis=1)
        residuals = np.exp(log_probabilities) - targets
        gradient = np.append((residuals * standardized).sum(), residuals.sum(axis=0))
        return -(targets * log_probabilities).sum(), gradient

    initial = np.append(1.0, np.log(class_sizes + 1))
    bounds = [(_MIN_STANDARDIZED_SLOPE, None)] + [(None, None)] * class_count
    parameters = minimize(compute_loss, initial, jac=True, method="L-BFGS-B", bounds=bounds).x
    slope = parameters[0] / deviation
    intercepts = parameters[1:] - slope * means
    return Calibration(float(slope), intercepts - intercepts[0])


def select_threshold(y: np.ndarray, probabilities: np.ndarray, sensitivity: float) -> float:
    """Return the most specific threshold that reaches `sensitivity`.

    It lies midway between the highest rejected negative and the next positive above that.
    """
    positives = np.sort(probabilities[y == 1])[::-1]
    negatives = probabilities[y == 0]
    required_count = max(1, int(np.ceil(sensitivity * len(positives) - _ROUNDING_TOLERANCE)))
    lowest_required = positives[required_count - 1]
    highest_rejected = negatives[negatives < lowest_required].max(initial=0)
    lowest_accepted = positives[positives > highest_rejected].min(initial=lowest_required)
    return float((highest_rejected + lowest_accepted) / 2)
