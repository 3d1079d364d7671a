"""Protection against formula injection, so that text in a CSV file stays text in a spreadsheet."""

import re

import pandas as pd

_FORMULA_PATTERN = re.compile(r"(?![+-]\d*\.?\d+(?:[eE][+-]?\d+)?\Z)(?:\s*[=+\-@]|[\t\r])")


def escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate. Signed numbers are unchanged."""
    return f"'{value}" if isinstance(value, str) and _FORMULA_PATTERN.match(value) else value


def escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `frame` with `escape_formula` applied to the column names and text cells."""
    escaped = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        escaped[name] = frame[name].map(escape_formula)
    return escaped.rename(columns=escape_formula)
