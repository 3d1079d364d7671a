"""Metadata columns as model inputs: their encoding, which a saved model repeats."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jobs.errors import UserError
from jobs.schema.cells import get_column_key, is_missing, normalize_label

COVARIATE_FAMILY = "covariates"
MAX_LEVEL_COUNT = 50

_MIN_NUMERIC_FRACTION = 0.8
_MAX_LISTED_VALUES = 5
_SYNONYMOUS_KEYS = (
    ("age", "ageapprox", "ageapproximate"),
    ("sex", "gender"),
    ("localization", "localisation", "anatomsitegeneral", "anatomsitegeneralchallenge", "anatomsite"),
)
_SEX_ABBREVIATIONS = {"f": "female", "woman": "female", "m": "male", "man": "male"}
# A bound such as `85+` or `>89` is how de-identified tables give a high age.
_NUMBER = re.compile(r"[<>≤≥]?=? ?([-+]?(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?)\+?", re.I)


@dataclass(frozen=True)
class Covariate:
    """The encoding of one metadata column.

    Attributes
    ----------
    name : str
        The column's name, as it was requested.
    level_frequencies : dict of str to float
        Fraction of each level among the training rows. It is empty for a numeric column.
    """

    name: str
    level_frequencies: dict[str, float]

    @property
    def columns(self) -> list[str]:
        """The names of the matrix columns: one for a number, or one indicator for each level."""
        prefix = f"{COVARIATE_FAMILY}.{self.name}"
        return [f"{prefix}={level}" for level in self.level_frequencies] or [prefix]

    def parse_cells(self, cells: pd.Series) -> pd.Series:
        """Convert cells to numbers or to level indices. A missing or unseen value becomes NaN."""
        if not self.level_frequencies:
            return _parse_numbers(cells)
        level_indices = {level: index for index, level in enumerate(self.level_frequencies)}
        return _normalize_levels(self.name, cells).map(level_indices).astype(float)

    def encode_cells(self, cells: pd.Series) -> np.ndarray:
        """Return an array of shape (len(cells), len(columns)). An unknown level gets the frequencies."""
        values = self.parse_cells(cells).to_numpy()[:, None]
        if not self.level_frequencies:
            return values
        frequencies = np.array(list(self.level_frequencies.values()))
        return np.where(np.isnan(values), frequencies, values == np.arange(len(frequencies)))


def fit_covariate(name: str, metadata: pd.DataFrame) -> Covariate:
    """Learn the encoding of column `name` from the training rows. Raises `UserError` if it is unusable."""
    cells = read_cells(name, metadata)
    cells = cells[cells != ""]
    levels = _normalize_levels(name, cells)
    frequencies = levels.value_counts(normalize=True).sort_index()
    if len(frequencies) < 2:
        raise UserError(f"The covariate {name!r} has fewer than two values among the training images.")
    if _parse_numbers(cells).notna().mean() >= _MIN_NUMERIC_FRACTION:
        return Covariate(name, {})
    if len(frequencies) > min(MAX_LEVEL_COUNT, len(cells) / 2):
        raise UserError(
            f"The covariate {name!r} has {len(frequencies)} different values in {len(cells)} training "
            f"images, such as {cells.iloc[0]!r}. A covariate must be numeric, or have at most "
            f"{MAX_LEVEL_COUNT} recurring values."
        )
    return Covariate(name, {str(level): float(fraction) for level, fraction in frequencies.items()})


def append_covariates(
    x: NDArray[np.float32], covariates: Sequence[Covariate], metadata: pd.DataFrame | None
) -> NDArray[np.float32]:
    """Return `x` with the encoded covariates of the same rows as further columns."""
    if not covariates:
        return x
    metadata = pd.DataFrame() if metadata is None else metadata
    encoded = [covariate.encode_cells(read_cells(covariate.name, metadata)) for covariate in covariates]
    return np.hstack([x, *encoded], dtype=np.float32)


def build_covariate_warnings(covariates: Sequence[Covariate], metadata: pd.DataFrame) -> list[str]:
    """Count the missing and the unseen values of each covariate."""
    warnings = []
    for covariate in covariates:
        cells = read_cells(covariate.name, metadata)
        unseen_cells = cells[(cells != "") & covariate.parse_cells(cells).isna()]
        replacement = "the training average" if covariate.level_frequencies else "the training median"
        if missing_count := (cells == "").sum():
            warnings.append(
                f"The covariate {covariate.name!r} is missing for {missing_count} of {len(cells)} images, "
                f"which get {replacement}."
            )
        if len(unseen_cells):
            problem = "was not seen in training" if covariate.level_frequencies else "is not a number"
            examples = ", ".join(map(repr, unseen_cells.value_counts().index[:_MAX_LISTED_VALUES]))
            warnings.append(
                f"The covariate {covariate.name!r} has a value that {problem} ({examples}) for "
                f"{len(unseen_cells)} of {len(cells)} images, which get {replacement}."
            )
    return warnings


def read_cells(name: str, metadata: pd.DataFrame) -> pd.Series:
    """Return column `name` as text, filled in from its synonyms. A missing value is an empty string."""
    key = get_column_key(name)
    synonyms = next((keys for keys in _SYNONYMOUS_KEYS if key in keys), ())
    columns = [
        column
        for requested_key in dict.fromkeys([key, *synonyms])
        for column in metadata
        if get_column_key(str(column)) == requested_key
    ]
    if not columns:
        available = ", ".join(map(str, metadata.columns)) or "none"
        raise UserError(
            f"The covariate {name!r} is not a metadata column of these images (columns: {available}). "
            "Give a table that has it with --labels."
        )
    cells = pd.Series("", metadata.index, dtype=object)
    for column in columns:
        text = metadata[column].astype(str).fillna("").str.strip()
        missing_markers = list(filter(is_missing, text.unique()))
        cells = cells.where((cells != "") | text.isin(missing_markers), text)
    return cells


def _parse_numbers(cells: pd.Series) -> pd.Series:
    matches = {cell: _NUMBER.fullmatch(cell.replace("\N{MINUS SIGN}", "-")) for cell in cells.unique()}
    numbers = {cell: float(match[1].replace(",", ".")) for cell, match in matches.items() if match}
    return cells.map(numbers).astype(float)


def _normalize_levels(name: str, cells: pd.Series) -> pd.Series:
    abbreviations = _SEX_ABBREVIATIONS if get_column_key(name) in ("sex", "gender") else {}
    levels = {cell: normalize_label(cell) for cell in cells.unique()}
    return cells.map({cell: abbreviations.get(level, level) for cell, level in levels.items()})
