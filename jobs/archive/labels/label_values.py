"""Interprets the values of one label column: yes/no codes, and the values that the settings list."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import partial

from jobs.archive.labels import diagnoses
from jobs.archive.labels.diagnoses import (
    BENIGN,
    CARCINOMA,
    MALIGNANT,
    MELANOMA,
    NOT_MELANOMA,
    UNKNOWN,
    Diagnosis,
    UnrecognizedLabelError,
)
from jobs.schema.cells import is_unknown_label, normalize_label, parse_code
from jobs.settings.archive import LabelSettings

CellParser = Callable[[str], Diagnosis]

_MISSING_VALUE_CODE = re.compile(r"9+|88+|77+|255")
_MIN_INVERTED_FRACTION = 0.9
_MIN_LABEL_SIMILARITY = 0.8


def is_binary_column(labels: set[str]) -> bool:
    """Return whether the distinct values of a column are yes/no values, with or without unknown labels."""
    # Without a 0, the code -1 may mean either "negative" or "unknown".
    has_zero = 0 in map(parse_code, labels)
    try:
        values = {
            diagnoses.parse_boolean(label) for label in labels if not (has_zero and _is_negative(label))
        }
    except UnrecognizedLabelError:
        return False
    return bool(values - {None})


def parse_binary(cell: str, *, if_true: Diagnosis, if_false: Diagnosis) -> Diagnosis:
    """Return the diagnosis that a yes/no cell stands for, or `UNKNOWN`."""
    value = diagnoses.parse_boolean(cell)
    if value is None:
        return UNKNOWN
    return if_true if value else if_false


def build_binary_parser(row_counts: Mapping[tuple[str, Diagnosis], int]) -> CellParser:
    """Infer what the values of a yes/no column mean from the diagnoses that other columns name.

    By default 1 is melanoma and 0 is benign. The column is read the other way around if it contradicts
    nearly all names, as the alphabetical class codes of `LabelEncoder` do. Carcinomas show whether it
    encodes melanoma or malignancy.

    Parameters
    ----------
    row_counts : mapping of (cell, Diagnosis) to int
        The number of rows with each cell of the column and each diagnosis from the other columns.
    """
    counts: Counter[tuple[bool | None, Diagnosis]] = Counter()
    for (cell, diagnosis), row_count in row_counts.items():
        counts[None if _is_negative(cell) else diagnoses.parse_boolean(cell), diagnosis] += row_count
    agreeing_count = counts[True, MELANOMA] + counts[True, MALIGNANT] + counts[False, BENIGN]
    inverted_positive_count = counts[False, MELANOMA] + counts[False, MALIGNANT] + counts[False, CARCINOMA]
    inverted_negative_count = counts[True, BENIGN] + counts[True, NOT_MELANOMA]
    inverted_count = inverted_positive_count + inverted_negative_count
    is_inverted = (
        inverted_positive_count > 0
        and inverted_negative_count > 0
        and inverted_count
        >= _MIN_INVERTED_FRACTION * (inverted_count + agreeing_count + counts[True, CARCINOMA])
    )

    positive_carcinoma_count = counts[not is_inverted, CARCINOMA]
    negative_carcinoma_count = counts[is_inverted, CARCINOMA]
    positive = MALIGNANT if positive_carcinoma_count > negative_carcinoma_count else MELANOMA
    negative = NOT_MELANOMA if negative_carcinoma_count > positive_carcinoma_count else BENIGN
    if is_inverted:
        parse = partial(parse_binary, if_true=negative, if_false=positive)
    else:
        parse = partial(parse_binary, if_true=positive, if_false=negative)
    return lambda cell: UNKNOWN if _is_negative(cell) else parse(cell)


def build_configured_parser(settings: LabelSettings, labels: Iterable[str]) -> CellParser:
    """Return a parser that applies `labels.positive` and `labels.negative`.

    Parameters
    ----------
    settings : LabelSettings
        The listed values.
    labels : iterable of str
        All values of the column. They show which unlisted numbers are class codes.
    """
    positive_labels = set(map(normalize_label, settings.positive))
    negative_labels = set(map(normalize_label, settings.negative))
    class_codes = _find_class_codes([*labels, *positive_labels])

    def parse_cell(cell: str) -> Diagnosis:
        label = normalize_label(cell)
        if label in positive_labels:
            return MELANOMA
        if label not in negative_labels:
            if _is_negative(cell) or is_unknown_label(cell):
                return UNKNOWN
            if not positive_labels:
                return diagnoses.parse_diagnosis(cell)
            code = parse_code(cell)
            is_unexpected_code = code is not None and code not in class_codes
            if is_unexpected_code and not negative_labels and _MISSING_VALUE_CODE.fullmatch(label):
                return UNKNOWN
            if negative_labels or is_unexpected_code or _may_be_positive(cell, positive_labels):
                raise UnrecognizedLabelError(cell)
        return Diagnosis(False, (diagnoses.match_diagnosis(cell) or BENIGN).malignant)

    return parse_cell


def _is_negative(cell: str) -> bool:
    return (parse_code(cell) or 0) < 0


def _find_class_codes(labels: Iterable[str]) -> range:
    """Return the consecutive codes from 0 or 1 upward. A gap of one absent class does not end them."""
    codes = set(map(parse_code, labels))
    last_code = 1
    while last_code + 1 in codes or last_code + 2 in codes:
        last_code += 1
    return range(last_code + 1)


def _may_be_positive(cell: str, positive_labels: set[str]) -> bool:
    """Return whether an unlisted value resembles a positive one too closely to be read as negative."""
    if diagnosis := diagnoses.match_diagnosis(cell):
        return diagnosis.melanoma is not False
    label = normalize_label(cell)
    if label in ("yes", "true", "positive") or "?" in label or "melanom" in label:
        return True
    if label == "1" and not any(map(str.isdigit, positive_labels)):
        return True
    similar_labels = get_close_matches(label, [*positive_labels, "melanoma"], cutoff=_MIN_LABEL_SIMILARITY)
    return bool(similar_labels) and not label.startswith("non")
