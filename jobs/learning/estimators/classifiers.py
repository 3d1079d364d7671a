"""Functions that fit a classifier on scaled rows and convert it to a scorer.

Their keyword names are the documented grid parameters. Other keywords are passed to scikit-learn.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from jobs.learning.estimators.scaling import SCALED_VALUE_BOUND
from jobs.learning.scorers import (
    Chain,
    Kernel,
    Linear,
    Neighbours,
    Scorer,
    SideBySide,
    Trees,
    apply_in_chunks,
)

_MLP_BATCH_SIZE = 128
_MLP_MIN_EPOCHS = 5
_TREE_BIN_WIDTH = 0.25
_MAX_ROWS_PER_TREE = 20_000
_MAX_VARIANCE_ROWS = 4096


@dataclass(frozen=True)
class TrainingData:
    """The input of every fit function.

    Attributes
    ----------
    x : float32 ndarray of shape (row_count, column_count)
        Scaled features, without NaN.
    y, weights, groups : ndarray of shape (row_count,)
        Label, sample weight and group of each row.
    column_families : ndarray of shape (column_count,)
        Family index of each column.
    seed : int
        Random seed.
    stability_indices, scaling_factors : ndarray of shape (column_count,), optional
        Each column's index in the stability table, and the factor by which it has been scaled.
    diagnoses : ndarray of shape (row_count,), optional
        As in `RowLabels`.
    """

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    column_families: np.ndarray
    seed: int
    stability_indices: np.ndarray | None = None
    scaling_factors: np.ndarray | None = None
    diagnoses: np.ndarray | None = None

    @property
    def class_count(self) -> int:
        """The number of classes. Labels are consecutive, and every one occurs."""
        return int(self.y.max()) + 1

    @property
    def signs(self) -> np.ndarray:
        """The labels as -1 and 1, in the shape of the scores: with more than two classes, one-vs-rest."""
        is_in_class = self.y == 1 if self.class_count == 2 else self.y[:, None] == np.arange(self.class_count)
        return 2.0 * is_in_class - 1

    @cached_property
    def gram(self) -> np.ndarray:
        """The inner products of all rows. Candidates that share this object compute them once."""
        return self.x @ self.x.T

    @cached_property
    def default_gamma(self) -> float:
        return compute_default_gamma(self.x)


@dataclass(frozen=True)
class _TreeNodes:
    """One tree as parallel arrays. A leaf has no positive child index."""

    columns: np.ndarray
    thresholds: np.ndarray
    left_children: np.ndarray
    right_children: np.ndarray
    values: np.ndarray


def compute_default_gamma(x: np.ndarray) -> float:
    """Return 1 / total variance, which adapts a kernel's width to the number of columns."""
    sample = x[:: 1 + len(x) // _MAX_VARIANCE_ROWS]
    return 1 / max(float(sample.var(axis=0).sum()), 1e-6)


def fit_logistic(data: TrainingData, **options: Any) -> Scorer:
    """Fit a logistic regression."""
    defaults = {"max_iter": 300, "random_state": data.seed}
    regression = LogisticRegression(**defaults | options).fit(data.x, data.y, data.weights)
    return _build_output_layer(regression.coef_.T, regression.intercept_)


def fit_linear_svm(data: TrainingData, **options: Any) -> Scorer:
    """Fit a linear support vector machine."""
    support_rows, dual = _solve_svm_dual(data.gram, data, options)
    return Linear(data.x[support_rows].T @ dual.weights, dual.intercept)


def fit_kernel_svm(
    kernel_name: str,
    data: TrainingData,
    gamma: float | str = "scale",
    gamma_factor: float = 1,
    degree: int = 3,
    coef0: float = 0,
    **options: Any,
) -> Scorer:
    """Fit a support vector machine with an rbf, poly or sigmoid kernel. `gamma_factor` multiplies `gamma`."""
    effective_gamma = gamma_factor * (data.default_gamma if gamma == "scale" else float(gamma))
    if effective_gamma <= 0 or degree < 1:
        raise ValueError(f"expected positive values, got {gamma=}, {gamma_factor=} and {degree=}")

    def make_kernel(basis: np.ndarray) -> Kernel:
        return Kernel(basis, kernel_name, effective_gamma, int(degree), float(coef0))

    # BLAS computes the kernel matrix many times faster than libsvm does.
    support_rows, dual = _solve_svm_dual(make_kernel(data.x).convert_gram(data.gram), data, options)
    return Chain((make_kernel(data.x[support_rows]), dual))


def _solve_svm_dual(
    kernel_matrix: np.ndarray, data: TrainingData, options: dict[str, Any]
) -> tuple[np.ndarray, Linear]:
    """Return the row indices of the support vectors, and their dual coefficients."""
    defaults = {"max_iter": 200_000}
    kernel_matrix = kernel_matrix.astype(np.float64)
    signs = data.signs.reshape(len(data.y), -1)
    coefficients = np.zeros(signs.shape)
    intercepts = np.zeros(signs.shape[1])
    for index, class_signs in enumerate(signs.T):
        svm = SVC(kernel="precomputed", **defaults | options).fit(kernel_matrix, class_signs, data.weights)
        coefficients[svm.support_, index] = svm.dual_coef_[0]
        intercepts[index] = svm.intercept_[0]
    support_rows = np.flatnonzero(coefficients.any(axis=1))
    return support_rows, _build_output_layer(coefficients[support_rows], intercepts)


def _build_output_layer(weights: np.ndarray, intercepts: np.ndarray) -> Linear:
    """Return the map for `weights` of shape (input_count, score_count). A single score has no axis."""
    return (
        Linear(weights[:, 0], float(intercepts[0])) if len(intercepts) == 1 else Linear(weights, intercepts)
    )


def fit_knn(data: TrainingData, n_neighbors: int = 15) -> Scorer:
    """Fit a k-nearest-neighbors classifier whose votes are the sample weights."""
    if not isinstance(n_neighbors, int) or n_neighbors < 1:
        raise ValueError(f"expected a positive integer, got {n_neighbors=}")
    votes = (data.signs.T * data.weights).T
    # With every training row as a neighbor, all scores would be equal.
    return Neighbours(data.x, votes, min(n_neighbors, max(1, len(votes) // 2)))


def fit_rbf_network(
    data: TrainingData, units: int = 50, gamma_factor: float = 1, alpha: float = 1e-3
) -> Scorer:
    """Fit Gaussian units at k-means centers, and a ridge regression output layer."""
    kmeans = KMeans(min(units, len(data.y)), init="random", n_init=1, max_iter=10, random_state=data.seed)
    centers = kmeans.fit(data.x).cluster_centers_
    hidden_layer = Kernel(centers, "rbf", gamma_factor * data.default_gamma)
    output_layer = Ridge(alpha).fit(apply_in_chunks(hidden_layer, data.x), data.signs, data.weights)
    return Chain((hidden_layer, Linear(output_layer.coef_.T, output_layer.intercept_)))


def fit_mlp(
    data: TrainingData, layers: int = 1, width: int | str = 32, steps: int = 300, **options: Any
) -> Scorer:
    """Fit a ReLU multilayer perceptron for about `steps` minibatches. `width` may be "inputs"."""
    row_count, column_count = data.x.shape
    defaults = {
        "batch_size": min(_MLP_BATCH_SIZE, row_count),
        "max_iter": max(_MLP_MIN_EPOCHS, steps // math.ceil(row_count / _MLP_BATCH_SIZE)),
        "random_state": data.seed,
        # This is the default. As a Python float, it would promote each of Adam's updates to float64.
        "beta_2": np.float32(0.999),
    }
    layer_sizes = [column_count if width == "inputs" else width] * layers
    mlp = MLPClassifier(layer_sizes, "relu", **defaults | options)
    mlp.fit(data.x, data.y, data.weights.astype(np.float32))
    *hidden_parameters, (output_weights, output_intercept) = zip(mlp.coefs_, mlp.intercepts_, strict=True)
    hidden_layers = (Linear(weights, intercept, rectify=True) for weights, intercept in hidden_parameters)
    return Chain((*hidden_layers, _build_output_layer(output_weights, output_intercept)))


def fit_random_forest(data: TrainingData, bin_width: float = _TREE_BIN_WIDTH, **options: Any) -> Scorer:
    """Fit a random forest. Its score is a class's mean probability, minus 0.5.

    The training values are rounded to multiples of `bin_width`, unless it is 0.
    """
    if not 0 <= bin_width <= SCALED_VALUE_BOUND:
        raise ValueError(f"expected a value from 0 to {SCALED_VALUE_BOUND:g}, got {bin_width=}")
    defaults = {"random_state": data.seed, "max_samples": min(len(data.y), _MAX_ROWS_PER_TREE)}
    forest = RandomForestClassifier(**defaults | options)
    # A tree sorts one column at a time, which takes half as long with few distinct values.
    forest.fit(np.asfortranarray(_round_to_bins(data.x, bin_width)), data.y, data.weights)
    return convert_forest(forest)


def _round_to_bins(x: np.ndarray, bin_width: float) -> np.ndarray:
    return np.round(x / bin_width) * bin_width if bin_width else x


def convert_forest(forest: RandomForestClassifier | ExtraTreesClassifier) -> Trees:
    """Return the scorer of a fitted forest."""
    scored_classes = 1 if forest.n_classes_ == 2 else slice(None)
    trees = [estimator.tree_ for estimator in forest.estimators_]
    nodes = [
        _TreeNodes(
            tree.feature,
            tree.threshold,
            tree.children_left,
            tree.children_right,
            tree.value[:, 0, scored_classes] / len(trees),
        )
        for tree in trees
    ]
    return _concatenate_trees(nodes, max(tree.max_depth for tree in trees), intercept=-0.5)


def fit_boosting(data: TrainingData, **options: Any) -> Scorer:
    """Fit histogram-based gradient-boosted trees."""
    defaults = {"random_state": data.seed, "max_bins": 32}
    # The validation split for early stopping would ignore the groups.
    booster = HistGradientBoostingClassifier(early_stopping=False, **defaults | options)
    # With fewer distinct values than bins, it skips weighted quantiles that take 20 times as long as the fit.
    booster.fit(_round_to_bins(data.x, _TREE_BIN_WIDTH), data.y, data.weights)
    return convert_booster(booster)


def convert_booster(booster: HistGradientBoostingClassifier) -> Scorer:
    """Return the scorer of a fitted booster without categorical features."""
    members = tuple(_read_boosted_trees(booster, index) for index in range(booster.n_trees_per_iteration_))
    return members[0] if len(members) == 1 else SideBySide(members)


def _read_boosted_trees(booster: HistGradientBoostingClassifier, score_index: int) -> Trees:
    """Read the trees of one score, which scikit-learn exposes only through private attributes."""
    trees = [predictors[score_index].nodes for predictors in booster._predictors]
    nodes = [
        _TreeNodes(tree["feature_idx"], tree["num_threshold"], tree["left"], tree["right"], tree["value"])
        for tree in trees
    ]
    max_depth = max(tree["depth"].max() for tree in trees)
    return _concatenate_trees(nodes, max_depth, booster._baseline_prediction.item(score_index))


def _concatenate_trees(trees: Sequence[_TreeNodes], max_depth: int, intercept: float) -> Trees:
    node_counts = [len(tree.values) for tree in trees]
    roots = np.cumsum([0, *node_counts[:-1]])
    local_children = np.concatenate(
        [np.column_stack([tree.left_children, tree.right_children]) for tree in trees]
    )
    is_leaf = local_children[:, 0] <= 0
    children = local_children + np.repeat(roots, node_counts)[:, None]
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    columns = np.concatenate([tree.columns for tree in trees])
    return Trees(
        roots=roots,
        column=np.where(is_leaf, 0, columns).astype(np.int32),
        threshold=np.concatenate([tree.thresholds for tree in trees]),
        children=children.astype(np.int32),
        value=np.concatenate([tree.values for tree in trees]),
        depth=int(max_depth),
        intercept=intercept,
    )
