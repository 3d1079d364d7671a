"""The labeled images that the audit cross-validates on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jobs.learning.splits import assign_folds, sample_groups
from jobs.settings.training import TrainSettings

MIN_GROUPS_PER_CLASS = 10


class InsufficientDataError(Exception):
    """A section of the audit cannot be computed. The message is the reason that the report gives."""


@dataclass(frozen=True)
class LabeledRows:
    """Labeled rows of the classes that are large enough, in grouped folds.

    Attributes
    ----------
    index : Index
        Labels of these rows in the frame that they were selected from.
    y, groups, folds : int ndarray of shape (len(index),)
    class_names : list of str
        The name of each value of `y`.
    sample : int ndarray
        Positions of about `train.search_rows` rows at most, in whole groups.
    """

    index: pd.Index
    y: np.ndarray
    groups: np.ndarray
    folds: np.ndarray
    class_names: list[str]
    sample: np.ndarray


def select_labeled_rows(labels: pd.Series, groups: pd.Series, settings: TrainSettings) -> LabeledRows:
    """Drop unlabeled rows and rare classes, and assign folds.

    Parameters
    ----------
    labels : Series
        Class names, or missing values.
    groups : Series
        Group indices, with the same index.
    settings : TrainSettings
        Supplies the fold count, the seed and the sample size.

    Raises
    ------
    InsufficientDataError
        If fewer than two classes have `MIN_GROUPS_PER_CLASS` groups.
    """
    if labels.isna().all():
        raise InsufficientDataError("No image has a label. Add labels with the --labels option of ingest.")
    # Largest class first, so that class 1 of a binary task is the minority.
    group_counts = groups.groupby(labels).nunique().sort_values(ascending=False, kind="stable")
    class_names = group_counts.index[group_counts >= MIN_GROUPS_PER_CLASS]
    if len(class_names) < 2:
        counts = ", ".join(f"{count:,} {name}" for name, count in group_counts.head().items())
        raise InsufficientDataError(
            f"This needs two classes with {MIN_GROUPS_PER_CLASS} unrelated labeled images each, "
            f"but there are {counts}."
        )
    labels = labels[labels.isin(class_names)]
    y = class_names.get_indexer(labels)
    group_indices = groups[labels.index].to_numpy()
    return LabeledRows(
        index=labels.index,
        y=y,
        groups=group_indices,
        folds=assign_folds(y, group_indices, settings.folds, settings.seed),
        class_names=class_names.tolist(),
        sample=sample_groups(y, group_indices, settings.search_rows, settings.seed),
    )
