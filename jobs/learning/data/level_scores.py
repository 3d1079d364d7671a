"""Out-of-fold prediction of the label from one categorical column."""

import numpy as np

from jobs.learning.splits import make_cv_splits

_PRIOR_WEIGHT = 5
"""Each level is smoothed with this many rows that have the overall class frequencies."""


def score_levels(codes: np.ndarray, y: np.ndarray, fold_indices: np.ndarray, class_count: int) -> np.ndarray:
    """Score each row by the class frequencies of its level in the other folds.

    Parameters
    ----------
    codes, y, fold_indices : int ndarray of shape (row_count,)
        Level index, class index and fold of each row.
    class_count : int

    Returns
    -------
    ndarray of shape (row_count, class_count)
        Frequencies relative to those of all levels, so a constant or unseen level scores 1 in every fold.
    """
    scores = np.ones((len(y), class_count))
    for split in make_cv_splits(fold_indices):
        counts = np.zeros((codes.max() + 1, class_count))
        np.add.at(counts, (codes[split.train_rows], y[split.train_rows]), 1)
        priors = counts.sum(axis=0) / max(counts.sum(), 1)
        frequencies = (counts + _PRIOR_WEIGHT * priors) / (counts.sum(axis=1, keepdims=True) + _PRIOR_WEIGHT)
        ratios = np.divide(frequencies, priors, out=np.ones_like(counts), where=priors > 0)
        scores[split.test_rows] = ratios[codes[split.test_rows]]
    # Without rounding, the folds' rounding errors would give a constant column an AUC other than 0.5.
    return scores.round(6)
