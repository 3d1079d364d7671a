"""The levels, such as age bands, by which the cohort is described and the scores are broken down."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from features.quality import QUALITY_FLAGS
from jobs.errors import UserError
from jobs.learning.covariates import Covariate, read_cells
from jobs.learning.data.split_plan import SplitPlan
from jobs.schema.cells import get_column_key, unify_spellings
from jobs.schema.diagnosis_classes import DIAGNOSIS_CLASSES

UNKNOWN_LEVEL = "unknown"
POOLED_LEVEL = "all others"
MAX_LEVEL_COUNT = 20

_AGE_KEYS = ("age", "ageapprox", "ageapproximate", "patientage", "ageyears")
_DEFAULT_KEYS = (
    ("sex", "gender", "patientsex"),
    _AGE_KEYS,
    (
        *("localization", "localisation", "anatomsitegeneral", "anatomsitegeneralchallenge", "anatomsite"),
        *("anatomsite1", "anatomicsite", "anatomicalsite", "bodysite", "site", "location", "region"),
    ),
    (
        *("fitzpatrickskintype", "fitzpatrick", "fitzpatrickscale", "fitspatrick", "fst", "phototype"),
        *("skintone", "skintoneclass", "skintype", "monkskintone"),
    ),
    ("dxtype", "diagnosisconfirmtype", "confirmation", "biopsed", "biopsied"),
)
"""Sex, age, site, skin tone and method of confirmation, each under its names in order of precedence."""
_DIAGNOSIS_KEYS = ("dx", "diagnosis", "diagnostic", "diagnosis3", "iddx3")
_ROW_COLUMNS = ("source", "centre", "mask_source", "area", "confidence", "width", "height", *QUALITY_FLAGS)
_AGE_BOUNDS = (40, 55, 70)
_MAX_DISCRETE_NUMBERS = 10
_MIN_NUMERIC_FRACTION = 0.8
_SEX_ABBREVIATIONS = {"f": "female", "m": "male"}


@dataclass(frozen=True)
class Characteristics:
    """Descriptions of the rows of a plan.

    Attributes
    ----------
    levels : dict of str to categorical Series
        The level of each row by column name. The categories are in display order.
    diagnoses : Series of str
        The diagnosis of each row, or an empty string.
    """

    levels: dict[str, pd.Series]
    diagnoses: pd.Series


def check_subgroup_columns(plan: SplitPlan, names: Sequence[str]) -> None:
    """Raise `UserError` unless each of `names` is a column of the plan's rows."""
    for name in names:
        _read_requested_column(plan, name)


def read_characteristics(plan: SplitPlan, requested_names: Sequence[str]) -> Characteristics:
    """Assign levels for the default columns that exist, and for `requested_names`."""
    diagnosis_name, diagnoses = _read_diagnoses(plan)
    columns = dict(filter(None, (_merge_columns(plan.metadata, keys) for keys in _DEFAULT_KEYS)))
    if plan.rows["source"].nunique() > 1:
        columns["source"] = plan.rows["source"]
    if diagnoses.ne("").any():
        columns[diagnosis_name] = diagnoses
    for name in requested_names:
        column_name, cells = _read_requested_column(plan, name)
        columns.setdefault(column_name, cells)
    levels = {}
    for name, cells in columns.items():
        levels[name] = _assign_levels(name, cells, may_be_numeric=name not in ("source", diagnosis_name))
    return Characteristics(levels, diagnoses)


def _merge_columns(metadata: pd.DataFrame, keys: Sequence[str]) -> tuple[str, pd.Series] | None:
    """Merge the columns with these keys, as pooled collections need, under the name of the main one."""
    cells = pd.Series("", metadata.index, dtype=object)
    filled_counts = {}
    for name in (name for key in keys for name in metadata if get_column_key(name) == key):
        values = read_cells(name, metadata[[name]])
        is_filled = (cells == "") & (values != "")
        filled_counts[name] = is_filled.sum()
        cells = cells.mask(is_filled, values)
    return (max(filled_counts, key=filled_counts.__getitem__), cells) if cells.ne("").any() else None


def _read_diagnoses(plan: SplitPlan) -> tuple[str, pd.Series]:
    """Return the tables' own diagnosis column or, if they cover more rows, the ISIC classes."""
    name, cells = _merge_columns(plan.metadata, _DIAGNOSIS_KEYS) or ("", pd.Series("", plan.rows.index))
    classes = plan.rows["diagnosis_index"].map(dict(enumerate(DIAGNOSIS_CLASSES)) | {-1: ""})
    if cells.ne("").sum() >= classes.ne("").sum():
        return name, cells
    return "diagnosis", classes.mask(classes == "", cells)


def _read_requested_column(plan: SplitPlan, name: str) -> tuple[str, pd.Series]:
    rows = plan.rows[list(_ROW_COLUMNS)].assign(flagged=plan.rows[list(QUALITY_FLAGS)].any(axis=1))
    key = get_column_key(name)
    default_keys = next((keys for keys in (*_DEFAULT_KEYS, _DIAGNOSIS_KEYS) if key in keys), ())
    for frame in (rows, plan.metadata):
        for column in frame:
            if get_column_key(column) == key:
                return column, read_cells(column, frame[[column]])
    if synonym := _merge_columns(plan.metadata, default_keys):
        return synonym
    if key == "diagnosis" and (diagnoses := _read_diagnoses(plan))[0]:
        return diagnoses
    raise UserError(
        f"train.subgroups names {name!r}, which is not a column of these images. Choose from: "
        f"{', '.join([*plan.metadata, *rows])}."
    )


def _assign_levels(name: str, cells: pd.Series, *, may_be_numeric: bool) -> pd.Series:
    numbers = Covariate(name, {}).parse_cells(cells)
    is_numeric = may_be_numeric and numbers.count() > _MIN_NUMERIC_FRACTION * cells.ne("").sum()
    if is_numeric and get_column_key(name) in _AGE_KEYS:
        # Some tables code a missing age as a negative number.
        levels = _assign_bands(numbers.where(numbers >= 0), _AGE_BOUNDS)
    elif is_numeric and numbers.nunique() > _MAX_DISCRETE_NUMBERS:
        quartiles = numbers.quantile([0.25, 0.5, 0.75], interpolation="higher")
        levels = _assign_bands(numbers, sorted({float(f"{quartile:.4g}") for quartile in quartiles}))
    else:
        if get_column_key(name) in _DEFAULT_KEYS[0]:
            cells = cells.str.lower().replace(_SEX_ABBREVIATIONS)
        levels = _assign_categories(cells)
    categories = dict.fromkeys([*levels.cat.categories, UNKNOWN_LEVEL])
    return levels.cat.set_categories(list(categories)).fillna(UNKNOWN_LEVEL).cat.remove_unused_categories()


def _assign_bands(numbers: pd.Series, bounds: Sequence[float]) -> pd.Series:
    inner_names = [f"{lower:g} to under {upper:g}" for lower, upper in pairwise(bounds)]
    names = [f"under {bounds[0]:g}", *inner_names, f"{bounds[-1]:g} and over"]
    return pd.cut(numbers, [-np.inf, *bounds, np.inf], right=False, labels=names)


def _assign_categories(cells: pd.Series) -> pd.Series:
    """Keep the most frequent values, in alphabetical order, and pool the others."""
    values = cells.map(unify_spellings(cells)).where(cells != "")
    frequent_values = values.value_counts().index.drop([UNKNOWN_LEVEL, POOLED_LEVEL], errors="ignore")
    if len(frequent_values) > MAX_LEVEL_COUNT:
        frequent_values = frequent_values[: MAX_LEVEL_COUNT - 1]
    values = values.where(
        values.isin(frequent_values) | values.isna() | values.eq(UNKNOWN_LEVEL), POOLED_LEVEL
    )
    return values.astype(pd.CategoricalDtype([*sorted(frequent_values), POOLED_LEVEL, UNKNOWN_LEVEL]))
