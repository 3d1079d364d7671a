"""Parses CSV, TSV, Excel and Parquet files into rows of text."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, time
from itertools import chain, islice
from typing import IO

from jobs.archive import filenames
from jobs.archive.access.encoding import decode_text
from jobs.archive.access.errors import SourceUnavailableError
from jobs.archive.access.filesystem import read_bytes
from jobs.errors import SourceError
from jobs.io.urls import make_absolute, sanitize_location
from jobs.settings.archive import ArchiveSettings

TextRows = list[list[str]]

PREVIEW_BYTES = 1 << 19
"""How much of a large text table is read to identify it."""

_BINARY_EXTENSIONS = filenames.WORKBOOK_EXTENSIONS | {"parquet"}
_DELIMITERS = "\t;|,"
"""The comma is last and loses ties, because it may be a decimal separator."""
_DELIMITER_SAMPLE_LENGTH = 1 << 16
_DELIMITER_SAMPLE_ROW_COUNT = 200
_MAX_SHARED_CELL_COUNT = 1 << 16
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_INVISIBLE_CHARACTERS = re.compile("[\ufeff\u200b\u2060\0]")
_SENTINEL_LINE = "\x03"
"""Appended to the text. It is the last row unless a quoted cell is left open."""


@dataclass(frozen=True)
class Sheet:
    rows: TextRows
    """The non-empty rows, with stripped cells."""
    is_terminated: bool = True
    """False if the text ends without a line break, as it does while the file is being copied."""


class _CellCache(dict[str, str]):
    """Strips cells. Most cells repeat, and get one shared string."""

    def __missing__(self, cell: str) -> str:
        if len(self) >= _MAX_SHARED_CELL_COUNT:
            self.clear()
        stripped = self[cell] = cell.strip()
        return stripped


class TableFormatError(SourceError):
    """A file cannot be parsed as a table."""

    def __init__(self, url: str, reason: str) -> None:
        super().__init__(f"{url}: {reason}")
        self.reason = reason


def read_rows(location: str | os.PathLike[str], archive_settings: ArchiveSettings | None = None) -> TextRows:
    """Read a CSV, TSV, Excel or Parquet file.

    Parameters
    ----------
    location : str or path-like
        A path or a URL. Of a workbook, the first non-empty sheet is read.
    archive_settings : ArchiveSettings, optional
        Settings for accessing a URL.

    Returns
    -------
    list of list of str
        The non-empty rows with stripped cells, including the header and any title above it.

    Raises
    ------
    SourceError
        If the file cannot be read or parsed.
    """
    url = sanitize_location(os.fspath(location))
    try:
        data = read_bytes(make_absolute(os.fspath(location)), archive_settings or ArchiveSettings())
    except SourceUnavailableError as error:
        raise SourceError(f"{url}: {error}") from None
    return next((sheet.rows for sheet in parse_sheets(data, url) if sheet.rows), [])


def parse_sheets(data: bytes, url: str) -> list[Sheet]:
    """Parse the content of `url`, or raise `TableFormatError`. Only workbooks have several sheets."""
    if filenames.split_extension(url)[1] in _BINARY_EXTENSIONS:
        return _parse_binary(io.BytesIO(data), url)
    text = decode_text(data) if data else ""
    is_terminated = text.endswith(("\n", "\r"))
    reader = _open_text(text)
    del data, text  # The reader has its own copy.
    rows = _read_text_rows(reader)
    if rows.pop() != [_SENTINEL_LINE]:
        raise TableFormatError(url, "it has an unclosed quotation mark, or is not text; save it as CSV")
    return [Sheet(rows, is_terminated)]


def parse_preview(stream: IO[bytes], url: str) -> list[Sheet]:
    """Parse enough of each sheet to identify its columns."""
    if filenames.split_extension(url)[1] in _BINARY_EXTENSIONS:
        return _parse_binary(stream, url, preview_only=True)
    # The last two rows are the sentinel and a partial row.
    return [Sheet(_read_text_rows(_open_text(decode_text(stream.read(PREVIEW_BYTES))))[:-2])]


def format_cell(value: object) -> str:
    """Format a typed cell as it would appear in a CSV file."""
    if isinstance(value, str):
        return value.strip()
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return str(value)


def _open_text(text: str) -> Iterator[list[str]]:
    """Return an iterator of the rows with stripped cells. It raises `csv.Error` for invalid text."""
    if not text.isascii() or "\0" in text:
        text = _INVISIBLE_CHARACTERS.sub("", text)
    sample = text[:_DELIMITER_SAMPLE_LENGTH]
    delimiter = max(_DELIMITERS, key=lambda candidate: _score_delimiter(sample, candidate))
    get_cell = _CellCache().__getitem__
    rows = (list(map(get_cell, row)) for row in _iter_rows(text, delimiter))
    if delimiter == ";":
        return ([_replace_decimal_comma(cell) if "," in cell else cell for cell in row] for row in rows)
    return rows


def _read_text_rows(reader: Iterator[list[str]]) -> TextRows:
    """Return the non-empty rows, followed by the sentinel row unless an open quotation has absorbed it."""
    try:
        return list(filter(any, reader))
    except csv.Error:
        return [[]]


def _iter_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    # StringIO would use four bytes per character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline="")
    return csv.reader(chain(lines, [_SENTINEL_LINE]), delimiter=delimiter, skipinitialspace=True)


def _score_delimiter(sample: str, delimiter: str) -> tuple[int, int]:
    """Return how many rows `delimiter` splits into the most common number of cells, and that number."""
    rows = islice(_iter_rows(sample, delimiter), _DELIMITER_SAMPLE_ROW_COUNT)
    try:
        row_counts = Counter(len(row) for row in rows if len(row) > 1)
    except csv.Error:
        return 0, 0
    return max(((row_count, width) for width, row_count in row_counts.items()), default=(0, 0))


def _replace_decimal_comma(cell: str) -> str:
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def _parse_binary(stream: IO[bytes], url: str, *, preview_only: bool = False) -> list[Sheet]:
    extension = filenames.split_extension(url)[1]
    try:
        if extension == "parquet":
            sheets = [_parse_parquet(stream, header_only=preview_only)]
        else:
            sheets = _parse_workbook(stream, supports_merged_cells=extension != "ods")
    except Exception as error:  # Both libraries raise many types for a file of another format.
        raise TableFormatError(
            url, f"it is not a readable .{extension} file ({error}); save it again"
        ) from None
    return [Sheet([row for row in rows if any(row)]) for rows in sheets]


def _parse_workbook(stream: IO[bytes], *, supports_merged_cells: bool) -> list[TextRows]:
    from python_calamine import CalamineWorkbook

    workbook = CalamineWorkbook.from_filelike(stream)
    sheets = []
    for name in workbook.sheet_names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=supports_merged_cells)
        rows = [list(map(format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
        merged_ranges = sheet.merged_cell_ranges if supports_merged_cells else []
        # A patient's ID or diagnosis is often merged vertically over all rows of the patient.
        for (top, left), (bottom, _) in merged_ranges:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        sheets.append(rows)
    return sheets


def _parse_parquet(stream: IO[bytes], *, header_only: bool) -> TextRows:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(stream)
    table = file.schema_arrow.empty_table() if header_only else file.read(use_threads=False)
    columns = [map(format_cell, column.to_pylist()) for column in table.columns]
    return [table.column_names, *map(list, zip(*columns, strict=True))]
