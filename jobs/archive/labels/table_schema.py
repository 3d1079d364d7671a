"""Detects the header of a table, and its ID, label, patient, lesion and hospital columns."""

import re
from dataclasses import dataclass

from jobs.archive import filenames
from jobs.archive.labels import diagnoses
from jobs.archive.labels.columns import Columns, index_columns
from jobs.archive.labels.label_columns import (
    LABEL_KEYS,
    LabelFormat,
    LabelParser,
    build_headerless_parser,
    build_label_parser,
)
from jobs.archive.labels.parsing import Sheet, TextRows
from jobs.schema.cells import get_column_key, get_setting_keys
from jobs.settings.archive import LabelSettings

_PUBLIC_ID_KEYS = ("isicid", "imageid", "imagename", "image", "derm")
_FILE_NAME_KEYS = ("imagepath", "filepath", "path", "filename", "file", "imagefile")
_ID_KEYS = (*_PUBLIC_ID_KEYS, *_FILE_NAME_KEYS, "imgid", "img", "id", "name")
_PATIENT_KEYS = ("patientid", "patient")
_LESION_KEYS = ("lesionid", "casenum", "lesion")
_HOSPITAL_KEYS = ("attribution", "hospital", "centre", "center", "institution")
_COMMON_KEYS = frozenset(
    [*_ID_KEYS, *LABEL_KEYS, *_PATIENT_KEYS, *_LESION_KEYS, "diagnosis1", "melanoma", "mel", "target"]
)
_PUBLIC_DATA_KEYS = ("dx", "diagnosis", "benignmalignant", "lesionid")

_ID_WORD = r"(?:id|uid|uuid|no|nr|num|number|nummer|numero|code|key|identifier|hash|ref|pseudonym|mrn)"
_PERSON_WORD = r"(?:patient(?:en|s)?|pa[cz]iente|subject|subj|participant|proband|person|individual)"
_PATIENT_PATTERNS = (
    re.compile(rf"\w*{_PERSON_WORD}(?:study|anon|unique)?{_ID_WORD}+|{_ID_WORD}(?:de|del|du)?{_PERSON_WORD}"),
    re.compile(
        rf"(?:pat|pt){_ID_WORD}|{_PERSON_WORD}(?:name)?|pat|pid|mrn|medicalrecord{_ID_WORD}|nhs{_ID_WORD}"
    ),
)
_LESION_PATTERNS = (re.compile(rf"(?:lesion|mole|case){_ID_WORD}|{_ID_WORD}lesion|case"),)

_MAX_HEADER_ROW = 60


@dataclass
class Table:
    """A table with its columns identified. An index is None if the table has no such column."""

    columns: Columns
    """The header, which is empty if the table has none, and the rows that have an ID."""
    id_index: int
    label_parser: LabelParser
    patient_index: int | None = None
    lesion_index: int | None = None
    hospital_index: int | None = None
    is_recognized: bool = False
    """Whether it has the format of a public data set, or the columns that the settings name."""
    short_row_names: frozenset[str] = frozenset()
    """The ID cells of the rows that had fewer cells than the header."""
    unterminated_row: list[str] | None = None
    """The last row, if no line break follows it. It may be truncated."""


def detect_table_schema(sheet: Sheet, settings: LabelSettings) -> Table | None:
    """Identify the header and the columns of a sheet.

    Parameters
    ----------
    sheet : Sheet
        The rows, which may start with a title or have no header.
    settings : LabelSettings
        Column names that take precedence over the usual ones.

    Returns
    -------
    Table or None
        None if no column holds image IDs.
    """
    rows = sheet.rows
    configured_id_keys = get_setting_keys(settings.id)
    id_keys = (*configured_id_keys, *_ID_KEYS, *_find_keys_above_isic_ids(rows))
    header_index = _find_header(rows, id_keys, {*configured_id_keys, *get_setting_keys(settings.label)})
    if header_index is None:
        return _detect_headerless_table(sheet)

    header = _deduplicate_names(rows[header_index])
    data_rows = rows[header_index + 1 :]
    indices = index_columns(header)
    first_cells = dict(zip(map(get_column_key, header), data_rows[0], strict=False)) if data_rows else {}
    id_key = min(
        (key for key in id_keys if key in indices),
        key=lambda key: (key not in configured_id_keys, not _is_image_name(first_cells.get(key, ""))),
    )
    id_index = indices[id_key]
    columns = Columns(header, _pad_rows(data_rows, len(header), id_index), settings.unknown)
    label_parser = build_label_parser(columns, settings)
    is_public = id_key in _PUBLIC_ID_KEYS and (
        label_parser.label_format == LabelFormat.PUBLIC
        or columns.find_key(_PUBLIC_DATA_KEYS) is not None
        or (id_key == "isicid" and not label_parser.primary_indices)
    )
    is_configured = label_parser.label_format == LabelFormat.CONFIGURED or id_key in configured_id_keys
    return Table(
        columns,
        id_index,
        label_parser,
        patient_index=_find_column(columns, settings.patient, _PATIENT_KEYS, _PATIENT_PATTERNS),
        lesion_index=_find_column(columns, settings.lesion, _LESION_KEYS, _LESION_PATTERNS),
        hospital_index=_find_column(columns, settings.source, _HOSPITAL_KEYS),
        is_recognized=is_public or is_configured,
        short_row_names=_find_short_rows(data_rows, len(header), id_index),
        unterminated_row=_get_unterminated_row(sheet, columns.rows, id_index),
    )


def _find_header(rows: TextRows, id_keys: tuple[str, ...], configured_keys: set[str]) -> int | None:
    """Return the index of the row with an ID column and the most known column names, or None."""
    known_keys = _COMMON_KEYS | configured_keys
    known_counts = {}
    for index, row in enumerate(rows[:_MAX_HEADER_ROW]):
        keys = {get_column_key(cell) for cell in row if cell}
        if len(keys) > 1 and keys.intersection(id_keys):
            known_counts[index] = len(keys & known_keys)
    return max(known_counts, key=known_counts.__getitem__, default=None)


def _find_column(
    columns: Columns,
    configured_names: tuple[str, ...],
    usual_keys: tuple[str, ...],
    patterns: tuple[re.Pattern[str], ...] = (),
) -> int | None:
    matching_keys = [key for pattern in patterns for key in columns.indices if pattern.fullmatch(key)]
    key = columns.find_key((*get_setting_keys(configured_names), *usual_keys, *matching_keys))
    return None if key is None else columns.indices[key]


def _deduplicate_names(row: list[str]) -> list[str]:
    """Append the column number to each repeated name."""
    header = []
    seen_names = set()
    for number, name in enumerate(row, start=1):
        header.append(f"{name} ({number})" if name and name in seen_names else name)
        seen_names.add(name)
    return header


def _is_isic_name(cell: str) -> bool:
    return filenames.is_isic_id(filenames.get_match_key(filenames.strip_extension(cell)))


def _is_image_name(cell: str) -> bool:
    return cell != filenames.strip_extension(cell) or _is_isic_name(cell)


def _find_first_isic_id(rows: TextRows) -> tuple[int, int] | None:
    """Return the row index and the column index of the first ISIC ID, or None."""
    for row_index, row in enumerate(rows[:_MAX_HEADER_ROW]):
        for column_index, cell in enumerate(row):
            if _is_isic_name(cell):
                return row_index, column_index
    return None


def _find_keys_above_isic_ids(rows: TextRows) -> tuple[str, ...]:
    """Return the key of the header cell above the ISIC IDs, if there is one."""
    row_index, id_index = _find_first_isic_id(rows) or (0, 0)
    if row_index == 0:
        return ()
    previous_row = rows[row_index - 1]
    data_cells = {
        (index, cell.lower()) for row in rows[row_index:_MAX_HEADER_ROW] for index, cell in enumerate(row)
    }
    # A row whose cells recur below it is data.
    if any(cell and (index, cell.lower()) in data_cells for index, cell in enumerate(previous_row)):
        return ()
    return tuple(get_column_key(cell) for cell in previous_row[id_index : id_index + 1] if cell)


def _detect_headerless_table(sheet: Sheet) -> Table | None:
    """Detect an ID column and one label column without names, as in the tables of ISIC 2016."""
    first_isic_id = _find_first_isic_id(sheet.rows)
    start_index, id_index = first_isic_id or (0, 0)
    width = max(map(len, sheet.rows), default=0)
    rows = _pad_rows(sheet.rows[start_index:], width, id_index)
    values = [set(column) - {""} for column in zip(*rows, strict=True)]
    label_indices = [index for index, cells in enumerate(values) if cells and index != id_index]
    if len(label_indices) > 1 or first_isic_id is None:
        # Numbers could mean anything, so only the names of diagnoses identify the label column.
        label_indices = [
            index for index in label_indices if all(map(diagnoses.match_diagnosis, values[index]))
        ]
    if len(label_indices) != 1:
        return None
    return Table(
        Columns([], rows),
        id_index,
        build_headerless_parser(label_indices[0], has_isic_ids=first_isic_id is not None),
        short_row_names=_find_short_rows(sheet.rows[start_index:], width, id_index),
        unterminated_row=_get_unterminated_row(sheet, rows, id_index),
    )


def _pad_rows(rows: TextRows, width: int, id_index: int) -> TextRows:
    """Return the rows that have an ID, padded with empty cells to `width`."""
    padded_rows = (row if len(row) >= width else row + [""] * (width - len(row)) for row in rows)
    return [row for row in padded_rows if row[id_index]]


def _find_short_rows(rows: TextRows, width: int, id_index: int) -> frozenset[str]:
    return frozenset(row[id_index] for row in rows if id_index < len(row) < width)


def _get_unterminated_row(sheet: Sheet, rows: TextRows, id_index: int) -> list[str] | None:
    if sheet.is_terminated or not rows:
        return None
    return rows[-1] if sheet.rows[-1][id_index : id_index + 1] == [rows[-1][id_index]] else None
