import numpy as np
import pytest
from scipy.special import softmax

from jobs.learning.inference.recalibration import cross_validate_recalibration, recalibrate_classifier
from jobs.learning.model import Calibration, Classifier

BINARY = Classifier(None, Calibration(1.0, np.zeros(2)), 0.5, np.array([0.5, 0.5]), {0.95: 0.2})


def draw_local_set(row_count, seed):
    """Draw scores that are too low, whose true log-odds have a slope of 2, at a prevalence of 25%."""
    y = (np.arange(row_count) % 4 == 0).astype(int)
    return np.random.default_rng(seed).standard_normal(row_count) + 2 * y - 3, y


def test_calibration_recovers_true_log_odds():
    scores, y = draw_local_set(8000, seed=0)
    calibration = recalibrate_classifier(BINARY, scores, y, 0.85).calibration
    center = (scores[y == 0].mean() + scores[y == 1].mean()) / 2
    assert calibration.slope == pytest.approx(2, abs=0.15)
    assert calibration(np.array([center]))[0, 1] == pytest.approx(0.25, abs=0.03)


def test_threshold_from_small_set_reaches_sensitivity_on_average():
    new_scores, new_y = draw_local_set(4000, seed=1000)
    sensitivities = []
    for seed in range(60):
        classifier = recalibrate_classifier(BINARY, *draw_local_set(60, seed), 0.85)
        sensitivities.append(classifier.predict_labels(classifier.calibration(new_scores))[new_y == 1].mean())
        assert classifier.operating_thresholds[0.95] <= classifier.threshold
    assert BINARY.predict_labels(BINARY.calibration(new_scores))[new_y == 1].mean() < 0.3
    assert 0.85 <= np.mean(sensitivities) < 0.93


def test_cross_validated_row_does_not_depend_on_its_group():
    scores, y = draw_local_set(40, seed=0)
    groups = np.arange(40) // 2
    changed_scores = scores + 5 * (np.arange(40) == 1)
    original, changed = (
        cross_validate_recalibration(BINARY, values, y, groups, 0.85, seed=0)[0][:, 1]
        for values in (scores, changed_scores)
    )
    assert original[0] == changed[0]
    assert np.mean(original != changed) > 0.5


def test_diagnosis_bias_is_removed_and_absent_class_stays_possible():
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    scores = rng.standard_normal((90, 4)) + 2.5 * np.eye(4)[y] + [4, 0, 0, 0]
    previous = Classifier(None, Calibration(1.0, np.zeros(4)), None, np.full(4, 0.25))
    classifier = recalibrate_classifier(previous, scores, y, None)
    assert np.mean(previous.predict_labels(softmax(scores, axis=1)) == y) < 0.5
    assert np.mean(classifier.predict_labels(classifier.calibration(scores)) == y) > 0.8
    assert classifier.predict_labels(classifier.calibration(np.array([[4.0, 0, 0, 4]]))) == [3]
