"""Refuses covariates that reveal the label, by their names and by their values."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jobs.errors import UserError
from jobs.learning.covariates import Covariate, fit_covariate, read_cells
from jobs.learning.data.level_scores import score_levels
from jobs.learning.metrics import compute_auc
from jobs.learning.splits import RowLabels, assign_folds
from jobs.schema.cells import get_column_key, get_setting_keys
from jobs.schema.diagnosis_classes import DIAGNOSIS_KEYS, match_class
from jobs.settings.archive import LabelSettings

MAX_COVARIATE_AUC = 0.97
"""A column that alone reaches this AUC for any class is taken for a copy of the label."""

_OUTCOME_KEY = re.compile(
    r"(meta)?(dx\w*|iddx\w*|\w*diagnos[ie]s\w*|label|target|unk|(is|benign)?(malignant|melanoma)|benign"
    r"|mel(class|type|thick|ulcer|mitotic)\w*|melanocytic|nevustype|breslow\w*|clark\w*|management"
    r"|\w*biops\w+|histo(patho\w*|log\w*)?|patholog\w*)"
)
_HISTORY_KEY = re.compile(r"ageat|hx|history|previous|prior|family")
_IDENTIFIER_KEY = re.compile(r"(meta)?(isic|image|lesion|patient|case)?(id|num)")
_MIN_CLASS_SIZE = 10
_MAX_CHANCE_PROBABILITY = 1e-6
_FOLD_COUNT = 5
_BIN_COUNT = 10


def fit_covariates(
    names: Sequence[str], metadata: pd.DataFrame, labels: RowLabels, settings: LabelSettings
) -> tuple[Covariate, ...]:
    """Learn the encoding of each requested column.

    Parameters
    ----------
    names : sequence of str
        The setting `train.covariates`.
    metadata : DataFrame
        Text cells of the training rows.
    labels : RowLabels
        Labels of the same rows.
    settings : LabelSettings
        Names the user's own label columns.

    Returns
    -------
    tuple of Covariate

    Raises
    ------
    UserError
        If a column is absent or unusable, or reveals the label.
    """
    covariates = []
    for key, name in {get_column_key(name): name for name in names}.items():
        if is_outcome_column(name, settings):
            raise _build_error(name, "it records the diagnosis, or a step that depends on the diagnosis")
        if _IDENTIFIER_KEY.fullmatch(key):
            raise _build_error(name, "it is an identifier, and identifiers are often assigned by class")
        covariate = fit_covariate(name, metadata)
        if reason := _find_leak(covariate, read_cells(name, metadata), labels):
            raise _build_error(name, reason)
        covariates.append(covariate)
    return tuple(covariates)


def is_outcome_column(name: str, settings: LabelSettings) -> bool:
    """Return whether a column's name shows that it records the diagnosis, or something that follows it."""
    key = get_column_key(name)
    label_keys = {*DIAGNOSIS_KEYS, *get_setting_keys(settings.label), *get_setting_keys(settings.classes)}
    if key in label_keys or name.lower().startswith("mel_"):
        return True
    return bool(match_class(name) or _OUTCOME_KEY.fullmatch(key)) and not _HISTORY_KEY.search(key)


def _build_error(name: str, reason: str) -> UserError:
    return UserError(f"The covariate {name!r} reveals the label: {reason}. Remove it from --covariates.")


def _find_leak(covariate: Covariate, cells: pd.Series, labels: RowLabels) -> str | None:
    values = covariate.parse_cells(cells)
    is_present = values.notna().to_numpy()
    present_classes = np.unique(labels.y[is_present])
    if len(present_classes) == 1:
        class_fraction = np.mean(labels.y == present_classes[0])
        if class_fraction ** len(np.unique(labels.groups[is_present])) < _MAX_CHANCE_PROBABILITY:
            return f"all {is_present.sum()} training images that have a value are of one class"

    if not covariate.level_frequencies and values.nunique() > _BIN_COUNT:
        bins = pd.qcut(values, _BIN_COUNT, labels=False, duplicates="drop")
    else:
        bins = values
    fold_indices = assign_folds(labels.y, labels.groups, _FOLD_COUNT, seed=0)
    codes = pd.factorize(bins, use_na_sentinel=False)[0]
    frequencies = score_levels(codes, labels.y, fold_indices, labels.class_count)
    for label in np.flatnonzero(np.bincount(labels.y) >= _MIN_CLASS_SIZE):
        is_in_class = (labels.y == label).astype(int)
        value_auc = compute_auc(is_in_class, values.fillna(values.median()).to_numpy())
        auc = max(compute_auc(is_in_class, frequencies[:, label]), value_auc, 1 - value_auc)
        if auc >= MAX_COVARIATE_AUC:
            return f"it alone predicts a class of the training images with AUC {auc:.2f}"
    return None
