"""Reads the `--labels` tables, and decides which of the tables inside a source hold labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from jobs.archive import filenames
from jobs.archive.access.errors import SourceUnavailableError
from jobs.archive.access.fetch import apply_to_stream, fetch_bytes
from jobs.archive.access.listing import Directory, parse_file_size
from jobs.archive.access.read_log import ReadLog
from jobs.archive.catalog import FileRef
from jobs.archive.discovery.inventory import TableFile
from jobs.archive.discovery.matching import ImageIndex
from jobs.archive.labels.label_columns import find_diagnosis_columns
from jobs.archive.labels.merging import AnnotationMerger
from jobs.archive.labels.parsing import PREVIEW_BYTES, Sheet, TableFormatError, parse_preview, parse_sheets
from jobs.archive.labels.table_schema import Table, detect_table_schema
from jobs.errors import ConfigError, SourceError
from jobs.schema.cells import get_column_key, get_setting_keys
from jobs.settings.archive import ArchiveSettings, LabelSettings

_RESULT_TABLE_NAME = re.compile(
    r"predict|result|score|(?<![a-z])preds?(?![a-z])|submission|(?<![a-z])oof(?![a-z])", re.I
)
_RESULT_KEYS = ("probability", "prediction", "predicted", "pred")
_FEATURE_COLUMN = re.compile(r"[a-z_]+\.\w+")
_FRACTION = re.compile(r"0[.,]\d*[1-9]\d*|[1-9]([.,]\d+)?e-0*[1-9]\d*", re.I)
_SCORE_SAMPLE_SIZE = 200
_MAX_LISTED_COLUMNS = 30
_COLUMN_SETTINGS = ("id", "label", "patient", "lesion", "source")

_EMPTY_REASON = "table is empty"
_NO_ID_REASON = "table has no known column of image names; if it has one, use --set labels.id=NAME"
NO_LABEL_REASON = "table has no known label column; if it holds labels, use --set labels.label=NAME"
_NO_MATCH_REASON = "no row of this table matched an image"
_RESULTS_REASON = "table appears to hold predictions or an export; if it holds labels, give it with --labels"
_UNRECOGNIZED_REASON = "table has no known name or format; if it holds labels, give it with --labels"


@dataclass
class TableReport:
    """What became of each table."""

    given_urls: set[str] = field(default_factory=set)
    """The tables at the `--labels` locations."""
    used_urls: list[str] = field(default_factory=list)
    """The tables inside the sources that matched an image."""
    unused: dict[str, str] = field(default_factory=dict)
    """Why each table gave no labels, by URL."""
    unreachable: dict[str, str] = field(default_factory=dict)
    """Why each table could not be read, by URL."""


class _UnusedTableError(Exception):
    """A table inside a source is not a label table. The message is the reason."""


class LabelReader:
    """Reads the label tables of one scan into an `AnnotationMerger`."""

    def __init__(
        self,
        merger: AnnotationMerger,
        index: ImageIndex,
        read_log: ReadLog,
        label_settings: LabelSettings,
    ) -> None:
        self._merger = merger
        self._index = index
        self._read_log = read_log
        self._label_settings = label_settings
        self._report = TableReport()
        self._headers: dict[str, list[str]] = {}
        self._tables_without_labels: list[tuple[str, Table, list[str]]] = []

    def read_tables(
        self, given: Mapping[str, list[Directory]], discovered: Sequence[TableFile], *, is_complete: bool
    ) -> TableReport:
        """Read all tables. Later tables override the metadata of earlier ones, so the given ones are last.

        Parameters
        ----------
        given : mapping of str to list of Directory
            The listing of each `--labels` location, by URL.
        discovered : sequence of TableFile
            The tables inside the sources.
        is_complete : bool
            Whether every location could be listed. Otherwise a table may match only absent images.

        Raises
        ------
        SourceError
            If a given table is invalid or matches no image, or a recognized one has an invalid row.
        ConfigError
            If no table has a column that the settings name.
        """
        report = self._report
        given_files = {url: _select_table_files(url, directories) for url, directories in given.items()}
        for url, table_files in given_files.items():
            report.given_urls.update(table_file.file.url for table_file in table_files)
            if not table_files:
                report.unreachable[url] = "it holds no table; give a CSV, Excel or Parquet file"
        for table_file in discovered:
            if table_file.file.url not in report.given_urls:
                self._read_discovered_table(table_file)
        for url, table_files in given_files.items():
            has_matches = [self._read_given_table(table_file) for table_file in table_files]
            if is_complete and not report.unreachable and not any(has_matches):
                raise SourceError(
                    f"{url}: no row matches an image. Check that the table belongs to these images, "
                    "and name the column of file names with --set labels.id=NAME"
                )
        if is_complete and not report.unreachable:
            self._check_configured_columns()
        for url, table, image_ids in self._tables_without_labels:
            # A table of ages or lesion IDs needs no label column if its images are labelled otherwise.
            if not any(map(self._merger.has_label, image_ids)):
                report.unused[url] = _format_missing_label_reason(table)
        return report

    def _read_given_table(self, table_file: TableFile) -> bool:
        """Add a `--labels` table, and return whether any of its rows matched an image."""
        url = table_file.file.url
        sheets = self._fetch_sheets(table_file.file)
        if url in self._report.unreachable:
            return False
        tables = self._detect_tables(sheets)
        if not tables:
            raise SourceError(f"{url} {self._explain_missing_id_column(sheets)}")
        has_matches = [self._add_table(table, table_file, restrict_to_directory=False) for table in tables]
        if not any(has_matches):
            self._report.unused[url] = _NO_MATCH_REASON
        return any(has_matches)

    def _read_discovered_table(self, table_file: TableFile) -> None:
        file = table_file.file
        name = file.url.rpartition("/")[2]
        has_label_name = filenames.has_label_table_name(name)
        try:
            if _RESULT_TABLE_NAME.search(name):
                raise _UnusedTableError(_RESULTS_REASON)
            # An export or a table of pixel values may have gigabytes, and its first rows identify it.
            if parse_file_size(file.file_version) > PREVIEW_BYTES:
                self._select_label_tables(self._fetch_sheets(file, preview_only=True), has_label_name)
                # The whole content, which is read next, determines the preview.
                self._read_log.reads.pop()
            tables = self._select_label_tables(self._fetch_sheets(file), has_label_name)
        except _UnusedTableError as error:
            if file.url not in self._report.unreachable:
                self._report.unused[file.url] = str(error)
            return
        except TableFormatError as error:
            is_label_table = has_label_name and filenames.split_extension(name)[1] != "txt"
            reasons = self._report.unreachable if is_label_table else self._report.unused
            reasons[file.url] = error.reason
            return

        has_matches = False
        for table in tables:
            try:
                has_matches |= self._add_table(table, table_file, restrict_to_directory=True)
            except SourceError as error:
                if table.is_recognized and (has_label_name or self._label_settings.label):
                    raise
                self._report.unused[file.url] = str(error)
        if has_matches:
            self._report.used_urls.append(file.url)
        else:
            self._report.unused.setdefault(file.url, _NO_MATCH_REASON)

    def _select_label_tables(self, sheets: list[Sheet], has_label_name: bool) -> list[Table]:
        """Return the label tables among the sheets of a discovered file, or raise `_UnusedTableError`."""
        if not any(sheet.rows for sheet in sheets):
            raise _UnusedTableError(_EMPTY_REASON)
        tables = self._detect_tables(sheets)
        if not tables:
            raise _UnusedTableError(_NO_ID_REASON)
        tables = [table for table in tables if not _holds_results(table)]
        if not tables:
            raise _UnusedTableError(_RESULTS_REASON)
        tables = [table for table in tables if table.is_recognized or has_label_name]
        if not tables:
            raise _UnusedTableError(_UNRECOGNIZED_REASON)
        return tables

    def _add_table(self, table: Table, table_file: TableFile, *, restrict_to_directory: bool) -> bool:
        url = table_file.file.url
        self._headers.setdefault(url, []).extend(table.columns.header)
        image_ids = self._merger.add_table(
            table, url, table_file.directory, restrict_to_directory=restrict_to_directory
        )
        if image_ids and not table.label_parser.primary_indices:
            self._tables_without_labels.append((url, table, image_ids))
        return bool(image_ids)

    def _fetch_sheets(self, file: FileRef, *, preview_only: bool = False) -> list[Sheet]:
        """Return the sheets of a file. If it is unreachable, report that and return none."""
        try:
            if preview_only:
                return self._read_log.read_file(fetch_preview, file, is_volatile=True)
            return parse_sheets(self._read_log.read_file(fetch_bytes, file, is_volatile=True), file.url)
        except SourceUnavailableError as error:
            self._report.unreachable[file.url] = str(error)
            return []

    def _detect_tables(self, sheets: list[Sheet]) -> list[Table]:
        return [table for sheet in sheets if (table := detect_table_schema(sheet, self._label_settings))]

    def _explain_missing_id_column(self, sheets: list[Sheet]) -> str:
        first_row = next((sheet.rows[0] for sheet in sheets if sheet.rows), None)
        if first_row is None:
            return "is empty; save or download it again"
        names = (filenames.strip_extension(cell.replace("\\", "/").rpartition("/")[2]) for cell in first_row)
        if any(map(self._index.has_stem, names)):
            return "has no header row; add a first row that names the columns, such as image,label"
        id_names = self._label_settings.id
        missing = f"no column {id_names[0]!r}" if id_names else "no column of image names"
        return f"has {missing} with another column beside it; name that column with --set labels.id=NAME"

    def _check_configured_columns(self) -> None:
        """Reject a misspelt column name. For `labels.patient`, it would leak patients into the test set."""
        if not self._headers:
            return
        present_keys = {get_column_key(name) for header in self._headers.values() for name in header}
        for setting in _COLUMN_SETTINGS:
            names = getattr(self._label_settings, setting)
            missing_names = [name for name in names if get_column_key(name) not in present_keys]
            if missing_names and get_setting_keys(names)[0] not in present_keys:
                url, header = list(self._headers.items())[-1]
                available_names = ", ".join(filter(None, header[:_MAX_LISTED_COLUMNS]))
                raise ConfigError(
                    f"{url} has no column {missing_names[0]!r}; "
                    f"set labels.{setting} to one of: {available_names}"
                )


def fetch_preview(file: FileRef, archive_settings: ArchiveSettings) -> list[Sheet]:
    """Read enough of a table to identify its columns."""
    return apply_to_stream(file, lambda stream: parse_preview(stream, file.url), archive_settings)


def _select_table_files(url: str, directories: list[Directory]) -> list[TableFile]:
    """Return the tables at a `--labels` location. A file that is named directly may have any extension."""
    return [
        TableFile(file, directory)
        for directory in directories
        for name, file in directory.files
        if file.url == url or filenames.split_extension(name)[1] in filenames.TABLE_EXTENSIONS
    ]


def _format_missing_label_reason(table: Table) -> str:
    keys = find_diagnosis_columns(table.columns)
    if not keys:
        return NO_LABEL_REASON
    return f"{NO_LABEL_REASON} (column {table.columns.get_name(keys[0])!r} names diagnoses)"


def _holds_results(table: Table) -> bool:
    """Return whether a table is an export or a model's output, which must not become ground truth."""
    header = table.columns.header
    if table.columns.find_key(_RESULT_KEYS) or header[:3] == ["id", "label", "group"]:
        return True
    if sum(bool(_FEATURE_COLUMN.fullmatch(name)) for name in header) > len(header) / 2 > 0:
        return True
    rows = table.columns.rows[:_SCORE_SAMPLE_SIZE]
    return any(
        _FRACTION.fullmatch(row[index]) for row in rows for index in table.label_parser.primary_indices
    )
