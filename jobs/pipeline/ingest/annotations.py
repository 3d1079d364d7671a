"""Merges the annotation that a scan gives an image into its stored annotation."""

from msgspec.structs import replace

from jobs.archive.images import READER_VERSION
from jobs.pipeline.ingest.scan import SourceScan
from jobs.schema.aliases import drop_placeholder_aliases
from jobs.schema.annotation import Annotation
from jobs.store.records import ImageRow
from jobs.store.state import State

_EMPTY_ANNOTATION = Annotation()
_CLASS_DIRECTORY_KEY = "class_folder"


def resolve_annotation(image_id: str, row: ImageRow | None, scan: SourceScan) -> Annotation:
    """Return the annotation that an image has after a scan.

    Information that is only absent, as from a table that is unavailable or is being copied, is kept.

    Parameters
    ----------
    image_id : str
    row : ImageRow or None
        The stored row, if there is one.
    scan : SourceScan

    Returns
    -------
    Annotation
    """
    catalog = scan.catalog
    if row is None:
        return catalog.annotations.get(image_id, _EMPTY_ANNOTATION)
    scanned = catalog.annotations.get(image_id)
    if scanned is None or scanned == row.annotation:
        return row.annotation
    stored = drop_placeholder_aliases(row.annotation)
    if image_id in catalog.unterminated_row_ids and _is_truncated(scanned, stored):
        return stored
    may_correct = row.origin.url in scan.listed_urls or scan.covers_all_sources
    # Equal cells mean that no unread table has contributed to the stored annotation.
    is_reread = may_correct and is_reinterpreted(row, scanned) and bool(scanned.metadata)
    if not (scan.is_complete or (is_reread and not stored.conflict)):
        return _merge_partial_annotation(stored, scanned, may_correct=may_correct)
    if image_id not in catalog.blank_label_ids and not is_reread and _lacks_label_row(scanned, stored):
        scanned = replace(
            scanned,
            melanoma=stored.melanoma,
            malignant=stored.malignant,
            metadata=stored.metadata | scanned.metadata,
        )
    # Dropping a patient or lesion ID would allow one patient on both sides of a split.
    return replace(
        scanned, patients=scanned.patients or stored.patients, lesions=scanned.lesions or stored.lesions
    )


def list_scan_warnings(scan: SourceScan, state: State) -> list[str]:
    """Return the catalog's warnings, and one for each row that `resolve_annotation` takes for truncated."""
    catalog = scan.catalog
    rows = scan.find_pending_rows(state) if catalog.unterminated_row_ids else {}
    return catalog.warnings + [
        f"The table row of {image_id} looks truncated, so its stored values are kept. "
        "If the row is complete, end it with a line break."
        for image_id in sorted(catalog.unterminated_row_ids)
        if (row := rows.get(image_id))
        and catalog.annotations[image_id] != row.annotation
        and _is_truncated(catalog.annotations[image_id], drop_placeholder_aliases(row.annotation))
    ]


def get_diagnosis(annotation: Annotation) -> tuple[bool | None, bool | None]:
    """Return the labels for the melanoma task and the malignant task."""
    return annotation.melanoma, annotation.malignant


def has_diagnosis(annotation: Annotation) -> bool:
    """Return whether `annotation` has a label for either task."""
    return get_diagnosis(annotation) != (None, None)


def is_reinterpreted(row: ImageRow, annotation: Annotation) -> bool:
    """Return whether `annotation` comes from the same table cells that an older release read for `row`."""
    return row.reader_version < READER_VERSION and annotation.metadata == row.annotation.metadata


def _is_truncated(scanned: Annotation, stored: Annotation) -> bool:
    """Return whether the scanned cells are what remains of the stored cells in a partly copied table."""
    if scanned.metadata == stored.metadata:
        # A table without a header gives no metadata to compare.
        return not stored.metadata and has_diagnosis(stored) and not has_diagnosis(scanned)
    if has_diagnosis(scanned) and not scanned.metadata:
        return False
    return all(stored.metadata.get(name, "").startswith(cell) for name, cell in scanned.metadata.items())


def _lacks_label_row(scanned: Annotation, stored: Annotation) -> bool:
    """Return whether the table row that gave the stored label is absent from the scan."""
    if has_diagnosis(scanned) or scanned.conflict or stored.conflict:
        return False
    return has_diagnosis(stored) and _CLASS_DIRECTORY_KEY not in stored.metadata


def _merge_partial_annotation(stored: Annotation, scanned: Annotation, *, may_correct: bool) -> Annotation:
    """Add to `stored` and remove nothing, because some tables were not read."""
    label_pairs = list(zip(get_diagnosis(stored), get_diagnosis(scanned), strict=True))
    conflict = scanned.conflict or stored.conflict
    if scanned.conflict:
        melanoma, malignant = get_diagnosis(scanned)
    elif stored.conflict:
        melanoma, malignant = get_diagnosis(stored)
    elif may_correct and has_diagnosis(scanned):
        melanoma, malignant = get_diagnosis(scanned)
    elif any(set(pair) == {True, False} for pair in label_pairs):
        conflict = "this run's tables disagree with those of an earlier source"
        melanoma = malignant = None
    else:
        melanoma, malignant = (old if new is None else new for old, new in label_pairs)
    return Annotation(
        melanoma=melanoma,
        malignant=malignant,
        conflict=conflict,
        patients=tuple(sorted({*stored.patients, *scanned.patients})),
        lesions=tuple(sorted({*stored.lesions, *scanned.lesions})),
        centre=scanned.centre or stored.centre,
        metadata=stored.metadata | scanned.metadata,
    )
