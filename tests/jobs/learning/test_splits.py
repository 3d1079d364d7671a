import numpy as np
import pytest

from jobs.learning.splits import RowLabels, assign_folds, make_source_splits, sample_groups


@pytest.mark.parametrize("seed", range(5))
def test_assign_folds_balances_classes_and_sizes(seed):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(500) < 50).astype(int)
    groups = rng.integers(250, size=500)
    fold_indices = assign_folds(y, groups, 5, seed)
    assert np.abs(np.bincount(fold_indices, y) - 10).max() <= 1
    assert np.abs(np.bincount(fold_indices) - 100).max() <= 2
    assert len(set(zip(groups, fold_indices, strict=True))) == len(set(groups))


def test_sample_groups_keeps_whole_groups_and_minority_class():
    groups = np.arange(3000) // 3
    y = (groups % 50 == 0).astype(int)
    rows = sample_groups(y, groups, 600, seed=0)
    assert (len(rows), y[rows].sum()) == (600, y.sum())
    assert set(np.unique(groups[rows], return_counts=True)[1]) == {3}


def test_folds_and_samples_are_stratified_for_many_classes():
    y = np.random.default_rng(0).permutation(np.repeat(np.arange(4), [900, 10, 300, 40]))
    rows = np.arange(len(y))
    fold_indices = assign_folds(y, rows, 5, seed=0)
    assert [np.bincount(y[fold_indices == fold]).tolist() for fold in range(5)] == [[180, 2, 60, 8]] * 5
    assert np.bincount(y[sample_groups(y, rows, 250, seed=0)]).tolist() == [100, 10, 100, 40]


def test_source_splits_exclude_shared_groups_and_skip_small_sources():
    sources = np.repeat([0, 1, 2], [40, 30, 5])
    groups = np.arange(75)
    groups[40] = 0
    labels = RowLabels(np.arange(75) % 2, groups, sources, 2)
    splits = make_source_splits(labels, np.arange(75))
    assert list(splits) == [0, 1]
    assert splits[0].train_rows.tolist() == list(range(41, 75))
    assert make_source_splits(labels, np.arange(45)) == {}
