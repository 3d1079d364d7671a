"""Robust column scaling, and detection of constant and duplicate columns."""

import numpy as np
from numpy.typing import NDArray

from jobs.learning.scorers import Scaling

SCALED_VALUE_BOUND = 3.0
_MAX_SAMPLE_ROWS = 8192
_WINSORIZED_FRACTION = 0.05
_DUPLICATE_TOLERANCE = 1e-4
_PROJECTION_COUNT = 4


def fit_scaling(x: np.ndarray, rows: np.ndarray) -> Scaling:
    """Learn each column's median, and its winsorized root-mean-square deviation from that median.

    Parameters
    ----------
    x : float32 ndarray of shape (row_count, column_count)
        Feature matrix. NaN is ignored.
    rows : int ndarray
        Indices of the training rows.

    Returns
    -------
    Scaling
        Its factor is 0 for a constant or empty column.
    """
    # Sorting puts NaN last. np.nanquantile would loop over the columns in Python.
    sorted_columns = np.sort(np.ascontiguousarray(x[_subsample_rows(rows)].T), axis=1)
    value_counts = np.count_nonzero(~np.isnan(sorted_columns), axis=1)
    quantiles = np.array([_WINSORIZED_FRACTION, 0.5, 1 - _WINSORIZED_FRACTION])
    quantile_indices = (np.maximum(value_counts - 1, 0)[:, None] * quantiles).round().astype(int)
    lower, median, upper = np.nan_to_num(np.take_along_axis(sorted_columns, quantile_indices, axis=1)).T
    # Winsorizing would make a sparse column constant.
    is_sparse = lower == upper
    lower = np.where(is_sparse, -np.inf, lower)
    upper = np.where(is_sparse, np.inf, upper)
    np.clip(sorted_columns, lower[:, None], upper[:, None], out=sorted_columns)
    square_sums = np.empty(len(median))
    for column, (values, value_count) in enumerate(zip(sorted_columns, value_counts, strict=True)):
        offsets = np.subtract(values[:value_count], median[column], dtype=np.float64)
        square_sums[column] = offsets @ offsets
    deviation = np.sqrt(square_sums / np.maximum(value_counts, 1))
    # A column that varies only by rounding error is constant.
    is_variable = deviation > 1e-6 * np.abs(median) + 1e-30
    factor = np.divide(1, deviation, out=np.zeros_like(deviation), where=is_variable)
    return Scaling(median.astype(np.float32), factor.astype(np.float32), SCALED_VALUE_BOUND)


def find_distinct_columns(scaled: np.ndarray, columns: np.ndarray) -> NDArray[np.intp]:
    """Return indices into `columns` of those that are neither constant nor equal to an earlier one."""
    sample = scaled[_subsample_rows(np.arange(len(scaled)))]
    # Equal columns have equal random projections, so sorting by one projection makes them adjacent.
    directions = np.random.default_rng(0).standard_normal((_PROJECTION_COUNT, len(sample)), np.float32)
    projections = (directions @ sample)[:, columns] / np.sqrt(len(sample))
    order = np.argsort(projections[0], kind="stable")
    differences = np.abs(np.diff(projections[:, order], prepend=np.inf)).max(axis=0)
    run_starts = np.flatnonzero(differences > _DUPLICATE_TOLERANCE)
    first_occurrences = np.sort(np.minimum.reduceat(order, run_starts))
    return first_occurrences[projections[:, first_occurrences].any(axis=0)]


def _subsample_rows(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + len(rows) // _MAX_SAMPLE_ROWS]
