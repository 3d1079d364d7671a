"""Each scorer is compared with the scikit-learn estimator that it was converted from."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from scipy.stats import ttest_ind
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from jobs.learning.estimators.candidate import (
    Candidate,
    ScaledRows,
    fit_candidate,
    fit_scaled_candidate,
    score_split,
)
from jobs.learning.estimators.classifiers import TrainingData
from jobs.learning.estimators.registry import MODEL_SPECS
from jobs.learning.estimators.scaling import find_distinct_columns, fit_scaling
from jobs.learning.estimators.stack import fit_family_weights, fit_stack
from jobs.learning.splits import RowLabels, Split
from jobs.settings.training import MODEL_NAMES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def make_data(row_count=150, column_count=8, seed=0):
    """Make rows whose first three columns carry the signal."""
    y = (np.arange(row_count) % 3 == 0).astype(int)
    x = np.random.default_rng(seed).standard_normal((row_count, column_count), np.float32)
    x[:, :3] += y[:, None]
    return TrainingData(
        x, y, np.where(y, 1.5, 0.75), np.arange(row_count), np.zeros(column_count, int), seed=0
    )


def make_candidate(model_name, column_count=8, max_kernel_rows=4000, **parameters):
    columns = np.arange(column_count)
    return Candidate(model_name, parameters, "all", columns, np.zeros_like(columns), 0, max_kernel_rows)


def get_labels(data):
    return RowLabels(data.y, data.groups, np.zeros_like(data.y), data.class_count)


TRAINING = make_data()
ROUNDED = replace(TRAINING, x=(4 * TRAINING.x).round() / 4)
TEST = make_data(300, seed=1)


def score_test_rows(model_name, data=TRAINING, **parameters):
    return MODEL_SPECS[model_name].fit(data, **parameters)(TEST.x)


def fit_reference(estimator, data=TRAINING):
    return estimator.fit(data.x, data.y, data.weights)


def test_registry_matches_model_names_in_settings():
    assert tuple(MODEL_SPECS) == MODEL_NAMES


@pytest.mark.parametrize(
    ("model_name", "parameters", "reference"),
    [
        ("logistic", {"C": 0.5}, LogisticRegression(C=0.5)),
        ("svm_linear", {"tol": 1e-7}, SVC(kernel="linear", tol=1e-7)),
        ("svm_rbf", {"gamma": 0.1, "gamma_factor": 2, "tol": 1e-7}, SVC(gamma=0.2, tol=1e-7)),
        (
            "svm_poly",
            {"gamma": 0.1, "coef0": 1, "tol": 1e-7},
            SVC(kernel="poly", gamma=0.1, coef0=1, tol=1e-7),
        ),
        ("svm_sigmoid", {"gamma": 0.02, "tol": 1e-7}, SVC(kernel="sigmoid", gamma=0.02, tol=1e-7)),
    ],
)
def test_decision_values_match_scikit_learn(model_name, parameters, reference):
    expected = fit_reference(reference).decision_function(TEST.x)
    assert score_test_rows(model_name, **parameters) == pytest.approx(expected, abs=1e-3)


def test_boosting_matches_scikit_learn():
    expected = fit_reference(HistGradientBoostingClassifier(max_iter=10), ROUNDED).decision_function(TEST.x)
    assert score_test_rows("boosting", max_iter=10) == pytest.approx(expected)


@pytest.mark.parametrize(("options", "data"), [({}, ROUNDED), ({"bin_width": 0}, TRAINING)])
def test_random_forest_matches_scikit_learn(options, data):
    reference = fit_reference(RandomForestClassifier(10, random_state=0, max_samples=150), data)
    scores = score_test_rows("random_forest", n_estimators=10, **options)
    assert scores + 0.5 == pytest.approx(reference.predict_proba(TEST.x)[:, 1])


def test_mlp_matches_scikit_learn():
    reference = fit_reference(MLPClassifier([8, 8], batch_size=128, max_iter=20, random_state=0))
    scores = score_test_rows("mlp_deep", layers=2, width="inputs", steps=40)
    assert expit(scores) == pytest.approx(reference.predict_proba(TEST.x)[:, 1], abs=1e-5)


def test_knn_matches_scikit_learn():
    reference = KNeighborsClassifier(7).fit(TRAINING.x, TRAINING.y)
    scores = score_test_rows("knn", replace(TRAINING, weights=np.ones(150)), n_neighbors=7)
    assert (scores + 1) / 2 == pytest.approx(reference.predict_proba(TEST.x)[:, 1])


def test_rbf_network_learns_circular_boundary():
    x = np.random.default_rng(0).standard_normal((400, 2), np.float32)
    y = (np.hypot(*x.T) > 1.2).astype(int)
    data = TrainingData(x[:200], y[:200], np.ones(200), np.arange(200), np.zeros(2, int), seed=0)
    network = MODEL_SPECS["rbf_network"].fit(data, units=12)
    assert ((network(x[200:]) > 0) == y[200:]).mean() > 0.93


def test_stack_of_one_family_matches_kernel_ridge():
    def compute_kernel(x):
        return np.exp(-cdist(x, TRAINING.x) / np.sqrt(TRAINING.x.var(axis=0).sum()))

    reference = KernelRidge(alpha=0.7, kernel="precomputed")
    reference.fit(compute_kernel(TRAINING.x), 2 * TRAINING.y - 1, TRAINING.weights)
    expected = reference.predict(compute_kernel(TEST.x))
    assert score_test_rows("stack", alpha=0.7, gamma_factor=1) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("landmarks", [300, 60])
def test_stack_downweights_noise_family(landmarks):
    data = make_data(300, 600)
    test = make_data(600, 600, seed=1)
    two_families = fit_stack(replace(data, column_families=np.arange(600) >= 3), landmarks=landmarks)
    assert roc_auc_score(test.y, two_families(test.x)) > 0.85
    assert roc_auc_score(test.y, fit_stack(data)(test.x)) < 0.8


def test_family_weights_ignore_score_offsets():
    targets = np.tile([-1.0, 1.0], 500)
    scores = 0.3 * targets[:, None] + np.random.default_rng(0).normal(0, 0.5, (1000, 2))
    weights = fit_family_weights(scores, targets, np.ones(1000))
    assert weights.min() > 0.4
    assert fit_family_weights(scores - (0.6, 0), targets, np.ones(1000)) == pytest.approx(weights)


def test_stack_inner_folds_respect_groups():
    data = make_data(100, 200)
    test = make_data(600, 200, seed=1)
    rows = np.tile(np.arange(100), 3)
    tripled = TrainingData(data.x[rows], data.y[rows], data.weights[rows], rows, np.arange(200) >= 3, seed=0)
    family_weights = fit_stack(tripled, joint=0).steps[1].weights
    assert family_weights[0] > 0.6
    assert roc_auc_score(test.y, fit_stack(tripled)(test.x)) > 0.8


def test_scaling_is_robust_to_outliers_and_imputes_median():
    x = np.column_stack([np.linspace(0, 1, 101), np.full(101, 7), np.full(101, np.nan), np.eye(101)[0]])
    x = x.astype(np.float32)
    clean_scaling = fit_scaling(x, np.arange(101))
    x[-2:, 0] = 1e30
    scaling = fit_scaling(x, np.arange(101))
    scaled = scaling(np.array([[0.5, 7, 1, 0], [np.nan, 9, np.nan, 1], [3e38, 7, 1, 0]], np.float32))
    assert scaling.factor[0] == clean_scaling.factor[0]
    assert scaled.round(1).tolist() == [[0, 0, 0, 0], [0, 0, 0, 3], [3, 0, 0, 0]]


def test_scaling_matches_winsorized_deviation_of_present_values():
    x = np.exp(TRAINING.x[:121])
    x[:20, 0] = np.nan
    lower, median, upper = np.nanquantile(x, [0.05, 0.5, 0.95], axis=0)
    deviation = np.sqrt(np.nanmean((x.clip(lower, upper) - median) ** 2, axis=0))
    assert fit_scaling(x, np.arange(121)).factor == pytest.approx(1 / deviation, rel=1e-5)


def test_score_split_of_column_subset_matches_fit_on_whole_matrix():
    candidate = replace(make_candidate("logistic", 3), columns=np.array([6, 1, 2]))
    split = Split(np.arange(100), np.arange(100, 150))
    expected = fit_candidate(candidate, TRAINING.x, get_labels(TRAINING), split.train_rows)(TRAINING.x[100:])
    assert score_split(candidate, TRAINING.x, get_labels(TRAINING), split) == pytest.approx(expected)


def test_find_distinct_columns_drops_constants_and_duplicates():
    first, second = TRAINING.x[:, :2].T
    x = np.column_stack([first, np.ones(150, np.float32), second, 20 * first, second, first + 0.05 * second])
    scaled = fit_scaling(x, np.arange(150))(x)
    assert find_distinct_columns(scaled, np.arange(6)).tolist() == [0, 2, 5]
    assert find_distinct_columns(scaled, np.array([1, 3, 4])).tolist() == [1, 2]


def test_feature_selection_matches_welch_t_test():
    data = make_data(column_count=100)
    t_statistics, p_values = ttest_ind(data.x[data.y == 0], data.x[data.y == 1], equal_var=False)
    for select, expected in (
        ("t_test", np.flatnonzero(p_values < 0.05)),
        (5, np.argsort(-abs(t_statistics))[:5]),
    ):
        scorer = fit_scaled_candidate(
            make_candidate("logistic", 100, select=select), ScaledRows(data.x), get_labels(data)
        )
        assert scorer.steps[0].chosen.tolist() == sorted(expected)


@pytest.mark.parametrize(
    ("options", "expected_counts"),
    [
        ({"balance": "oversample"}, [100, 100]),
        ({"balance": "undersample"}, [50, 50]),
        ({"balance": "none"}, [100, 50]),
        ({"max_kernel_rows": 60}, [30, 30]),
    ],
)
def test_balancing_and_subsampling_set_class_counts(options, expected_counts):
    scorer = fit_scaled_candidate(
        make_candidate("knn", **options), ScaledRows(TRAINING.x), get_labels(TRAINING)
    )
    assert np.bincount(scorer.steps[1].votes > 0).tolist() == expected_counts


def test_fit_candidate_ignores_rows_outside_training_set():
    modified_x = np.r_[TRAINING.x[:100], 50 * TRAINING.x[100:] + 9]
    modified_y = np.r_[TRAINING.y[:100], 1 - TRAINING.y[100:]]
    candidate = make_candidate("svm_rbf", select="t_test", balance="oversample")
    original = fit_candidate(candidate, TRAINING.x, get_labels(TRAINING), np.arange(100))
    modified = fit_candidate(
        candidate, modified_x, replace(get_labels(TRAINING), y=modified_y), np.arange(100)
    )
    assert np.array_equal(original(TEST.x), modified(TEST.x))
