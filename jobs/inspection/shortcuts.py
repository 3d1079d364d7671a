"""How well each column alone predicts the label, on groups that it was not fitted on."""

import pandas as pd

from jobs.inspection.labeled_sample import LabeledRows
from jobs.learning.data.level_scores import score_levels
from jobs.learning.metrics import bootstrap_auc, compute_auc
from jobs.schema.results.audit import Shortcut
from jobs.settings.training import TrainSettings

MISSING_LEVEL = "(missing)"
_MAX_BIN_COUNT = 20
_MIN_LEVEL_SIZE = 10
_MIN_PARSED_FRACTION = 0.9
_MAX_RESAMPLE_COUNT = 200


def score_column(
    name: str, origin: str, values: pd.Series, labeled: LabeledRows, settings: TrainSettings
) -> Shortcut:
    """Predict the label from the class frequencies of each level of a column, out of fold.

    Parameters
    ----------
    name, origin : str
        Copied to the result.
    values : Series
        Text or numbers for all images. Numbers and ISO dates are binned. A missing value is a level too.
    labeled : LabeledRows
        The AUC is computed on its sample.
    settings : TrainSettings
        Supplies the seed and limits the number of bootstrap resamples.

    Returns
    -------
    Shortcut
        For the class that the column separates best from the others.
    """
    levels = convert_to_levels(values[labeled.index])
    y = labeled.y
    sample = labeled.sample
    class_count = len(labeled.class_names)
    scores = score_levels(pd.factorize(levels)[0], y, labeled.folds, class_count)[sample]
    label = 1
    if class_count > 2:
        label = max(range(class_count), key=lambda index: compute_auc(y[sample] == index, scores[:, index]))
    resample_count = min(settings.bootstraps, _MAX_RESAMPLE_COUNT)
    estimate = bootstrap_auc(
        y[sample] == label, scores[:, label], labeled.groups[sample], resample_count, settings.seed
    )

    by_level = pd.Series(y == label, levels.index).groupby(levels)
    sizes = by_level.size()
    fractions = by_level.mean()[sizes >= min(_MIN_LEVEL_SIZE, sizes.max())]
    return Shortcut(
        column=name,
        origin=origin,
        class_name=labeled.class_names[label],
        auc=estimate["auc"],
        auc_ci=estimate["auc_ci"],
        missing_fraction=float((levels == MISSING_LEVEL).mean()),
        highest_level=fractions.idxmax(),
        highest_fraction=float(fractions.max()),
        lowest_level=fractions.idxmin(),
        lowest_fraction=float(fractions.min()),
    )


def convert_to_levels(values: pd.Series) -> pd.Series:
    """Return the level of each value as text: a quantile bin for numbers and dates, or else the value."""
    is_present = values.notna() & (values != "")
    levels = values.astype(str).where(is_present, MISSING_LEVEL)
    present = values[is_present]
    bin_count = min(_MAX_BIN_COUNT, max(2, len(present) // _MIN_LEVEL_SIZE))
    if present.nunique() <= bin_count:
        return levels
    keys = pd.to_numeric(present, errors="coerce").dropna()
    if len(keys) < _MIN_PARSED_FRACTION * len(present):
        keys = pd.to_datetime(present, errors="coerce", format="ISO8601", utc=True).dropna()
    if len(keys) < _MIN_PARSED_FRACTION * len(present):
        return levels
    keys = keys.sort_values()
    bins = (keys.rank(method="min") - 1) * bin_count // len(keys)
    by_bin = levels[keys.index].groupby(bins)
    first = by_bin.transform("first")
    last = by_bin.transform("last")
    levels[keys.index] = first.where(first == last, first + " to " + last)
    return levels
