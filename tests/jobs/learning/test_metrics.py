import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import binomtest, norm
from sklearn import metrics as sklearn_metrics

from jobs.learning.estimators.calibration import fit_calibration, select_threshold
from jobs.learning.evaluation.importance import compute_wald_statistics
from jobs.learning.metrics import (
    bootstrap_differences,
    bootstrap_scores,
    compare_aucs,
    compute_weighted_scores,
    make_score_function,
)
from jobs.schema.results.metrics import Scores


def draw_logistic_sample(row_count):
    """Return labels and scores whose true log-odds are 1.5 * score - 1."""
    rng = np.random.default_rng(0)
    scores = rng.standard_normal(row_count)
    return (rng.random(row_count) < expit(1.5 * scores - 1)).astype(int), scores


def compute_reference_partial_auc(y, scores, weights):
    """Undo scikit-learn's McClish standardization of the partial AUC, with the two classes exchanged."""
    standardized = sklearn_metrics.roc_auc_score(1 - y, -scores, sample_weight=weights, max_fpr=0.2)
    return 0.02 + (0.2 - 0.02) * (2 * standardized - 1)


def compute_delong_standard_error(y, first, second):
    """Return DeLong's standard error of the difference between two correlated AUCs."""
    kernels = [np.heaviside(scores[y == 1, None] - scores[y == 0], 0.5) for scores in (first, second)]
    differences = kernels[0] - kernels[1]
    return np.sqrt(sum(differences.mean(axis).var(ddof=1) / differences.shape[1 - axis] for axis in (0, 1)))


def test_weighted_scores_match_scikit_learn():
    y, scores = draw_logistic_sample(300)
    scores = scores.round(1)
    y_pred = scores > 0
    weightings = np.random.default_rng(1).poisson(1, (3, 300)).astype(float)
    actual = compute_weighted_scores(y, scores, y_pred, weightings)
    for index, weights in enumerate(weightings):
        expected = {
            "auc": sklearn_metrics.roc_auc_score(y, scores, sample_weight=weights),
            "average_precision": sklearn_metrics.average_precision_score(y, scores, sample_weight=weights),
            "sensitivity": sklearn_metrics.recall_score(y, y_pred, sample_weight=weights),
            "specificity": sklearn_metrics.recall_score(y, y_pred, pos_label=0, sample_weight=weights),
            "accuracy": sklearn_metrics.accuracy_score(y, y_pred, sample_weight=weights),
            "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(y, y_pred, sample_weight=weights),
            "precision": sklearn_metrics.precision_score(y, y_pred, sample_weight=weights),
            "npv": sklearn_metrics.precision_score(y, y_pred, pos_label=0, sample_weight=weights),
            "partial_auc": compute_reference_partial_auc(y, scores, weights),
            "f1": sklearn_metrics.f1_score(y, y_pred, sample_weight=weights),
        }
        assert {name: values[index] for name, values in actual.items()} == pytest.approx(expected)


def test_macro_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    y = rng.choice(4, 300, p=[0.6, 0.2, 0.15, 0.05])
    one_hot = np.eye(4)[y]
    probabilities = softmax(rng.standard_normal((300, 4)) + one_hot, axis=1)
    y_pred = probabilities[:, :3].argmax(axis=1)
    weightings = rng.poisson(1, (2, 300)).astype(float)
    actual = make_score_function(y, probabilities, y_pred)(weightings)
    for index, weights in enumerate(weightings):
        options = {"average": "macro", "sample_weight": weights}
        cells = sklearn_metrics.multilabel_confusion_matrix(y, y_pred, sample_weight=weights)
        expected = {
            "auc": sklearn_metrics.roc_auc_score(y, probabilities, multi_class="ovr", **options),
            "average_precision": sklearn_metrics.average_precision_score(one_hot, probabilities, **options),
            "sensitivity": sklearn_metrics.recall_score(y, y_pred, **options),
            "specificity": np.mean(cells[:, 0, 0] / cells[:, 0].sum(axis=1)),
            "accuracy": sklearn_metrics.accuracy_score(y, y_pred, sample_weight=weights),
            "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(y, y_pred, sample_weight=weights),
            "precision": sklearn_metrics.precision_score(y, y_pred, zero_division=0, **options),
            "f1": sklearn_metrics.f1_score(y, y_pred, **options),
            "brier": 4 * sklearn_metrics.mean_squared_error(one_hot, probabilities, sample_weight=weights),
        }
        assert {name: actual[name][index] for name in expected} == pytest.approx(expected)


def test_macro_scores_skip_classes_without_weight():
    y = np.array([0, 0, 1, 1, 2])
    y_pred = np.array([0, 2, 1, 1, 0])
    scores = compute_weighted_scores(y, np.eye(4)[y_pred], y_pred, np.array([[1.0, 1, 1, 1, 0], [1] * 5]))
    assert scores["balanced_accuracy"] == pytest.approx([0.75, 0.5])


def test_paired_bootstrap_agrees_with_delong_and_ignores_duplicates():
    y, first = draw_logistic_sample(500)
    second = first + 0.4 * np.random.default_rng(1).standard_normal(500)
    columns = (y, first, second, np.arange(500))
    result = compare_aucs(*columns, resample_count=4000, seed=0)
    difference = sklearn_metrics.roc_auc_score(y, first) - sklearn_metrics.roc_auc_score(y, second)
    standard_error = compute_delong_standard_error(y, first, second)
    assert result["difference"] == pytest.approx(difference)
    assert np.ptp(result["difference_ci"]) == pytest.approx(2 * 1.96 * standard_error, rel=0.1)
    assert norm.isf(result["p_value"] / 2) == pytest.approx(abs(difference) / standard_error, abs=0.2)
    doubled = compare_aucs(*(np.tile(column, 2) for column in columns), resample_count=4000, seed=0)
    assert doubled["difference_ci"] == pytest.approx(result["difference_ci"])


def test_identical_predictions_do_not_differ():
    y, scores = draw_logistic_sample(100)
    function = make_score_function(y, expit(scores), scores > 0)
    for result in bootstrap_differences(function, function, np.arange(100), 100, seed=0).values():
        assert result == {"difference": 0, "difference_ci": [0, 0], "p_value": 1}


def test_bootstrap_interval_has_binomial_width_and_ignores_duplicates():
    y, scores = draw_logistic_sample(400)
    columns = (y, expit(scores), scores > 0, np.arange(400))
    result = bootstrap_scores(*columns, resample_count=2000, seed=0)
    assert result.keys() == Scores.__annotations__.keys()
    assert result["brier"] == pytest.approx(sklearn_metrics.brier_score_loss(y, expit(scores)))
    standard_error = np.sqrt(result["accuracy"] * (1 - result["accuracy"]) / 400)
    assert np.ptp(result["accuracy_ci"]) == pytest.approx(2 * 1.96 * standard_error, rel=0.1)
    tripled = bootstrap_scores(*(np.tile(column, 3) for column in columns), resample_count=2000, seed=0)
    assert tripled["auc_ci"] == pytest.approx(result["auc_ci"])


def test_rates_of_zero_and_one_get_exact_binomial_intervals():
    y = np.repeat([1, 0], [8, 30])
    result = bootstrap_scores(y, y / 2, np.ones(38), np.arange(38), resample_count=100, seed=0)
    assert result["sensitivity_ci"] == pytest.approx(binomtest(8, 8).proportion_ci())
    assert result["specificity_ci"] == pytest.approx(binomtest(0, 30).proportion_ci())


def test_rate_from_few_groups_gets_exact_binomial_interval():
    y = np.repeat([1, 0], [4, 30])
    groups = np.append([0, 0, 1, 1], np.arange(2, 32))
    result = bootstrap_scores(y, y / 2, np.arange(34) % 2, groups, resample_count=100, seed=0)
    assert result["sensitivity_ci"] == pytest.approx(binomtest(1, 2).proportion_ci())


def test_calibration_recovers_log_odds_and_keeps_slope_positive():
    y, scores = draw_logistic_sample(20_000)
    calibration = fit_calibration(y, 10 * scores)
    assert (calibration.slope, calibration.intercepts[1]) == pytest.approx((0.15, -1), rel=0.06)
    assert fit_calibration(y, -scores).slope > 0


@pytest.mark.parametrize("sensitivity", [0.5, 0.85, 1])
def test_threshold_maximizes_specificity_at_target_sensitivity(sensitivity):
    y, scores = draw_logistic_sample(300)
    probabilities = expit(scores.round(1))
    y_pred = probabilities >= select_threshold(y, probabilities, sensitivity)
    false_positive_rates, true_positive_rates, _ = sklearn_metrics.roc_curve(
        y, probabilities, drop_intermediate=False
    )
    assert y_pred[y == 1].mean() >= sensitivity
    assert y_pred[y == 0].mean() == pytest.approx(
        false_positive_rates[true_positive_rates >= sensitivity].min()
    )


def test_threshold_lies_between_separable_classes():
    assert select_threshold(np.array([0, 0, 1, 1, 1]), np.array([0.1, 0.2, 0.6, 0.8, 0.9]), 0.5) == 0.4


def test_wald_statistic_matches_contingency_table_formula():
    cell_counts = np.array([40, 10, 25, 25])
    x = np.repeat([0, 0, 1, 1], cell_counts)[:, None]
    y = np.repeat([0, 1, 0, 1], cell_counts)
    expected = np.log(4) ** 2 / (1 / cell_counts).sum()
    assert compute_wald_statistics(x, y, inverse_penalty=1e9)[0] == pytest.approx(expected, rel=1e-3)
