"""Estimators and calibration with more than two classes, and a user's own estimators."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from jobs.errors import ConfigError
from jobs.learning.estimators.calibration import calibrate_classifier
from jobs.learning.estimators.candidate import score_split
from jobs.learning.estimators.classifiers import TrainingData
from jobs.learning.estimators.custom import fit_estimator, load_estimator
from jobs.learning.model_file import list_untrusted_types
from jobs.learning.search.grids import build_candidates
from jobs.learning.splits import RowLabels, Split
from jobs.schema.targets import MELANOMA, Target
from jobs.settings.training import MODEL_NAMES, TrainSettings

TARGET = Target("diagnosis", ("a", "b", "c", "d"))
Y = np.tile([0, 0, 0, 0, 1, 1, 2, 3], 40)
X = np.random.default_rng(0).standard_normal((len(Y), 8), np.float32)
X[:, ::2] += 3 * np.eye(4)[Y]
LABELS = RowLabels(Y, np.arange(len(Y)), np.zeros_like(Y), 4)
COLUMNS = [f"{family}.{index}" for family in ("color", "graph") for index in range(4)]
TEST_ROWS = np.arange(160, 320)


def make_candidate(model_name, **grid):
    settings = TrainSettings(models=[model_name], grids={model_name: grid})
    return build_candidates(COLUMNS, settings)[model_name][-1]


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_every_model_separates_four_classes(model_name):
    scores = score_split(make_candidate(model_name), X, LABELS, Split(np.arange(160), TEST_ROWS))
    classifier = calibrate_classifier(None, scores, Y[TEST_ROWS], TARGET, sensitivity=0.85)
    assert (
        balanced_accuracy_score(Y[TEST_ROWS], classifier.predict_labels(classifier.calibration(scores))) > 0.8
    )


@pytest.mark.parametrize("absent_classes", [[1], [0, 2]])
def test_class_without_training_rows_keeps_its_column_and_is_never_predicted(absent_classes):
    is_present = ~np.isin(Y, absent_classes)
    test_rows = TEST_ROWS[is_present[TEST_ROWS]]
    scores = score_split(
        make_candidate("stack"), X, LABELS, Split(np.flatnonzero(is_present[:160]), test_rows)
    )
    classifier = calibrate_classifier(None, scores, Y[test_rows], TARGET, sensitivity=0.85)
    assert (scores.argmax(axis=1) == Y[test_rows]).mean() > 0.85
    assert set(classifier.predict_labels(classifier.calibration(scores))) == set(Y[test_rows])


def test_calibration_recovers_probabilities_and_decision_rule_favors_rare_classes():
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((8000, 4))
    expected = softmax(logits + np.array([2, 0, -1, -1]), axis=1)
    y = (expected.cumsum(axis=1) < rng.random((8000, 1))).sum(axis=1)
    classifier = calibrate_classifier(None, logits / 7 + 5, y, TARGET, sensitivity=0.85)
    probabilities = classifier.calibration(logits / 7 + 5)
    assert np.abs(probabilities - expected).max() < 0.04
    most_probable_score = balanced_accuracy_score(y, probabilities.argmax(axis=1))
    assert balanced_accuracy_score(y, classifier.predict_labels(probabilities)) > most_probable_score + 0.05


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    "estimator",
    [
        ExtraTreesClassifier(5),
        HistGradientBoostingClassifier(max_iter=3),
        GaussianNB(),
        LinearDiscriminantAnalysis(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_custom_estimator_keeps_its_decisions_and_needs_no_trust(estimator, class_count):
    data = TrainingData(X, Y % class_count, np.ones(len(Y)), LABELS.groups, np.zeros(8, int), seed=0)
    scorer = fit_estimator(estimator, replace(data, x=X[:160], y=data.y[:160], weights=np.ones(160)))
    scores = scorer(X[TEST_ROWS])
    predictions = scores > 0 if class_count == 2 else scores.argmax(axis=1)
    assert (predictions == data.y[TEST_ROWS]).mean() > 0.75
    assert list_untrusted_types(scorer) == []


@pytest.mark.parametrize(
    "estimator",
    [
        "sklearn.missing.Classifier",
        LinearRegression(),
        make_pipeline(FunctionTransformer(lambda x: x), GaussianNB()),
    ],
    ids=["unknown", "regressor", "lambda"],
)
def test_unusable_estimator_is_rejected(estimator):
    with pytest.raises(ConfigError, match=r"(?s)train\.estimators\.mine=.* is not usable"):
        load_estimator("mine", estimator)


def test_threshold_bounds_miss_rate_within_each_large_source():
    sources = np.repeat([0, 1, 2], [2000, 200, 20])
    y = np.arange(len(sources)) % 2
    scores = np.random.default_rng(0).standard_normal(len(y)) + 2 * y - 1.5 * sources

    def measure_sensitivities(**options):
        classifier = calibrate_classifier(None, scores, y, MELANOMA, 0.9, **options)
        predictions = classifier.predict_labels(classifier.calibration(scores))
        return [predictions[(y == 1) & (sources == source)].mean() for source in range(3)]

    assert measure_sensitivities()[1] < 0.7
    _, large_source_sensitivity, small_source_sensitivity = measure_sensitivities(sources=sources)
    assert large_source_sensitivity == pytest.approx(0.86, abs=0.011)
    assert small_source_sensitivity < 0.8
