"""Adapts a classifier's calibration and decision rule to a small labeled set. The scorer is unchanged."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from jobs.learning.estimators.calibration import select_threshold
from jobs.learning.model import Calibration, Classifier, Model, convert_to_logits
from jobs.learning.splits import assign_folds, make_cv_splits
from jobs.schema.results.prediction import LocalScores

FOLD_COUNT = 5
IMAGE_COUNT_KEY = "recalibration.images"
"""The entry of `Model.extras` with the number of images that the model was last recalibrated on."""

_LOG_SLOPE_PRIOR_DEVIATION = 0.5
_INTERCEPT_PRIOR_DEVIATION = 2.5


def count_recalibration_images(model: Model) -> int:
    """Return the size of the set that a model was recalibrated on, or 0 if it was not."""
    return int(model.extras.get(IMAGE_COUNT_KEY, [0])[0])


def recalibrate_classifier(
    classifier: Classifier, scores: np.ndarray, y: np.ndarray, sensitivity: float | None
) -> Classifier:
    """Refit the calibration and the decision rule.

    Parameters
    ----------
    classifier : Classifier
    scores : ndarray of shape (row_count,) or (row_count, class_count)
        Result of `classifier.compute_scores` on local images.
    y : ndarray of shape (row_count,)
        Their labels. A task with a threshold needs both classes; another task may lack some.
    sensitivity : float or None
        The sensitivity that the threshold is expected to have on further local images, if there is one.

    Returns
    -------
    Classifier
    """
    calibration = _update_calibration(classifier.calibration, scores, y)
    probabilities = calibration(scores)
    # Unlike the observed frequencies, these are positive for a class that the set lacks.
    classifier = replace(classifier, calibration=calibration, class_priors=probabilities.mean(axis=0))
    if sensitivity is None:
        return classifier

    def select_local_threshold(target_sensitivity: float) -> float:
        # A threshold that finds k of n positives finds k / (n + 1) of new ones on average.
        return select_threshold(y, probabilities[:, 1], min(1, target_sensitivity * (1 + 1 / y.sum())))

    return replace(
        classifier,
        threshold=select_local_threshold(sensitivity),
        operating_thresholds={
            point: select_local_threshold(point) for point in classifier.operating_thresholds
        },
    )


def cross_validate_recalibration(
    classifier: Classifier,
    scores: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    sensitivity: float | None,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's probabilities and predicted label under a recalibration on the other folds."""
    probabilities = np.empty((len(y), len(classifier.class_priors)))
    labels = np.empty(len(y), int)
    for split in make_cv_splits(assign_folds(y, groups, FOLD_COUNT, seed)):
        fitted = recalibrate_classifier(
            classifier, scores[split.train_rows], y[split.train_rows], sensitivity
        )
        probabilities[split.test_rows] = fitted.calibration(scores[split.test_rows])
        labels[split.test_rows] = fitted.predict_labels(probabilities[split.test_rows])
    return probabilities, labels


def summarize_predictions(
    y: np.ndarray, probabilities: np.ndarray, labels: np.ndarray, threshold: float | None
) -> LocalScores:
    """Score the `probabilities`, of shape (row_count, class_count), and the predicted `labels`."""
    recalls = [float(np.mean(labels[y == label] == label)) for label in np.unique(y)]
    squared_errors = (probabilities - np.eye(probabilities.shape[1])[y]) ** 2
    if threshold is None:
        return LocalScores(
            balanced_accuracy=float(np.mean(recalls)), brier=float(squared_errors.sum(1).mean())
        )
    return LocalScores(
        threshold=threshold,
        sensitivity=recalls[1],
        specificity=recalls[0],
        balanced_accuracy=float(np.mean(recalls)),
        brier=float(squared_errors[:, 1].mean()),
        mean_probability=float(probabilities[:, 1].mean()),
    )


def _update_calibration(prior: Calibration, scores: np.ndarray, y: np.ndarray) -> Calibration:
    """Return the maximum a posteriori calibration, which stays near `prior` where there is little data."""
    logits = prior.slope * convert_to_logits(scores)
    means = logits.mean(axis=0)
    centered = logits - means
    class_count = logits.shape[1]
    is_true_class = y[:, None] == np.arange(class_count)
    precisions = np.append(_LOG_SLOPE_PRIOR_DEVIATION, [_INTERCEPT_PRIOR_DEVIATION] * class_count) ** -2.0

    def compute_loss(changes: np.ndarray) -> tuple[float, np.ndarray]:
        stretched = np.exp(changes[0]) * centered
        log_probabilities = log_softmax(stretched + means + prior.intercepts + changes[1:], axis=1)
        residuals = np.exp(log_probabilities) - is_true_class
        gradient = np.append((residuals * stretched).sum(), residuals.sum(axis=0)) + precisions * changes
        return precisions @ changes**2 / 2 - log_probabilities[is_true_class].sum(), gradient

    changes = minimize(compute_loss, np.zeros(1 + class_count), jac=True, method="L-BFGS-B").x
    factor = np.exp(changes[0])
    intercepts = prior.intercepts + changes[1:] + (1 - factor) * means
    return Calibration(float(factor * prior.slope), intercepts - intercepts[0])
