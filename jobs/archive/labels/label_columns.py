"""Selects the label columns of a table, and combines their cells into one diagnosis a row."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, partial

from jobs.archive.labels import diagnoses
from jobs.archive.labels.columns import Columns
from jobs.archive.labels.diagnoses import (
    BENIGN,
    MALIGNANT,
    MELANOMA,
    NOT_MELANOMA,
    UNKNOWN,
    Diagnosis,
    MergedDiagnosis,
    UnrecognizedLabelError,
)
from jobs.archive.labels.label_values import (
    build_binary_parser,
    build_configured_parser,
    is_binary_column,
    parse_binary,
)
from jobs.schema.cells import get_setting_keys, is_unknown_label, normalize_label, parse_code
from jobs.settings.archive import LabelSettings

LABEL_KEYS = ("diagnosis", "dx", "label", "class", "category")
"""The usual label columns, in order of precedence."""

_MALIGNANCY_KEY = "benignmalignant"
_CLASS_NAME_KEYS = ("classname", "labelname", "categoryname", "targetname", "diagnosisname", "dxname")
_COMPARED_KEYS = (*LABEL_KEYS, *_CLASS_NAME_KEYS, _MALIGNANCY_KEY, "target")
_HIERARCHY_KEYS = (("diagnosis1", "diagnosis2"), ("iddx1", "iddx2"))
_FLAG_PARSERS = {
    **dict.fromkeys(
        ["melanoma", "mel", "ismelanoma"], partial(parse_binary, if_true=MELANOMA, if_false=NOT_MELANOMA)
    ),
    **dict.fromkeys(["malignant", "ismalignant"], partial(parse_binary, if_true=MALIGNANT, if_false=BENIGN)),
}
_PH2_ID = re.compile(r"IMD\d+", re.I)
_PH2_CODES = {"0": BENIGN, "1": BENIGN, "2": MELANOMA}
_EXPORT_KEYS = {"id", "label", "group"}
_PREVIEW_ROW_COUNT = 50


class LabelFormat(StrEnum):
    """How the label columns were identified."""

    CONFIGURED = "configured"
    PUBLIC = "public"
    GENERIC = "generic"


@dataclass(frozen=True)
class _ColumnParser:
    keys: tuple[str, ...]
    """The columns that `parse` receives. The first names the origin in a conflict."""
    parse: Callable[..., Diagnosis]
    is_primary: bool = True
    """Whether an unrecognized value is an error. In other columns it is ignored."""
    is_check_only: bool = False
    """Whether the column can cause a conflict, but cannot supply a label."""

    def parse_cells(self, cells: Mapping[str, str]) -> Diagnosis:
        try:
            return self.parse(*(cells.get(key, "") for key in self.keys))
        except UnrecognizedLabelError:
            if self.is_primary:
                raise
            return UNKNOWN


@dataclass(frozen=True)
class LabelParser:
    """Parses the label cells of a table's rows."""

    label_format: LabelFormat
    indices: tuple[int, ...]
    """The columns whose cells `parse` receives."""
    primary_indices: tuple[int, ...]
    """The columns that hold the label, without those that are only compared with it."""
    parse: Callable[..., MergedDiagnosis]
    """Raises `UnrecognizedLabelError` for an invalid cell in a primary column."""


def build_label_parser(columns: Columns, settings: LabelSettings) -> LabelParser:
    """Select the label columns of a table.

    The settings take precedence over the formats of public data sets, and those over the usual column
    names. Unless `labels.label` names one column, all label columns of a row are compared.

    Returns
    -------
    LabelParser
        Its `primary_indices` are empty if the table has no label column.
    """
    if parsers := _select_configured_parsers(columns, settings):
        return _combine_parsers(LabelFormat.CONFIGURED, columns, parsers)
    if _is_export(columns):
        # In an export, the user may have corrected `label`, so it overrides the columns that it came from.
        parsers = [_ColumnParser(("label",), diagnoses.parse_diagnosis)]
        return _combine_parsers(LabelFormat.GENERIC, columns, parsers)
    public_parsers = _select_public_parsers(columns)
    parsers = public_parsers or _select_generic_parsers(columns)
    # A custom class need not be a known diagnosis, and its codes 0 and 1 do not mean benign and melanoma.
    class_keys = get_setting_keys(settings.classes)
    parsers = [
        _ColumnParser(parser.keys, _parse_name) if parser.keys[0] in class_keys else parser
        for parser in parsers
    ]
    if parsers:
        parsers = _infer_binary_columns(columns, parsers + _select_secondary_parsers(columns, parsers))
    return _combine_parsers(LabelFormat.PUBLIC if public_parsers else LabelFormat.GENERIC, columns, parsers)


def build_headerless_parser(index: int, *, has_isic_ids: bool) -> LabelParser:
    """Return the parser of a table without a header. In those of ISIC 2016, `malignant` means melanoma."""

    def parse_cell(cell: str) -> MergedDiagnosis:
        diagnosis = diagnoses.parse_diagnosis(cell)
        return MergedDiagnosis(MELANOMA if has_isic_ids and diagnosis == MALIGNANT else diagnosis)

    return LabelParser(LabelFormat.GENERIC, (index,), (index,), cache(parse_cell))


def find_diagnosis_columns(columns: Columns) -> list[str]:
    """Return the keys of the columns in which most labels name a diagnosis, whatever their names."""
    preview = columns.rows[:_PREVIEW_ROW_COUNT]
    return [
        key
        for key, index in columns.indices.items()
        if any(map(diagnoses.match_diagnosis, {row[index] for row in preview}))
        and _names_diagnoses(columns.get_labels(key))
    ]


def _combine_parsers(
    label_format: LabelFormat, columns: Columns, parsers: list[_ColumnParser]
) -> LabelParser:
    keys = _list_keys(columns, parsers)
    origins = [f"column {columns.get_name(columns.find_key(parser.keys) or keys[0])!r}" for parser in parsers]

    def parse_row(*cells: str) -> MergedDiagnosis:
        cells_by_key = dict(zip(keys, map(columns.clean_label, cells), strict=True))
        statements = [
            (origin, parser.parse_cells(cells_by_key))
            for origin, parser in zip(origins, parsers, strict=True)
        ]
        merged = diagnoses.merge_diagnoses(statements)
        if merged.conflict:
            return merged
        return diagnoses.merge_diagnoses(
            [
                statement
                for statement, parser in zip(statements, parsers, strict=True)
                if not parser.is_check_only
            ]
        )

    primary_keys = _list_keys(columns, [parser for parser in parsers if parser.is_primary])
    return LabelParser(
        label_format,
        indices=tuple(columns.indices[key] for key in keys),
        primary_indices=tuple(columns.indices[key] for key in primary_keys),
        parse=cache(parse_row),
    )


def _list_keys(columns: Columns, parsers: Sequence[_ColumnParser]) -> list[str]:
    return list(dict.fromkeys(key for parser in parsers for key in parser.keys if key in columns))


def _is_export(columns: Columns) -> bool:
    has_export_column = "masksource" in columns or any("." in name for name in columns.header)
    return columns.indices.keys() >= _EXPORT_KEYS and has_export_column


def _select_configured_parsers(columns: Columns, settings: LabelSettings) -> list[_ColumnParser]:
    has_values = bool(settings.positive or settings.negative)
    if settings.label:
        key = columns.find_key(get_setting_keys(settings.label))
    elif settings.positive and not columns.find_key(("isicid", "diagnosis1")):
        key = _find_column_with_values(columns, settings)
    else:
        key = None
    if key is None:
        return []
    if not has_values:
        return _infer_binary_columns(columns, [_ColumnParser((key,), diagnoses.parse_diagnosis)])
    parsers = [_ColumnParser((key,), build_configured_parser(settings, columns.get_labels(key)))]
    if settings.label:
        return parsers
    return parsers + [
        _ColumnParser((other_key,), _parse_name, is_primary=False, is_check_only=True)
        for other_key in _COMPARED_KEYS
        if other_key in columns and other_key != key
    ]


def _find_column_with_values(columns: Columns, settings: LabelSettings) -> str | None:
    """Return the usual label column that has a value of `labels.positive`, or else the first."""
    # A table with `target`, such as that of ISIC 2020, needs no settings unless they describe that column.
    has_target = "target" in columns
    positive_labels = set(map(normalize_label, settings.positive))
    for key in ["target"] if has_target else filter(columns.__contains__, LABEL_KEYS):
        if not positive_labels.isdisjoint(map(normalize_label, columns.get_labels(key))):
            return key
    return None if has_target else columns.find_key(LABEL_KEYS)


def _select_public_parsers(columns: Columns) -> list[_ColumnParser]:
    for level_keys in _HIERARCHY_KEYS:
        if columns.find_key(level_keys):
            return [
                _ColumnParser((*level_keys, "diagnosis"), _parse_archive_hierarchy),
                _ColumnParser(("diagnosis", *level_keys), _parse_archive_fallback),
                _ColumnParser((_MALIGNANCY_KEY, *level_keys), _parse_archive_fallback),
            ]
    if "melanoma" in columns and "seborrheickeratosis" in columns and "nevus" not in columns:
        return [_ColumnParser(("melanoma",), partial(parse_binary, if_true=MELANOMA, if_false=BENIGN))]
    classes = {
        key: diagnosis
        for key in columns.indices
        if (diagnosis := diagnoses.match_diagnosis(columns.get_name(key)))
    }
    if MELANOMA in classes.values() and BENIGN in classes.values() and "malignant" not in classes:
        return [
            _ColumnParser((key,), partial(parse_binary, if_true=diagnosis, if_false=UNKNOWN))
            for key, diagnosis in classes.items()
        ]
    if _is_ph2_text_table(columns):
        return [_ColumnParser(("clinicaldiagnosis",), _parse_ph2_code)]
    if "target" in columns and columns.find_key((_MALIGNANCY_KEY, "patientid")):
        return [_ColumnParser(("target",), diagnoses.parse_diagnosis)]
    return []


def _select_generic_parsers(columns: Columns) -> list[_ColumnParser]:
    key = columns.find_key(LABEL_KEYS) or (
        None if _MALIGNANCY_KEY in columns else columns.find_key(["target"])
    )
    if key is not None and (columns.get_labels(key) == {""} or _holds_class_codes(columns.get_labels(key))):
        # The column is empty, or has codes beyond 0 and 1, which have no fixed meaning.
        key = next((other for other in _COMPARED_KEYS if _holds_labels(columns, other)), key)
    keys = [label_key for label_key in (key, _MALIGNANCY_KEY) if label_key and label_key in columns]
    if keys:
        return [_ColumnParser((label_key,), diagnoses.parse_diagnosis) for label_key in keys]
    return [
        _ColumnParser((flag_key,), parse) for flag_key, parse in _FLAG_PARSERS.items() if flag_key in columns
    ]


def _select_secondary_parsers(columns: Columns, parsers: list[_ColumnParser]) -> list[_ColumnParser]:
    """Return parsers for the label columns that `parsers` do not read."""
    remaining_keys = columns.indices.keys() - set(_list_keys(columns, parsers))
    secondary_parsers = []
    for key in _COMPARED_KEYS:
        if key not in remaining_keys:
            continue
        # A binary `category` beside a diagnosis is rarely about the diagnosis.
        if key != "category" and is_binary_column(columns.get_labels(key)):
            parser = _ColumnParser((key,), diagnoses.parse_diagnosis, is_primary=False, is_check_only=True)
        else:
            parser = _ColumnParser((key,), _parse_name, is_primary=False)
        secondary_parsers.append(parser)
    for key, parse in _FLAG_PARSERS.items():
        if key in remaining_keys:
            secondary_parsers.append(_ColumnParser((key,), parse, is_primary=False, is_check_only=True))
    return secondary_parsers


def _infer_binary_columns(columns: Columns, parsers: list[_ColumnParser]) -> list[_ColumnParser]:
    """Replace the parser of each generic yes/no column by one that fits the other columns."""
    binary_parsers = [
        parser
        for parser in parsers
        if parser.parse is diagnoses.parse_diagnosis and is_binary_column(columns.get_labels(parser.keys[0]))
    ]
    if not binary_parsers:
        return parsers
    references = [replace(parser, is_primary=False) for parser in parsers if parser not in binary_parsers]
    if not references:
        references = [_ColumnParser((key,), _parse_name) for key in find_diagnosis_columns(columns)[:1]]
    return [
        replace(parser, parse=build_binary_parser(_count_diagnoses(columns, parser.keys[0], references)))
        if parser in binary_parsers
        else parser
        for parser in parsers
    ]


def _count_diagnoses(
    columns: Columns, key: str, references: list[_ColumnParser]
) -> Counter[tuple[str, Diagnosis]]:
    """Count the rows by their cell in column `key` and their diagnosis according to `references`."""
    row_counts: Counter[tuple[str, Diagnosis]] = Counter()
    if references:
        for cells, row_count in columns.count_combinations([key, *_list_keys(columns, references)]):
            statements = [(parser.keys[0], parser.parse_cells(cells)) for parser in references]
            row_counts[cells[key], diagnoses.merge_diagnoses(statements).diagnosis] += row_count
    return row_counts


def _holds_class_codes(labels: set[str]) -> bool:
    known_labels = [label for label in labels if not is_unknown_label(label)]
    codes = set(map(parse_code, known_labels))
    return bool(codes) and None not in codes and not is_binary_column(labels)


def _holds_labels(columns: Columns, key: str) -> bool:
    if key not in columns or key == _MALIGNANCY_KEY:
        return False
    labels = columns.get_labels(key)
    return _names_diagnoses(labels) or (key != "category" and is_binary_column(labels))


def _names_diagnoses(labels: set[str]) -> bool:
    known_labels = [label for label in labels if not is_unknown_label(label)]
    return 2 * sum(diagnoses.match_diagnosis(label) is not None for label in known_labels) > len(known_labels)


def _is_ph2_text_table(columns: Columns) -> bool:
    if not ("name" in columns and "clinicaldiagnosis" in columns and columns.rows):
        return False
    return bool(_PH2_ID.fullmatch(columns.rows[0][columns.indices["name"]]))


def _parse_name(cell: str) -> Diagnosis:
    return diagnoses.match_diagnosis(cell) or UNKNOWN


def _parse_ph2_code(cell: str) -> Diagnosis:
    return _PH2_CODES.get(normalize_label(cell)) or diagnoses.parse_diagnosis(cell)


def _parse_archive_hierarchy(first_level: str, second_level: str, legacy_diagnosis: str) -> Diagnosis:
    diagnosis = diagnoses.parse_hierarchy(first_level, second_level)
    is_unspecific = diagnosis == MALIGNANT and not second_level
    return (
        MELANOMA if is_unspecific and diagnoses.match_diagnosis(legacy_diagnosis) == MELANOMA else diagnosis
    )


def _parse_archive_fallback(cell: str, first_level: str, second_level: str) -> Diagnosis:
    """Parse a column that the archive's hierarchy superseded, in the rows that have no hierarchy."""
    if first_level or diagnoses.parse_hierarchy(first_level, second_level) != UNKNOWN:
        return UNKNOWN
    return diagnoses.parse_diagnosis(cell)
