"""Stratified splits and samples that never divide a group."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

MIN_SOURCE_SIZE = 20
MAX_SOURCE_SPLITS = 6
_MIN_TRAINING_CLASS_SIZE = 5
_UNASSIGNED, _TRAIN, _TEST = range(-1, 2)


@dataclass(frozen=True)
class Split:
    """Row indices to fit on, and row indices to score."""

    train_rows: NDArray[np.intp]
    test_rows: NDArray[np.intp]


@dataclass(frozen=True)
class RowLabels:
    """What is known about each row besides its features.

    Attributes
    ----------
    y, groups, sources : int ndarray of shape (row_count,)
        Label, group and source of each row.
    class_count : int
        Number of classes, of which some may have no row.
    diagnoses : int ndarray of shape (row_count,), optional
        Index into `DIAGNOSIS_CLASSES`, whatever the task is, or -1 if the diagnosis is unknown.
    """

    y: np.ndarray
    groups: np.ndarray
    sources: np.ndarray
    class_count: int
    diagnoses: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "RowLabels":
        """Return the labels of `rows`."""
        diagnoses = None if self.diagnoses is None else self.diagnoses[rows]
        return RowLabels(self.y[rows], self.groups[rows], self.sources[rows], self.class_count, diagnoses)


def count_classes_by_group(
    y: np.ndarray, groups: np.ndarray, min_class_count: int = 2
) -> tuple[NDArray[np.intp], np.ndarray]:
    """Return each row's group as a consecutive index, and counts of shape (group_count, class_count)."""
    group_indices = np.unique(groups, return_inverse=True)[1]
    class_count = max(min_class_count, int(y.max(initial=0)) + 1)
    class_counts = np.zeros((group_indices.max(initial=-1) + 1, class_count), int)
    np.add.at(class_counts, (group_indices, y.astype(int)), 1)
    return group_indices, class_counts


def assign_folds(y: np.ndarray, groups: np.ndarray, fold_count: int, seed: int | Sequence[int]) -> np.ndarray:
    """Assign groups to stratified folds: largest first, each to the fold with the fewest rows of its class.

    scikit-learn's StratifiedGroupKFold takes half a minute for 100,000 groups, and can leave a fold
    without positives.

    Parameters
    ----------
    y : ndarray of shape (row_count,)
        Integer labels.
    groups : ndarray of shape (row_count,)
        Group of each row.
    fold_count : int
        Number of folds.
    seed : int or sequence of int
        Orders groups that have equal class counts.

    Returns
    -------
    int ndarray of shape (row_count,)
        Test fold of each row.
    """
    group_indices, class_counts = count_classes_by_group(y, groups)
    tie_breakers = np.random.default_rng(seed).random(len(class_counts))
    fold_totals = [[0] * class_counts.shape[1] for _ in range(fold_count)]
    group_folds = np.empty(len(class_counts), int)
    for group in np.lexsort((tie_breakers, *-class_counts.T)):
        counts = class_counts[group].tolist()
        label = max(label for label, count in enumerate(counts) if count)
        fold_loads = [(totals[label], sum(totals)) for totals in fold_totals]
        fold = fold_loads.index(min(fold_loads))
        group_folds[group] = fold
        fold_totals[fold] = [total + count for total, count in zip(fold_totals[fold], counts, strict=True)]
    return group_folds[group_indices]


def make_cv_splits(fold_indices: np.ndarray) -> list[Split]:
    """Convert per-row fold indices to one split per fold, in ascending fold order."""
    splits = []
    # np.unique skips empty folds, which occur when there are fewer groups than folds.
    for fold_index in np.unique(fold_indices):
        is_test = fold_indices == fold_index
        splits.append(Split(np.flatnonzero(~is_test), np.flatnonzero(is_test)))
    return splits


def make_source_splits(labels: RowLabels, rows: np.ndarray) -> dict[int, Split]:
    """Leave out each of the largest sources among `rows` in turn, with the groups that it touches.

    A source is skipped if it is small, or if the other rows do not have two classes to train on.

    Returns
    -------
    dict of int to Split
        By source, largest first. It is empty unless two sources have `MIN_SOURCE_SIZE` rows.
    """
    selected = labels.take(rows)
    source_sizes = np.bincount(selected.sources)
    largest_sources = np.argsort(-source_sizes, kind="stable")[:MAX_SOURCE_SPLITS]
    sources = largest_sources[source_sizes[largest_sources] >= MIN_SOURCE_SIZE]
    splits = {}
    for source in sources.tolist() if len(sources) > 1 else []:
        is_test = selected.sources == source
        is_train = ~np.isin(selected.groups, selected.groups[is_test])
        if np.count_nonzero(np.bincount(selected.y[is_train]) >= _MIN_TRAINING_CLASS_SIZE) > 1:
            splits[source] = Split(rows[is_train], rows[is_test])
    return splits


def sample_groups(y: np.ndarray, groups: np.ndarray, max_rows: int, seed: int) -> NDArray[np.intp]:
    """Sample about `max_rows` row indices in whole groups, with classes as equal in size as possible."""
    if len(y) <= max_rows:
        return np.arange(len(y))
    group_indices, class_counts = count_classes_by_group(y, groups)
    order = np.random.default_rng(seed).permutation(len(class_counts))
    group_sizes = class_counts[order].sum(axis=1)
    is_available = np.ones(len(order), bool)
    is_sampled = np.zeros(len(order), bool)
    for position, label in enumerate(np.argsort(class_counts.sum(axis=0), kind="stable")):
        is_eligible = is_available & (class_counts[order, label] > 0)
        is_available &= ~is_eligible
        remaining_rows = max_rows - group_sizes[is_sampled].sum()
        equal_budget = remaining_rows / (class_counts.shape[1] - position)
        row_budget = max(equal_budget, remaining_rows - group_sizes[is_available].sum(), 1)
        is_sampled |= is_eligible & (np.cumsum(group_sizes * is_eligible) - group_sizes < row_budget)
    return np.flatnonzero(np.isin(group_indices, order[is_sampled]))


def select_holdout_rows(
    image_ids: Sequence[str],
    y: np.ndarray,
    groups: np.ndarray,
    first_run_numbers: np.ndarray,
    *,
    test_fraction: float,
    seed: int,
    previous_is_test: Mapping[str, bool],
) -> NDArray[np.bool_]:
    """Select a stratified test set of whole groups that is stable as the store grows.

    New groups are assigned in ingest order, using only the rows of the run that first brought them, so
    later runs change no assignment.

    Parameters
    ----------
    image_ids : sequence of str
        ID of each row.
    y, groups, first_run_numbers : ndarray of shape (row_count,)
        Label, group, and number of the run that first ingested each row.
    test_fraction : float
        Fraction of each class to hold out.
    seed : int
        Orders the groups of one run that have equal sizes.
    previous_is_test : mapping of str to bool
        Earlier assignments by image ID. A group with any earlier test image is a test group.

    Returns
    -------
    bool ndarray of shape (row_count,)
        Whether each row is in the test set.
    """
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_count = group_indices.max(initial=-1) + 1
    assignments = np.full(group_count, _UNASSIGNED)
    previous_assignments = [int(previous_is_test.get(image_id, _UNASSIGNED)) for image_id in image_ids]
    np.maximum.at(assignments, group_indices, previous_assignments)

    group_first_runs = np.full(group_count, np.iinfo(np.int64).max)
    np.minimum.at(group_first_runs, group_indices, first_run_numbers)
    first_run_rows = np.flatnonzero(first_run_numbers == group_first_runs[group_indices])
    class_counts = count_classes_by_group(y[first_run_rows], group_indices[first_run_rows])[1]
    id_hashes = _hash_ids((image_ids[row] for row in first_run_rows.tolist()), seed)
    group_hashes = np.full(group_count, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(group_hashes, group_indices[first_run_rows], id_hashes)

    total_counts = np.zeros(class_counts.shape[1])
    test_counts = np.zeros(class_counts.shape[1])
    order = np.lexsort(
        (group_hashes, -class_counts.sum(axis=1), group_first_runs, assignments == _UNASSIGNED)
    )
    for group in order:
        group_counts = class_counts[group]
        total_counts += group_counts
        if assignments[group] == _UNASSIGNED:
            label = group_counts.nonzero()[0][-1]
            is_needed = test_counts[label] + group_counts[label] / 2 <= test_fraction * total_counts[label]
            assignments[group] = _TEST if is_needed else _TRAIN
        if assignments[group] == _TEST:
            test_counts += group_counts
    return assignments[group_indices] == _TEST


def _hash_ids(image_ids: Iterable[str], seed: int) -> NDArray[np.uint64]:
    # A read-only store cannot record its test set, so changing this hash would change that set.
    digests = (blake2b(f"{seed} {image_id}".encode(), digest_size=8).digest() for image_id in image_ids)
    return np.frombuffer(b"".join(digests), "<u8")
