"""Shapley values of groups of inputs, for one image and any classifier."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from jobs.learning.covariates import COVARIATE_FAMILY
from jobs.learning.model import Classifier, convert_to_logits

_PERMUTATION_PAIR_COUNT = 16
_MIN_GROUP_COLUMNS = 20
_NAME_PREFIX_PATTERN = re.compile(r"[^.]*\.[^\W\d_]*")


@dataclass(frozen=True)
class Attribution:
    """How one image's log-odds of one class arise.

    Attributes
    ----------
    baseline : float
        The log-odds of an image that has the training median of every input.
    contributions : Series of float
        Change of the log-odds by group name, largest magnitude first. With `baseline`, they sum to the
        image's log-odds.
    """

    baseline: float
    contributions: pd.Series


def attribute_score(
    classifier: Classifier, inputs: np.ndarray, input_columns: Sequence[str], label: int
) -> Attribution:
    """Estimate the Shapley values of the groups of `inputs`, one unscaled row, for the class `label`."""
    column_groups, group_names = pd.factorize(pd.Index(group_columns(input_columns)))
    group_count = len(group_names)
    rng = np.random.default_rng(0)
    ranks = np.array([rng.permutation(group_count) for _ in range(_PERMUTATION_PAIR_COUNT)])
    # A permutation and its reverse together are exact for interactions of two groups.
    ranks = np.concatenate([ranks, group_count - 1 - ranks])
    is_present = ranks[:, None, column_groups] < np.arange(group_count + 1)[:, None]
    # Every scorer replaces NaN with the training median.
    x = np.where(is_present, inputs, np.float32(np.nan)).reshape(-1, len(inputs))
    calibration = classifier.calibration
    logits = calibration.slope * convert_to_logits(classifier.compute_scores(x)) + calibration.intercepts
    log_odds = logits[:, label] - logsumexp(np.delete(logits, label, axis=1), axis=1)
    steps = np.diff(log_odds.reshape(len(ranks), -1), axis=1)
    contributions = pd.Series(np.take_along_axis(steps, ranks, axis=1).mean(axis=0), group_names)
    return Attribution(float(log_odds[0]), contributions.sort_values(key=abs, ascending=False, kind="stable"))


def group_columns(columns: Sequence[str]) -> list[str]:
    """Name each column's group: a covariate, a common prefix such as `color.skin*`, or `color (other)`.

    Single columns are too strongly correlated for their own contributions to mean anything.
    """
    prefixes = [match[0] if (match := _NAME_PREFIX_PATTERN.match(name)) else name for name in columns]
    prefix_counts = Counter(prefixes)
    divided_families = {
        prefix.partition(".")[0] for prefix, count in prefix_counts.items() if count >= _MIN_GROUP_COLUMNS
    }
    names = []
    for column, prefix in zip(columns, prefixes, strict=True):
        family = column.partition(".")[0]
        if family == COVARIATE_FAMILY:
            names.append(column.partition("=")[0])
        elif prefix_counts[prefix] >= _MIN_GROUP_COLUMNS:
            names.append(f"{prefix}*")
        else:
            names.append(f"{family} (other)" if family in divided_families else f"{family}.*")
    return names
