"""Permutation importance of feature families, and the ranking of single features."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from jobs.learning.estimators.scaling import find_distinct_columns, fit_scaling
from jobs.learning.evaluation.predictions import Predictions
from jobs.learning.metrics import compute_auc
from jobs.learning.model import Classifier
from jobs.learning.splits import Split, sample_groups
from jobs.schema.results.metrics import RankedFeature
from jobs.table.feature_table import get_column_families

TOP_FEATURE_COUNT = 20
_MAX_RANKED_ROWS = 4000
_MAX_PERMUTED_ROWS = 600
"""The number of predictions for each family. A smaller test set is permuted several times."""
_MAX_PERMUTATION_COUNT = 3


def compute_permutation_importance(
    classifiers: Sequence[Classifier],
    splits: Sequence[Split],
    x: np.ndarray,
    test: Predictions,
    columns: Sequence[str],
    seed: int,
) -> dict[str, float]:
    """Compute the drop in test AUC when a family's columns are permuted together among the test rows.

    Parameters
    ----------
    classifiers, splits : sequence
        Each classifier is scored on the test rows of its split.
    x : float32 ndarray of shape (row_count, len(columns))
        Unscaled feature matrix.
    test : Predictions
        The predictions for the test rows of all splits, in order.
    columns : sequence of str
        Feature names.
    seed : int
        Seed of the row sample and of the permutations.

    Returns
    -------
    dict of str to float
        Mean drop in AUC, by family.
    """
    rng = np.random.default_rng(seed)
    column_families = get_column_families(columns)
    sample = sample_groups(test.y, np.arange(len(test.y)), _MAX_PERMUTED_ROWS, seed)
    original = test.select_rows(sample)
    sampled_rows = np.concatenate([split.test_rows for split in splits])[sample]
    split_rows = [sampled_rows[np.isin(sampled_rows, split.test_rows)] for split in splits]
    permutation_count = np.clip(_MAX_PERMUTED_ROWS // len(sample), 1, _MAX_PERMUTATION_COUNT)

    def compute_permuted_auc(is_permuted: np.ndarray) -> float:
        parts = [
            classifier.predict_probabilities(np.where(is_permuted, x[rng.permutation(rows)], x[rows]))
            for classifier, rows in zip(classifiers, split_rows, strict=True)
            if len(rows)
        ]
        probabilities = np.concatenate(parts)
        return compute_auc(original.y, probabilities[:, 1] if test.is_binary else probabilities)

    baseline_auc = compute_auc(original.y, original.probabilities)
    importances = {}
    for family in dict.fromkeys(column_families.tolist()):
        aucs = [compute_permuted_auc(column_families == family) for _ in range(permutation_count)]
        importances[family] = baseline_auc - float(np.mean(aucs))
    return importances


def rank_features(
    x: np.ndarray,
    y: np.ndarray,
    train_rows: np.ndarray,
    column_indices: np.ndarray,
    columns: Sequence[str],
    ranking: Literal["auc", "wald"],
) -> list[RankedFeature]:
    """Return the best `TOP_FEATURE_COUNT` of `column_indices` on the training rows, best first.

    Among more than two classes, each class is ranked against all others, and the classes take turns.
    """
    rows = _sample_rows(train_rows, y, _MAX_RANKED_ROWS, seed=0)
    scaled = fit_scaling(x, rows)(x[rows])
    column_indices = column_indices[find_distinct_columns(scaled, column_indices)]
    scaled = scaled[:, column_indices]
    sorted_columns = _sort_columns(scaled)
    is_multiclass = y.max() > 1
    rankings = []
    for label in np.unique(y[rows]).tolist() if is_multiclass else [1]:
        is_positive = y[rows] == label
        aucs = _compute_column_aucs(sorted_columns, _sort_columns(scaled[is_positive]))
        statistics = compute_wald_statistics(scaled, is_positive) if ranking == "wald" else np.abs(aucs - 0.5)
        features = []
        for index in np.argsort(-statistics, kind="stable")[:TOP_FEATURE_COUNT]:
            feature = RankedFeature(
                feature=columns[column_indices[index]],
                higher_in_positives=bool(aucs[index] >= 0.5),
                training_auc=float(max(aucs[index], 1 - aucs[index])),
            )
            if is_multiclass:
                feature["label"] = label
            if ranking == "wald":
                feature["wald_chi_square"] = float(statistics[index])
            features.append(feature)
        rankings.append(features)
    return list(chain.from_iterable(zip(*rankings, strict=True)))[:TOP_FEATURE_COUNT]


def _sort_columns(x: np.ndarray) -> np.ndarray:
    """Return each column's values in ascending order, with shape (column_count, row_count)."""
    return np.sort(np.ascontiguousarray(x.T), axis=1)


def _compute_column_aucs(all_values: np.ndarray, positive_values: np.ndarray) -> np.ndarray:
    """Compute the Mann-Whitney AUC of sorted columns. Ranking every value would take ten times as long."""
    doubled_rank_sums = [
        values.searchsorted(positives, "left").sum() + values.searchsorted(positives, "right").sum()
        for values, positives in zip(all_values, positive_values, strict=True)
    ]
    positive_count = positive_values.shape[1]
    pair_count = positive_count * (all_values.shape[1] - positive_count)
    return (np.array(doubled_rank_sums) - positive_count**2) / (2 * pair_count)


def compute_wald_statistics(x: np.ndarray, y: np.ndarray, inverse_penalty: float = 1.0) -> np.ndarray:
    """Return each column's Wald chi-square in one logistic regression. An L2 penalty permits collinearity."""
    x = x.astype(np.float64)
    regression = LogisticRegression(C=inverse_penalty, solver="newton-cholesky").fit(x, y)
    probabilities = expit(regression.decision_function(x))
    design = np.column_stack([x, np.ones(len(x))])
    variances = probabilities * (1 - probabilities)
    information = (design.T * variances) @ design + np.eye(design.shape[1]) / inverse_penalty
    return regression.coef_[0] ** 2 / np.diag(np.linalg.inv(information))[:-1]


def add_test_aucs(
    features: Sequence[RankedFeature],
    x: np.ndarray,
    y: np.ndarray,
    test_rows: np.ndarray,
    columns: Sequence[str],
) -> list[RankedFeature]:
    """Return the features with `test_auc`: each one's AUC on the test rows, in its training direction."""
    tested_features: list[RankedFeature] = []
    for feature in features:
        direction = 1 if feature["higher_in_positives"] else -1
        values = x[test_rows, columns.index(feature["feature"])] * direction
        is_defined = ~np.isnan(values)
        test_auc = compute_auc(y[test_rows][is_defined] == feature.get("label", 1), values[is_defined])
        tested_features.append({**feature, "test_auc": test_auc})
    return tested_features


def _sample_rows(rows: np.ndarray, y: np.ndarray, max_rows: int, seed: int) -> np.ndarray:
    return rows[sample_groups(y[rows], rows, max_rows, seed)]
