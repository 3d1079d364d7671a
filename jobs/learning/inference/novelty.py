"""Out-of-distribution detection for single images, by the distance to the nearest training images.

Distances are measured within each feature family, so that a small family is not hidden by a large one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jobs.learning.estimators.scaling import SCALED_VALUE_BOUND, fit_scaling
from jobs.learning.scorers import Scaling, apply_in_chunks, compute_squared_distances

FALSE_ALARM_RATE = 0.025
"""The fraction of images from the training distribution that the limits are set to flag."""
MAX_REFERENCE_ROWS = 1024
LEVELS_PER_UNIT = 127 / SCALED_VALUE_BOUND
"""Scaled values are stored as int8. Sums of integers also make a distance independent of its batch."""

_NEIGHBOR_COUNT = 5
_RANGE_MARGIN_LEVELS = round(LEVELS_PER_UNIT / 2)
_OUT_OF_RANGE_FRACTION = 0.01
_MIN_OUT_OF_RANGE_COLUMNS = 3
_KEY_PREFIX = "novelty."


@dataclass(frozen=True)
class NoveltyDetector:
    """A sample of training rows, and how far from them an ordinary image may be.

    Attributes
    ----------
    scaling : Scaling
        The training median and spread of each feature column.
    reference : int8 ndarray of shape (reference_count, column_count)
        Scaled training rows, in units of 1 / `LEVELS_PER_UNIT`.
    column_blocks : int ndarray of shape (column_count,)
        Index into `limits` of each column, or -1 for a column that is not checked.
    limits : ndarray of shape (block_count,)
        The largest ordinary distance within each block of columns.
    """

    scaling: Scaling
    reference: NDArray[np.int8]
    column_blocks: np.ndarray
    limits: np.ndarray

    def compute_novelty(self, x: np.ndarray) -> NDArray[np.float64]:
        """Return each unscaled row's largest ratio of a measure to its limit. Above 1 is flagged."""

        def compute_chunk(chunk: np.ndarray) -> np.ndarray:
            levels = quantize_scaled(self.scaling(chunk))
            distances = _compute_neighbor_distances(levels, self.reference, self.column_blocks)
            return np.c_[distances / self.limits, self._compute_range_ratios(levels)].max(axis=1)

        return apply_in_chunks(compute_chunk, x)

    def _compute_range_ratios(self, levels: np.ndarray) -> NDArray[np.float64]:
        """Count the columns far outside the training range, which scaling keeps from adding much distance."""
        is_checked = self.column_blocks >= 0
        lower = self.reference.min(axis=0).astype(int) - _RANGE_MARGIN_LEVELS
        upper = self.reference.max(axis=0).astype(int) + _RANGE_MARGIN_LEVELS
        counts = (((levels < lower) | (levels > upper)) & is_checked).sum(axis=1)
        # An ordinary value exceeds the range of n others with a probability of the order of 1 / n.
        max_count = (_OUT_OF_RANGE_FRACTION + 1 / len(self.reference)) * is_checked.sum()
        return counts / max(max_count, _MIN_OUT_OF_RANGE_COLUMNS)

    def export_arrays(self) -> dict[str, np.ndarray]:
        """Return the entries of `Model.extras`. Their keys are part of the saved format."""
        arrays = {
            "center": self.scaling.centre,
            "factor": self.scaling.factor,
            "reference": self.reference,
            "blocks": self.column_blocks,
            "limits": self.limits,
        }
        return {_KEY_PREFIX + name: array for name, array in arrays.items()}


def import_detector(extras: Mapping[str, np.ndarray]) -> NoveltyDetector | None:
    """Invert `NoveltyDetector.export_arrays`, or return None if `extras` holds no detector."""
    if f"{_KEY_PREFIX}limits" not in extras:
        return None
    center, factor, reference, blocks, limits = (
        extras[_KEY_PREFIX + name] for name in ("center", "factor", "reference", "blocks", "limits")
    )
    return NoveltyDetector(Scaling(center, factor, SCALED_VALUE_BOUND), reference, blocks, limits)


def fit_novelty(
    x: np.ndarray, train_rows: np.ndarray, columns: Sequence[str], groups: np.ndarray
) -> dict[str, np.ndarray]:
    """Fit a detector on a sample of the training rows.

    Parameters
    ----------
    x : float32 ndarray of shape (row_count, input_count)
        Unscaled inputs. Covariates follow the feature columns, and are ignored.
    train_rows : int ndarray
        Indices of the training rows.
    columns : sequence of str
        Feature names.
    groups : ndarray of shape (row_count,)
        Group of each row.

    Returns
    -------
    dict of str to ndarray
        Entries for `Model.extras`.
    """
    rows = sample_reference_rows(train_rows)
    features = x[rows, : len(columns)]
    scaling = fit_scaling(features, np.arange(len(rows)))
    return fit_detector(scaling, scaling(features), columns, groups[rows]).export_arrays()


def sample_reference_rows(rows: np.ndarray) -> np.ndarray:
    """Return a reproducible sample of at most `MAX_REFERENCE_ROWS` of `rows`."""
    return np.random.default_rng(0).permutation(rows)[:MAX_REFERENCE_ROWS]


def fit_detector(
    scaling: Scaling,
    scaled: np.ndarray,
    columns: Sequence[str],
    groups: np.ndarray,
    false_alarm_rate: float = FALSE_ALARM_RATE,
) -> NoveltyDetector:
    """Set the limits from the distance of each row of `scaled` to the rows of other groups."""
    reference = quantize_scaled(scaled)
    column_blocks = assign_family_blocks(columns, is_used=np.count_nonzero(reference, axis=0) > 0)
    distances = _compute_neighbor_distances(reference, reference, column_blocks, groups[:, None] == groups)
    # The families share the false alarms about equally once their log distances are standardized.
    log_distances = np.log(np.maximum(distances, 1 / LEVELS_PER_UNIT))
    median, upper_decile = np.quantile(log_distances, [0.5, 0.9], axis=0)
    spread = np.maximum(upper_decile - median, 1e-3)
    scores = ((log_distances - median) / spread).max(axis=1, initial=0)
    # The conformal quantile, which is higher than the empirical one on a small sample.
    level = min(1, (1 - false_alarm_rate) * (1 + 1 / len(scores)))
    limits = np.exp(median + spread * np.quantile(scores, level, method="higher"))
    return NoveltyDetector(scaling, reference, column_blocks, limits)


def assign_family_blocks(columns: Sequence[str], is_used: np.ndarray) -> NDArray[np.intp]:
    """Number the families of the used columns from 0, and give every other column -1."""
    families = np.array([name.partition(".")[0] for name in columns])
    column_blocks = np.full(len(columns), -1)
    column_blocks[is_used] = np.unique(families[is_used], return_inverse=True)[1]
    return column_blocks


def quantize_scaled(scaled: np.ndarray) -> NDArray[np.int8]:
    """Convert the output of a `Scaling` to levels."""
    return np.rint(scaled * LEVELS_PER_UNIT).astype(np.int8)


def _compute_neighbor_distances(
    levels: np.ndarray, reference: np.ndarray, column_blocks: np.ndarray, is_related: np.ndarray | None = None
) -> NDArray[np.float64]:
    """Return the RMS difference from the nearest reference rows, with shape (len(levels), block_count)."""
    neighbor_count = min(_NEIGHBOR_COUNT, len(reference))
    distances = np.empty((len(levels), column_blocks.max() + 1))
    for block in range(distances.shape[1]):
        is_in_block = column_blocks == block
        squares = compute_squared_distances(
            levels.compress(is_in_block, axis=1).astype(np.float32),
            reference.compress(is_in_block, axis=1).astype(np.float32),
        )
        if is_related is not None:
            squares[is_related] = squares.max()
        nearest = np.partition(squares, neighbor_count - 1, axis=1)[:, :neighbor_count]
        distances[:, block] = np.sqrt(nearest.mean(axis=1, dtype=float) / is_in_block.sum())
    return distances / LEVELS_PER_UNIT
