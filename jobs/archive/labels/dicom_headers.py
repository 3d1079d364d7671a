"""The patient ID, age, sex and site in DICOM headers. No name and no date is kept."""

import re
import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

from jobs.archive import filenames
from jobs.archive.access.errors import SourceUnavailableError
from jobs.archive.access.fetch import apply_to_stream
from jobs.archive.access.read_log import ReadLog
from jobs.archive.catalog import FileRef, StoredMetadata
from jobs.archive.discovery.inventory import ImageFile
from jobs.archive.labels.merging import SourcedAnnotation
from jobs.archive.labels.row_annotations import build_aliases, get_table_scope
from jobs.schema.annotation import Annotation
from jobs.settings.archive import ArchiveSettings

_PATIENT_COLUMN = "dicom_patient_id"
_COLUMNS = (_PATIENT_COLUMN, "age", "sex", "anatom_site_general")
_TAGS = ["PatientID", "PatientAge", "PatientSex", "BodyPartExamined", "AnatomicRegionSequence"]
_TAGS += ["PatientBirthDate", "StudyDate"]
_SEXES = {"F": "female", "M": "male", "O": "other"}
_UNITS_PER_YEAR = {"Y": 1, "M": 12, "W": 52, "D": 365}
_ANONYMIZED_ID = re.compile(r"(anon(ym(i[sz]ed|ous))?|removed|de-?identified|no-?id)", re.I)
_READER_COUNT = 16


def read_dicom_annotations(
    images: Iterable[ImageFile],
    stored_metadata: Iterable[StoredMetadata],
    read_log: ReadLog,
) -> list[tuple[str, SourcedAnnotation]]:
    """Return the image ID and the annotation of each DICOM file among `images`.

    Parameters
    ----------
    images : iterable of ImageFile
    stored_metadata : iterable of StoredMetadata
        Consumed only if there is a DICOM file. The header of an unchanged file is not read again.
    read_log : ReadLog
    """
    dicom_images = [image for image in images if filenames.is_dicom(image.file.url)]
    if not dicom_images:
        return []

    stored_headers = {
        url: (file_version, {name: metadata[name] for name in _COLUMNS if name in metadata})
        for url, file_version, metadata in stored_metadata
        if filenames.is_dicom(url)
    }

    def get_cells(image: ImageFile) -> dict[str, str]:
        file_version, stored_cells = stored_headers.get(image.file.url, ("", {}))
        if _PATIENT_COLUMN not in stored_cells or file_version != image.file.file_version:
            # Ingestion reports a file that cannot be read.
            with suppress(SourceUnavailableError):
                return read_log.read_file(fetch_dicom_cells, image.file)
        return stored_cells

    # Equal IDs in all DICOM files and tables are one patient, as in tables that name no hospital.
    scope = get_table_scope("dicom")
    annotations = []
    with warnings.catch_warnings(), ThreadPoolExecutor(_READER_COUNT) as executor:
        warnings.simplefilter("ignore")  # Public files have invalid values in many tags.
        for image, cells in zip(dicom_images, executor.map(get_cells, dicom_images), strict=True):
            patient_id = cells.get(_PATIENT_COLUMN, "")
            patients = () if _ANONYMIZED_ID.fullmatch(patient_id) else build_aliases(patient_id, scope)
            annotations.append((image.id, (image.file.url, Annotation(patients=patients, metadata=cells))))
    return annotations


def fetch_dicom_cells(file: FileRef, archive_settings: ArchiveSettings) -> dict[str, str]:
    """Read the header of a DICOM file as metadata cells. Raises `SourceUnavailableError`."""
    return apply_to_stream(file, _read_cells, archive_settings)


def _read_cells(stream: IO[bytes]) -> dict[str, str]:
    import pydicom

    dataset = pydicom.dcmread(stream, stop_before_pixels=True, specific_tags=list[Any](_TAGS))

    def get_text(name: str, source: Any = dataset) -> str:
        # ISIC 2020 has quotation marks inside its values.
        return str(source.get(name) or "").strip(' "')

    regions = dataset.get("AnatomicRegionSequence") or [{}]
    cells = (
        get_text("PatientID"),
        _format_age(get_text("PatientAge"), get_text("PatientBirthDate"), get_text("StudyDate")),
        _SEXES.get(get_text("PatientSex").upper(), ""),
        (get_text("BodyPartExamined") or get_text("CodeMeaning", regions[0])).lower(),
    )
    return {name: cell for name, cell in zip(_COLUMNS, cells, strict=True) if cell}


def _format_age(age: str, birth_date: str, study_date: str) -> str:
    """Return the age in whole years from a value such as `045Y`, or else from two YYYYMMDD dates."""
    if match := re.fullmatch(r"(\d{1,3})([YMWD]?)", age):
        return str(int(match[1]) // _UNITS_PER_YEAR[match[2] or "Y"])
    if re.fullmatch(r"\d{8} \d{8}", f"{birth_date} {study_date}") and birth_date <= study_date:
        return str((int(study_date) - int(birth_date)) // 10_000)
    return ""
