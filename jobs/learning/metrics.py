"""Classification scores, with intervals and paired tests from a bootstrap over groups.

Scores are computed for many weightings of the rows at once, which is what makes the bootstrap fast.

The shape of the model's scores or probabilities selects the kind of result. Shape (row_count,) gives the
scores of label 1 against label 0. Shape (row_count, class_count) gives macro averages: each class that occurs
in `y` is scored against all others, and the classes count equally.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from jobs.schema.results.metrics import AucEstimate, PairedDifference, Scores

PARTIAL_AUC_SENSITIVITY = 0.8
"""The partial AUC is the area of the ROC curve above this sensitivity, as in the ISIC 2024 challenge."""
MIN_RESAMPLED_GROUPS = 5
"""Fewer groups than this say too little about their variance for a bootstrap."""
_WEIGHT_CHUNK_SIZE = 2_000_000
_INTERVAL_PERCENTILES = (2.5, 97.5)
_INTERVAL_TAIL_PROBABILITY = 0.025

WeightedScores = dict[str, NDArray[np.float64]]
"""Values of shape (weighting_count,), by score name."""
ScoreFunction = Callable[[np.ndarray], WeightedScores]
"""Maps sample weights of shape (weighting_count, row_count) to the scores under each weighting."""


def compute_ranking_scores(y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> WeightedScores:
    """Compute AUC, partial AUC and average precision under several weightings.

    Parameters
    ----------
    y : ndarray of shape (row_count,)
        Class indices.
    scores : ndarray of shape (row_count,) or (row_count, class_count)
        Higher values favor label 1, or the class of the column.
    weights : ndarray of shape (weighting_count, row_count)
        Sample weights.

    Returns
    -------
    dict of str to ndarray of shape (weighting_count,)
        A value is NaN where a class that it needs has no weight.
    """
    if scores.ndim == 2:
        return _average_classes(
            y, weights, lambda label: compute_ranking_scores(y == label, scores[:, label], weights)
        )
    is_positive = y.astype(bool)
    # The curves rise only at the scores of positive rows, so other thresholds add nothing.
    thresholds = np.unique(scores[is_positive])[::-1]
    higher_positives, true_positives, total_positives = _sum_above(scores, is_positive, weights, thresholds)
    higher_negatives, false_positives, total_negatives = _sum_above(scores, ~is_positive, weights, thresholds)
    tied_positives = true_positives - higher_positives
    tied_negatives = false_positives - higher_negatives
    lower_negatives = total_negatives[:, None] - false_positives
    pair_count = total_positives * total_negatives
    # Of each step of the ROC curve, the part that lies above the sensitivity bound.
    counted_positives = np.clip(
        true_positives - PARTIAL_AUC_SENSITIVITY * total_positives[:, None], 0, tied_positives
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        precision = np.where(tied_positives > 0, true_positives / (true_positives + false_positives), 0)
        counted_fraction = np.where(tied_positives > 0, counted_positives / tied_positives, 0)
        concordant_pairs = tied_positives * (lower_negatives + tied_negatives / 2)
        counted_pairs = counted_positives * (lower_negatives + tied_negatives * counted_fraction / 2)
        return {
            "auc": concordant_pairs.sum(axis=1) / pair_count,
            "partial_auc": counted_pairs.sum(axis=1) / pair_count,
            "average_precision": (tied_positives * precision).sum(axis=1) / total_positives,
        }


def _sum_above(
    scores: np.ndarray, is_included: np.ndarray, weights: np.ndarray, thresholds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sum the included rows' weights: above each threshold, at or above each threshold, and in total."""
    rows = np.flatnonzero(is_included)
    rows = rows[np.argsort(scores[rows])]
    sums = np.zeros((len(weights), len(rows) + 1))
    np.cumsum(weights[:, rows[::-1]], axis=1, out=sums[:, 1:])
    above_counts = len(rows) - np.searchsorted(scores[rows], thresholds, side="right")
    inclusive_counts = len(rows) - np.searchsorted(scores[rows], thresholds, side="left")
    return sums[:, above_counts], sums[:, inclusive_counts], sums[:, -1]


def compute_decision_scores(
    y: np.ndarray, y_pred: np.ndarray, weights: np.ndarray, *, is_macro: bool = False
) -> WeightedScores:
    """Compute the scores of the predicted labels `y_pred`. Shapes are as in `compute_ranking_scores`."""
    if is_macro:

        def score_class(label: int) -> WeightedScores:
            scores = compute_decision_scores(y == label, y_pred == label, weights)
            # As in scikit-learn, a class that is never predicted has a precision of 0.
            return scores | {"precision": np.nan_to_num(scores["precision"])}

        means = _average_classes(y, weights, score_class)
        with np.errstate(invalid="ignore"):
            accuracy = weights @ (y == y_pred).astype(float) / weights.sum(axis=1)
        return means | {"accuracy": accuracy, "balanced_accuracy": means["sensitivity"]}
    true_positives, false_negatives, false_positives, true_negatives = (
        weights @ is_in_cell.astype(float) for is_in_cell in _assign_confusion_cells(y, y_pred).values()
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        sensitivity = true_positives / (true_positives + false_negatives)
        specificity = true_negatives / (true_negatives + false_positives)
        return {
            "sensitivity": sensitivity,
            "specificity": specificity,
            "accuracy": (true_positives + true_negatives) / weights.sum(axis=1),
            "balanced_accuracy": (sensitivity + specificity) / 2,
            "precision": true_positives / (true_positives + false_positives),
            "npv": true_negatives / (true_negatives + false_negatives),
            "f1": 2 * true_positives / (2 * true_positives + false_negatives + false_positives),
        }


def _average_classes(
    y: np.ndarray, weights: np.ndarray, score_class: Callable[[int], WeightedScores]
) -> WeightedScores:
    """Average each score over the classes that have weight."""
    class_scores = []
    for label in np.unique(y).tolist():
        has_weight = weights @ (y == label).astype(float) > 0
        scores = score_class(label)
        class_scores.append({name: np.where(has_weight, values, np.nan) for name, values in scores.items()})
    return average_scores(class_scores)


def average_scores(parts: Sequence[WeightedScores]) -> WeightedScores:
    """Average each score over the parts in which it is defined."""
    means = {}
    for name in parts[0]:
        values = np.array([part[name] for part in parts])
        with np.errstate(invalid="ignore"):
            means[name] = np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)
    return means


def compute_weighted_scores(
    y: np.ndarray, scores: np.ndarray, y_pred: np.ndarray, weights: np.ndarray
) -> WeightedScores:
    """Compute the ranking scores and the decision scores."""
    decision_scores = compute_decision_scores(y, y_pred, weights, is_macro=scores.ndim == 2)
    return compute_ranking_scores(y, scores, weights) | decision_scores


def compute_point_scores(y: np.ndarray, scores: np.ndarray, y_pred: np.ndarray) -> dict[str, float]:
    """Compute the unweighted ranking and decision scores, without intervals."""
    results = compute_weighted_scores(y, scores, y_pred, np.ones((1, len(y))))
    return {name: float(values[0]) for name, values in results.items()}


def compute_auc(y: np.ndarray, scores: np.ndarray) -> float:
    """Compute the area under the ROC curve. It is NaN if `y` has only one class."""
    return float(compute_ranking_scores(y, scores, np.ones((1, len(y))))["auc"][0])


def _assign_confusion_cells(y: np.ndarray, y_pred: np.ndarray) -> dict[str, NDArray[np.bool_]]:
    is_positive = y.astype(bool)
    is_predicted_positive = y_pred.astype(bool)
    return {
        "true_positives": is_positive & is_predicted_positive,
        "false_negatives": is_positive & ~is_predicted_positive,
        "false_positives": ~is_positive & is_predicted_positive,
        "true_negatives": ~is_positive & ~is_predicted_positive,
    }


def bootstrap_auc(
    y: np.ndarray, scores: np.ndarray, groups: np.ndarray, resample_count: int, seed: int
) -> AucEstimate:
    """Compute the AUC of any score with its 95% interval. See `bootstrap_scores`."""
    return cast(AucEstimate, estimate_intervals(_make_auc_function(y, scores), groups, resample_count, seed))


def bootstrap_scores(
    y: np.ndarray,
    probabilities: np.ndarray,
    y_pred: np.ndarray,
    groups: np.ndarray,
    resample_count: int,
    seed: int,
) -> Scores:
    """Compute every test score with its 95% percentile interval from a cluster bootstrap.

    Parameters
    ----------
    y, y_pred : ndarray of shape (row_count,)
        True and predicted class indices.
    probabilities : ndarray of shape (row_count,) or (row_count, class_count)
        Predicted probability of label 1, or of each class.
    groups : ndarray of shape (row_count,)
        Group of each row. Whole groups are resampled with replacement.
    resample_count : int
        Number of bootstrap resamples.
    seed : int
        Seed of the resampling.

    Returns
    -------
    Scores
        Each score, its interval as `<score>_ci` and, for binary scores, `confusion`.
    """
    estimates = estimate_intervals(
        make_score_function(y, probabilities, y_pred), groups, resample_count, seed
    )
    denominators = {"accuracy": np.ones(len(y), bool)}
    if probabilities.ndim == 1:
        denominators |= {"sensitivity": y == 1, "specificity": y == 0}
        denominators |= {"precision": y_pred == 1, "npv": y_pred == 0}
        cells = _assign_confusion_cells(y, y_pred)
        estimates["confusion"] = {name: int(is_in_cell.sum()) for name, is_in_cell in cells.items()}
    for name, is_counted in denominators.items():
        group_count = len(np.unique(groups[is_counted]))
        # In these cases the bootstrap interval is far too narrow, or has no width.
        if estimates[name] in (0, 1) or 0 < group_count < MIN_RESAMPLED_GROUPS:
            estimates[f"{name}_ci"] = _compute_exact_interval(estimates[name], group_count)
    return cast(Scores, estimates)


def _compute_exact_interval(rate: float, trial_count: int) -> list[float]:
    """Return the Clopper-Pearson interval. The number of successes need not be an integer."""
    successes = rate * trial_count
    failures = trial_count - successes
    lower = betaincinv(successes, failures + 1, _INTERVAL_TAIL_PROBABILITY) if successes else 0
    upper = betaincinv(successes + 1, failures, 1 - _INTERVAL_TAIL_PROBABILITY) if failures else 1
    return [float(lower), float(upper)]


def make_score_function(y: np.ndarray, probabilities: np.ndarray, y_pred: np.ndarray) -> ScoreFunction:
    """Return the function that computes every score of `bootstrap_scores` from sample weights."""
    if probabilities.ndim == 1:
        squared_errors = (probabilities - y) ** 2
    else:
        squared_errors = ((probabilities - np.eye(probabilities.shape[1])[y]) ** 2).sum(axis=1)

    def compute_scores(weights: np.ndarray) -> WeightedScores:
        with np.errstate(invalid="ignore"):
            brier = weights @ squared_errors / weights.sum(axis=1)
            return compute_weighted_scores(y, probabilities, y_pred, weights) | {"brier": brier}

    return compute_scores


def _make_auc_function(y: np.ndarray, scores: np.ndarray) -> ScoreFunction:
    return lambda weights: {"auc": compute_ranking_scores(y, scores, weights)["auc"]}


def compare_aucs(
    y: np.ndarray, first: np.ndarray, second: np.ndarray, groups: np.ndarray, resample_count: int, seed: int
) -> PairedDifference:
    """Test the AUC of the scores `first` against that of `second`. See `bootstrap_differences`."""
    functions = (_make_auc_function(y, first), _make_auc_function(y, second))
    return bootstrap_differences(*functions, groups, resample_count, seed)["auc"]


def bootstrap_differences(
    first: ScoreFunction, second: ScoreFunction, groups: np.ndarray, resample_count: int, seed: int
) -> dict[str, PairedDifference]:
    """Compare two sets of predictions for the same rows by a paired cluster bootstrap.

    Parameters
    ----------
    first, second : callable
        As `make_score_function` returns them. Both are evaluated on the same resamples.
    groups, resample_count, seed
        As in `bootstrap_scores`.

    Returns
    -------
    dict of str to PairedDifference
        By score name: first minus second, its 95% percentile interval, and the two-sided p-value that
        inverts that interval. The smallest possible p-value is 2 / (resample_count + 1).
    """

    def compute_differences(weights: np.ndarray) -> WeightedScores:
        second_scores = second(weights)
        return {name: values - second_scores[name] for name, values in first(weights).items()}

    # Every resample of a single group is the sample itself, which says nothing about the variance.
    has_several_groups = len(np.unique(groups)) > 1
    differences = {}
    for name, (estimate, values) in _resample(compute_differences, groups, resample_count, seed).items():
        tail_count = min(np.count_nonzero(values <= 0), np.count_nonzero(values >= 0))
        is_defined = len(values) > 0 and has_several_groups
        differences[name] = PairedDifference(
            difference=estimate,
            difference_ci=_compute_interval(values) if is_defined else [np.nan] * 2,
            p_value=min(1.0, 2 * (int(tail_count) + 1) / (len(values) + 1)) if is_defined else np.nan,
        )
    return differences


def estimate_intervals(
    compute_scores: ScoreFunction, groups: np.ndarray, resample_count: int, seed: int
) -> dict[str, Any]:
    """Return each score of `compute_scores`, and its interval as `<score>_ci`. See `bootstrap_scores`."""
    estimates: dict[str, Any] = {}
    for name, (estimate, values) in _resample(compute_scores, groups, resample_count, seed).items():
        estimates[name] = estimate
        estimates[f"{name}_ci"] = _compute_interval(values)
    return estimates


def _resample(
    compute_scores: ScoreFunction, groups: np.ndarray, resample_count: int, seed: int
) -> dict[str, tuple[float, np.ndarray]]:
    """Return each score's value on the sample, and its defined values on the resamples."""
    chunks = [compute_scores(weights) for weights in _draw_bootstrap_weights(groups, resample_count, seed)]
    results = {}
    for name, estimate in compute_scores(np.ones((1, len(groups)))).items():
        values = np.concatenate([chunk[name] for chunk in chunks])
        results[name] = (float(estimate[0]), values[np.isfinite(values)])
    return results


def _compute_interval(values: np.ndarray) -> list[float]:
    return np.percentile(values, _INTERVAL_PERCENTILES).tolist() if len(values) else [np.nan] * 2


def _draw_bootstrap_weights(groups: np.ndarray, resample_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield arrays of shape (chunk_size, row_count): how often each resample draws each row's group."""
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    group_count = len(unique_groups)
    rng = np.random.default_rng(seed)
    chunk_size = max(1, _WEIGHT_CHUNK_SIZE // len(groups))
    for start in range(0, resample_count, chunk_size):
        resamples = rng.integers(group_count, size=(min(chunk_size, resample_count - start), group_count))
        resamples += group_count * np.arange(len(resamples))[:, None]
        draw_counts = np.bincount(resamples.ravel(), minlength=resamples.size).reshape(resamples.shape)
        yield draw_counts.astype(float)[:, group_indices]
