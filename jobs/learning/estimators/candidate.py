"""Fitting one candidate: scaling, feature selection, class balancing and the classifier."""

import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import ttest_ind_from_stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_sample_weight

from jobs.learning.estimators.classifiers import TrainingData
from jobs.learning.estimators.custom import fit_estimator
from jobs.learning.estimators.registry import MODEL_SPECS, ModelSpec
from jobs.learning.estimators.scaling import find_distinct_columns, fit_scaling
from jobs.learning.scorers import Chain, Columns, Linear, Scorer, SideBySide, apply_in_chunks
from jobs.learning.splits import RowLabels, Split, sample_groups
from jobs.schema.results.metrics import Hyperparameters

T_TEST_SIGNIFICANCE_LEVEL = 0.05
_ABSENT_CLASS_MARGIN = 3.0
"""How far below the mean score an absent class lies. An extreme value would distort the calibration."""
_MAX_SHARED_SELECTIONS = 2


class ConstantFeaturesError(ValueError):
    """No column varies over the training rows."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """One point of one model's grid, on one subset of the columns.

    Attributes
    ----------
    model_name : str
        Key of `MODEL_SPECS` or of `train.estimators`.
    parameters : dict
        `select`, `balance`, and the keywords of the model's fit function.
    subset_name : str
        Name of the column subset.
    columns : int ndarray
        Indices of the subset's columns in the feature matrix.
    column_families : int ndarray
        Family index of each of `columns`.
    seed : int
        Random seed.
    max_kernel_rows : int
        Maximum training row count of a subsampled model.
    stability_indices : int ndarray, optional
        Index of each of `columns` in the stability table.
    estimator : estimator, optional
        The user's own classifier, unfitted.
    """

    model_name: str
    parameters: Hyperparameters
    subset_name: str
    columns: np.ndarray = field(repr=False)
    column_families: np.ndarray = field(repr=False)
    seed: int = 0
    max_kernel_rows: int = 4000
    stability_indices: np.ndarray | None = field(default=None, repr=False)
    estimator: Any = None

    @property
    def spec(self) -> ModelSpec:
        if self.estimator is not None:
            return ModelSpec(self.model_name, partial(fit_estimator, self.estimator))
        return MODEL_SPECS[self.model_name]


@dataclass(frozen=True)
class ScaledRows:
    """The scaled training rows of one fold, with the selections from them that candidates can share."""

    x: np.ndarray
    factors: np.ndarray | None = None
    """The factor by which each column has been scaled."""
    selections: dict[Any, tuple[Columns, TrainingData]] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return self.x.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return ScaledRows, (self.x, self.factors)


def fit_candidate(candidate: Candidate, x: np.ndarray, labels: RowLabels, rows: np.ndarray) -> Scorer:
    """Fit every learned step of a candidate on the given rows only.

    Parameters
    ----------
    candidate : Candidate
        Model and hyperparameters.
    x : float32 ndarray of shape (row_count, column_count)
        Unscaled feature matrix, which may contain NaN.
    labels : RowLabels
        Labels of all rows.
    rows : int ndarray
        Indices of the training rows.

    Returns
    -------
    Scorer
        Maps unscaled rows to uncalibrated scores.

    Raises
    ------
    ValueError
        If a hyperparameter is invalid, or no column varies.
    """
    scaling = fit_scaling(x, rows)
    scaled = ScaledRows(apply_in_chunks(scaling, x, rows), scaling.factor)
    return Chain((scaling, fit_scaled_candidate(candidate, scaled, labels.take(rows))))


def score_split(candidate: Candidate, x: np.ndarray, labels: RowLabels, split: Split) -> np.ndarray:
    """Fit a candidate on the training rows of `split`, and return the scores of its test rows."""
    if len(candidate.columns) < x.shape[1]:
        # Scaling the unused columns would take longer than a small fit.
        x = x.take(candidate.columns, axis=1)
        candidate = replace(candidate, columns=np.arange(x.shape[1]))
    return score_rows(fit_candidate(candidate, x, labels, split.train_rows), x, split.test_rows)


def score_rows(scorer: Scorer, x: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Return the scores of `rows` (default: all). Raises `ValueError` unless all are finite."""
    scores = apply_in_chunks(scorer, x, rows)
    if not np.isfinite(scores).all():
        raise ValueError("the fitted model returned non-finite scores")
    return scores


def fit_scaled_candidate(candidate: Candidate, scaled: ScaledRows, labels: RowLabels) -> Scorer:
    """Select columns, balance the classes and fit the classifier, on all rows of a scaled matrix."""
    options = dict(candidate.parameters)
    select = options.pop("select", "all")
    balance = options.pop("balance", "weights")
    max_rows = min(
        len(scaled.x), candidate.max_kernel_rows if candidate.spec.is_subsampled else len(scaled.x)
    )

    key = (candidate.columns.tobytes(), repr(select), repr(balance), max_rows, candidate.seed)
    selection = scaled.selections.get(key) or _select_data(
        candidate, scaled, labels, select, balance, max_rows
    )
    if max_rows <= candidate.max_kernel_rows:
        scaled.selections[key] = selection
        for oldest_key in list(scaled.selections)[:-_MAX_SHARED_SELECTIONS]:
            scaled.selections.pop(oldest_key, None)
    column_selector, data = selection
    with warnings.catch_warnings():
        # Iteration limits are hyperparameters, which cross-validation evaluates like any other.
        warnings.simplefilter("ignore", ConvergenceWarning)
        scorer = candidate.spec.fit(data, **options)
    if data.class_count < labels.class_count:
        scorer = _add_absent_classes(scorer, np.unique(labels.y), labels.class_count)
    return Chain((column_selector, scorer))


def _select_data(
    candidate: Candidate,
    scaled: ScaledRows,
    labels: RowLabels,
    select: str | int,
    balance: str,
    max_rows: int,
) -> tuple[Columns, TrainingData]:
    classes, y = np.unique(labels.y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError("the training rows have only one class")
    distinct = find_distinct_columns(scaled.x, candidate.columns)
    if not len(distinct):
        raise ConstantFeaturesError("every column is constant or missing")
    selected = distinct[_select_features(scaled.x, candidate.columns[distinct], y, select)]
    column_selector = Columns(candidate.columns[selected])

    rows = sample_groups(y, np.arange(len(y)), max_rows, candidate.seed)
    rows = _balance_rows(rows, y, balance, candidate.seed)
    return column_selector, TrainingData(
        x=apply_in_chunks(column_selector, scaled.x, rows),
        y=y[rows],
        weights=compute_sample_weight("balanced" if balance == "weights" else None, y[rows]),
        groups=labels.groups[rows],
        column_families=candidate.column_families[selected],
        seed=candidate.seed,
        diagnoses=labels.take(rows).diagnoses,
        stability_indices=None
        if candidate.stability_indices is None
        else candidate.stability_indices[selected],
        scaling_factors=None if scaled.factors is None else scaled.factors[column_selector.chosen],
    )


def _add_absent_classes(scorer: Scorer, fitted_classes: np.ndarray, class_count: int) -> Scorer:
    """Extend the scores to all classes. A source that is left out can hold every image of a class."""
    weights = np.eye(class_count)[fitted_classes]
    is_absent = ~weights.any(axis=0)
    weights[:, is_absent] = 1 / len(fitted_classes)
    if len(fitted_classes) == 2:
        weights = (weights[1:] - weights[:1]) / 2
    return Chain((SideBySide((scorer,)), Linear(weights, -_ABSENT_CLASS_MARGIN * is_absent)))


def _select_features(scaled: np.ndarray, columns: np.ndarray, y: np.ndarray, select: str | int) -> np.ndarray:
    """Return indices into `columns`: all, those that pass Welch's t-test, or the `select` largest by |t|.

    With more than two classes, each is tested against the rest, with a Bonferroni correction.
    """
    if select == "all":
        return np.arange(len(columns))
    if select != "t_test" and (not isinstance(select, int) or select < 1):
        raise ValueError(f'expected "all", "t_test" or a positive column count, got {select=}')
    class_count = y.max() + 1
    indicators = (y == np.arange(class_count)[:, None]).astype(np.float32)
    sizes = indicators.sum(axis=1, keepdims=True)
    moments = np.stack([indicators @ scaled, indicators @ np.square(scaled)])[..., columns].astype(float)

    def summarize_rows(sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
        means = sums[0] / counts
        variances = np.maximum(sums[1] - counts * means**2, 0) / np.maximum(counts - 1, 1)
        return means, np.sqrt(variances) + 1e-6, np.maximum(counts, 2)

    t_statistics, p_values = ttest_ind_from_stats(
        *summarize_rows(moments, sizes),
        *summarize_rows(moments.sum(axis=1, keepdims=True) - moments, len(y) - sizes),
        equal_var=False,
    )
    if isinstance(select, int):
        return np.sort(np.argsort(-np.abs(t_statistics).max(axis=0), kind="stable")[:select])
    p_values = p_values.min(axis=0) * (class_count if class_count > 2 else 1)
    return np.flatnonzero(p_values <= max(T_TEST_SIGNIFICANCE_LEVEL, p_values.min()))


def _balance_rows(rows: np.ndarray, y: np.ndarray, balance: str, seed: int) -> np.ndarray:
    if balance in ("weights", "none"):
        return rows
    class_rows = sorted((rows[y[rows] == label] for label in np.unique(y[rows])), key=len)
    rng = np.random.default_rng(seed)
    if balance == "oversample":
        repeats = [rng.choice(smaller, len(class_rows[-1]) - len(smaller)) for smaller in class_rows[:-1]]
        return np.concatenate([rows, *repeats])
    if balance == "undersample":
        samples = [rng.choice(larger, len(class_rows[0]), replace=False) for larger in class_rows[1:]]
        return np.concatenate([class_rows[0], *samples])
    raise ValueError(f'expected "weights", "oversample", "undersample" or "none", got {balance=}')
