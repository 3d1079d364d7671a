"""Merges the annotations that tables, the API and class directories give for each image."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from jobs.archive import filenames
from jobs.archive.access.listing import Directory
from jobs.archive.discovery.matching import ImageIndex, ImageReference, select_ambiguous_ids
from jobs.archive.labels import diagnoses
from jobs.archive.labels.diagnoses import Diagnosis, MergedDiagnosis
from jobs.archive.labels.exclusions import Exclusions
from jobs.archive.labels.label_columns import LabelFormat
from jobs.archive.labels.row_annotations import RowAnnotator, get_table_title, parse_labels
from jobs.archive.labels.table_schema import Table
from jobs.schema.annotation import Annotation
from jobs.settings.archive import ArchiveSettings

SourcedAnnotation = tuple[str, Annotation]
"""An annotation, preceded by the location of its table or directory."""


class _TableRow(Struct, gc=False):
    annotator: RowAnnotator
    cells: list[str]
    label: MergedDiagnosis


_Statements = tuple[_TableRow | SourcedAnnotation, ...]
"""What the tables and files say about one image, in increasing precedence."""


class _LazyAnnotations(Mapping[str, Annotation]):
    """Builds an annotation on each access. Its table row takes half of the memory."""

    def __init__(self, statements_by_id: dict[str, _Statements]) -> None:
        self._statements_by_id = statements_by_id

    def __getitem__(self, image_id: str) -> Annotation:
        statements = self._statements_by_id[image_id]
        if len(statements) == 1:
            return _resolve_statement(statements[0])[1]
        return _merge_image_annotations(list(map(_resolve_statement, statements)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._statements_by_id)

    def __len__(self) -> int:
        return len(self._statements_by_id)


class AnnotationMerger:
    """Collects annotations by image ID.

    Attributes
    ----------
    exclusions : Exclusions
        The images that the added tables exclude.
    unmatched_row_count : int
        Rows that matched no image, in tables of which another row did.
    blank_label_ids, unterminated_row_ids : set of str
        See `Catalog`.
    warnings : list of str
        See `Catalog`.
    unused : dict of str to str
        The diagnosis terms of the ISIC Archive that are not known, each after its table, with its row count.
    has_configured_table : bool
        Whether the `labels.*` settings described the label column of an added table.
    """

    def __init__(self, index: ImageIndex, archive_settings: ArchiveSettings) -> None:
        self._index = index
        self._statements: dict[str, _Statements] = {}
        self._ambiguity_reasons: dict[str, str] = {}
        self.exclusions = Exclusions(archive_settings)
        self.unmatched_row_count = 0
        self.blank_label_ids: set[str] = set()
        self.unterminated_row_ids: set[str] = set()
        self.has_configured_table = False
        self.unused: dict[str, str] = {}
        self.warnings: list[str] = []

    def add_table(
        self, table: Table, url: str, directory: Directory, *, restrict_to_directory: bool
    ) -> list[str]:
        """Add all rows of a table or, if one is invalid, none.

        Parameters
        ----------
        table : Table
            The rows and their schema.
        url : str
            The table's location.
        directory : Directory
            The directory that contains the table.
        restrict_to_directory : bool
            See `ImageIndex.match_references`.

        Returns
        -------
        list of str
            The IDs of the images that any row matched, ambiguously or not.

        Raises
        ------
        SourceError
            If a matched row is invalid.
        """
        references = _build_references(table, table.id_index, url, directory)
        matches = self._index.match_references(references, restrict_to_directory=restrict_to_directory)
        matched_ids = []
        matched_rows = []
        ambiguity_reasons = {}
        unmatched_row_count = 0
        has_roboflow_copies = self._index.has_roboflow_copies()
        for row, reference, image_ids in zip(table.columns.rows, references, matches, strict=True):
            if len(image_ids) > 1:
                reason = (
                    f"the row {row[table.id_index]} of {url} matches both {image_ids[0]} and {image_ids[1]}; "
                    "add the directory to the image name"
                )
                ambiguity_reasons.update(
                    dict.fromkeys(select_ambiguous_ids(image_ids, reference.stem), reason)
                )
                continue
            if has_roboflow_copies:
                image_ids += self._index.find_roboflow_copies(
                    reference, restrict_to_directory=restrict_to_directory
                )
            if not image_ids:
                unmatched_row_count += 1
            for image_id in image_ids:
                matched_ids.append(image_id)
                matched_rows.append(row)
        del references, matches

        labels, unknown_terms = parse_labels(table, matched_rows, url, self.warnings)
        for term, row_count in unknown_terms.items():
            self.unused[f"{url}: {term}"] = f"unknown diagnosis, which leaves {row_count} images unlabelled"
        has_label_column = bool(table.label_parser.primary_indices)
        annotator = RowAnnotator(table, url)
        for image_id, row, label in zip(matched_ids, matched_rows, labels, strict=True):
            self._statements[image_id] = (
                *self._statements.get(image_id, ()),
                _TableRow(annotator, row, label),
            )
            if row is table.unterminated_row:
                self.unterminated_row_ids.add(image_id)
            is_blank = has_label_column and label.diagnosis == diagnoses.UNKNOWN
            if is_blank and row[table.id_index] not in table.short_row_names:
                self.blank_label_ids.add(image_id)
        self._ambiguity_reasons.update(ambiguity_reasons)
        self.exclusions.add_table(table, matched_ids, matched_rows)

        if "clinic" in table.columns and "derm" in table.columns:
            # Derm7pt names a clinical photograph and a dermoscopic image in each row.
            references = _build_references(table, table.columns.indices["clinic"], url, directory)
            matches = self._index.match_references(references, restrict_to_directory=restrict_to_directory)
            image_types = {image_ids[0]: "clinical" for image_ids in matches if len(image_ids) == 1}
            self.exclusions.add_image_types(image_types | dict.fromkeys(matched_ids, "dermoscopic"))
        matched_ids += ambiguity_reasons
        if matched_ids:
            self.unmatched_row_count += unmatched_row_count
            self.has_configured_table |= table.label_parser.label_format == LabelFormat.CONFIGURED
        return matched_ids

    def add_file_annotations(self, annotations: Iterable[tuple[str, SourcedAnnotation]]) -> None:
        """Add annotations from class directories or file headers. The metadata of tables takes precedence."""
        for image_id, sourced_annotation in annotations:
            self._statements[image_id] = (sourced_annotation, *self._statements.get(image_id, ()))

    def has_label(self, image_id: str) -> bool:
        """Return whether any annotation so far gives the image a label in either task, or a conflict."""
        return any(
            annotation.conflict or _get_diagnosis(annotation) != diagnoses.UNKNOWN
            for _, annotation in map(_resolve_statement, self._statements.get(image_id, ()))
        )

    def merge_annotations(self) -> Mapping[str, Annotation]:
        """Return one annotation for each image ID. Nothing may be added afterwards."""
        for image_id, reason in self._ambiguity_reasons.items():
            self._statements.setdefault(image_id, (("", Annotation(conflict=reason)),))
        return _LazyAnnotations(self._statements)


def _resolve_statement(statement: _TableRow | SourcedAnnotation) -> SourcedAnnotation:
    if isinstance(statement, _TableRow):
        annotator = statement.annotator
        return annotator.url, annotator.build_annotation(statement.cells, statement.label)
    return statement


def _build_references(table: Table, index: int, url: str, directory: Directory) -> list[ImageReference]:
    title = get_table_title(url)
    references = []
    for row in table.columns.rows:
        parent, _, name = row[index].replace("\\", "/").rpartition("/")
        directory_names = filenames.normalize_directory_names(tuple(parent.split("/"))) if parent else ()
        hospital = None if table.hospital_index is None else row[table.hospital_index]
        stem = filenames.strip_extension(name)
        references.append(ImageReference(stem, directory_names, directory, title, hospital))
    return references


def _get_diagnosis(annotation: Annotation) -> Diagnosis:
    return Diagnosis(annotation.melanoma, annotation.malignant)


def _merge_image_annotations(sourced: list[SourcedAnnotation]) -> Annotation:
    annotations = [annotation for _, annotation in sourced]
    diagnosis, table_conflict = diagnoses.merge_diagnoses(
        [(location, _get_diagnosis(annotation)) for location, annotation in sourced]
    )
    conflicts = [table_conflict] if table_conflict else []
    # Another table does not settle a conflict between the columns of one row.
    for annotation in annotations:
        if annotation.conflict:
            diagnosis = diagnoses.intersect_diagnoses([diagnosis, _get_diagnosis(annotation)])
            conflicts.append(annotation.conflict)
    return Annotation(
        diagnosis.melanoma,
        diagnosis.malignant,
        conflict="; ".join(dict.fromkeys(conflicts)),
        patients=tuple(sorted({alias for annotation in annotations for alias in annotation.patients})),
        lesions=tuple(sorted({alias for annotation in annotations for alias in annotation.lesions})),
        centre=next((annotation.centre for annotation in annotations if annotation.centre), ""),
        metadata={name: cell for annotation in annotations for name, cell in annotation.metadata.items()},
    )
