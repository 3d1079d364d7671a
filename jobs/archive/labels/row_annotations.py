"""Converts table rows to annotations."""

import zlib
from collections import Counter
from functools import lru_cache
from itertools import compress

from jobs.archive import filenames
from jobs.archive.labels import diagnoses
from jobs.archive.labels.diagnoses import MergedDiagnosis, UnrecognizedLabelError
from jobs.archive.labels.parsing import TextRows
from jobs.archive.labels.table_schema import Table
from jobs.errors import SourceError
from jobs.io.urls import API_PREFIX
from jobs.schema import aliases
from jobs.schema.annotation import Annotation
from jobs.schema.cells import is_missing, normalize_label

_ARCHIVE_KEYS = ("diagnosis1", "diagnosis2", "iddx1", "iddx2", "copyrightlicense")


class RowAnnotator:
    """Builds the annotations of the rows of one table. It does not keep the other rows in memory.

    Parameters
    ----------
    table : Table
    url : str
        The table's location. It scopes the patient IDs of rows without a hospital.
    """

    def __init__(self, table: Table, url: str) -> None:
        self.url = url
        header = table.columns.header
        self._is_metadata = [bool(name) and index != table.id_index for index, name in enumerate(header)]
        self._metadata_names = list(compress(header, self._is_metadata))
        self._table_scope = get_table_scope(url)
        self._hospital_index = table.hospital_index
        self._patient_index = table.patient_index
        self._lesion_index = table.lesion_index

    def build_annotation(self, row: list[str], label: MergedDiagnosis) -> Annotation:
        """Return the annotation of a row, given its result from `parse_labels`."""
        hospital = "" if self._hospital_index is None else row[self._hospital_index]
        hospital_scope = _get_hospital_scope(hospital)
        scope = self._table_scope if hospital_scope is None else hospital_scope
        patients = () if self._patient_index is None else build_aliases(row[self._patient_index], scope)
        # Lesions are often numbered from 1 within each patient.
        lesion_scope = patients[0] if patients else scope
        lesions = () if self._lesion_index is None else build_aliases(row[self._lesion_index], lesion_scope)
        cells = list(compress(row, self._is_metadata))
        (melanoma, malignant), conflict = label
        return Annotation(
            melanoma,
            malignant,
            f"{self.url}: {conflict}" if conflict else "",
            patients,
            lesions,
            "" if hospital_scope is None else hospital,
            dict(compress(zip(self._metadata_names, cells), cells)),  # noqa: B905  # `strict` doubles its cost.
        )


def parse_labels(
    table: Table, rows: TextRows, url: str, warnings: list[str]
) -> tuple[list[MergedDiagnosis], Counter[str]]:
    """Return the label of each of `rows`, and the row count of each unknown ISIC diagnosis.

    Parameters
    ----------
    table : Table
        The table that the rows belong to.
    rows : list of list of str
        The rows that matched an image.
    url : str
        The table's location.
    warnings : list of str
        A message is appended if the table ends inside a label.

    Raises
    ------
    SourceError
        If a row has more cells than the header, or an unrecognized label.
    """
    width = len(table.columns.header)
    labels = []
    unknown_terms: Counter[str] = Counter()
    for row in rows:
        if width and len(row) > width and any(row[width:]):
            raise SourceError(
                f"{url}: the row of {row[table.id_index]} has more cells than the header; "
                "put quotation marks around values that contain the delimiter"
            )
        try:
            labels.append(_parse_label(table, row, url, warnings))
        except UnrecognizedLabelError as error:
            unknown_terms[error.value] += 1
            labels.append(MergedDiagnosis(diagnoses.UNKNOWN))
    return labels, unknown_terms


def get_table_scope(url: str) -> str:
    """Return the scope of the patient IDs of a table that names no hospital."""
    return f"{get_table_title(url)}-{zlib.crc32(url.encode()):08x}"


def get_table_title(url: str) -> str:
    """Return the file name of a table without its extension."""
    return filenames.split_extension(url.rpartition("/")[2])[0]


@lru_cache(maxsize=1 << 12)
def _get_hospital_scope(hospital: str) -> str | None:
    return None if is_missing(hospital) else normalize_label(hospital).replace("/", aliases.ESCAPED_SLASH)


def _parse_label(table: Table, row: list[str], url: str, warnings: list[str]) -> MergedDiagnosis:
    parser = table.label_parser
    try:
        return parser.parse(*map(row.__getitem__, parser.indices))
    except UnrecognizedLabelError as error:
        image_name = row[table.id_index]
        if row is table.unterminated_row and _is_truncated_label(table, error.value):
            warnings.append(f"{url} ends inside the row of {image_name}, so that row's label is not used.")
            return MergedDiagnosis(diagnoses.UNKNOWN)
        # The archive adds terms at any time, and its users cannot correct its table.
        if url.startswith(API_PREFIX) or table.columns.find_key(_ARCHIVE_KEYS):
            raise
        remedy = (
            "name the column with --set labels.label=NAME" if table.columns.header else "add a header row"
        )
        raise SourceError(
            f"{url}: the label {error.value!r} of {image_name} is not recognized. Correct it, or {remedy} "
            "and list its values in labels.positive, labels.negative or labels.unknown. If the values are "
            "your own classes for task=diagnosis, name the column with --set labels.classes=NAME"
        ) from None


def _is_truncated_label(table: Table, value: str) -> bool:
    """Return whether `value` is a proper prefix of another row's label, or of a common label."""
    labels = {row[index] for row in table.columns.rows for index in table.label_parser.indices}
    labels |= {"melanoma", "malignant", "benign", "nevus"}
    return any(len(label) > len(value) and label.lower().startswith(value.lower()) for label in labels)


@lru_cache(maxsize=1 << 16)
def build_aliases(cell: str, scope: str) -> tuple[str, ...]:
    """Return the alias of a patient or lesion ID, or nothing if the ID is unknown."""
    if aliases.PUBLIC_ID.fullmatch(cell):
        return (cell.upper(),)
    local_id = normalize_label(cell)
    if is_missing(cell) or aliases.is_placeholder_id(local_id):
        return ()
    return (f"{scope}/{local_id.lstrip('0') if local_id.isdecimal() else local_id}",)
