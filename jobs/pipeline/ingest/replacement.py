"""The rules for a file whose image ID already has a row.

A label or a mask describes one image. It is kept if the file holds that image, also after re-encoding or
after a correction by a newer reader. It is withheld if the file holds a different image.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from jobs.archive.access.listing import parse_file_size
from jobs.archive.catalog import CatalogEntry
from jobs.pipeline.ingest.annotations import get_diagnosis, has_diagnosis, is_reinterpreted
from jobs.pipeline.ingest.item import StoredImage, is_decoded_by_older_reader
from jobs.schema.annotation import Annotation
from jobs.store.records import ImageRow, Origin

if TYPE_CHECKING:
    from jobs.schema.signature import Signature


class ImageIdentity(NamedTuple):
    """The values by which two images are compared."""

    content_hash: str
    signature: Signature | None
    """None if the stored thumbnail is damaged."""


def is_same_image(first: ImageIdentity, second: ImageIdentity) -> bool:
    """Return whether two images are identical, or are re-encoded, resized or recolored copies."""
    if first.content_hash == second.content_hash:
        return True
    if first.signature is None or second.signature is None:
        return False
    # The planner imports this module, and a run with nothing to read does not need OpenCV.
    from jobs.schema.signature import is_near_duplicate

    return is_near_duplicate(first.signature, second.signature)


def format_id_conflict(url: str, other_url: str) -> str:
    """Return the failure reason for two different images with one ID."""
    return f"{url} and {other_url} are different images with one id; rename one"


def is_reread(entry: CatalogEntry, stored: StoredImage) -> bool:
    """Return whether `entry` is the file, possibly moved, from which an older reader built the row."""
    origin = stored.row.origin
    return (
        is_decoded_by_older_reader(stored.row, entry)
        and entry.image.file_version == origin.file_version
        and (entry.image.url == origin.url or not stored.is_listed)
    )


def is_row_invalidated(entry: CatalogEntry, stored: StoredImage) -> bool:
    """Return whether a rejection of `entry` also applies to the stored row.

    It does not if the mask file has changed since the row was built.
    """
    origin = stored.row.origin
    if not is_reread(entry, stored):
        return False
    return entry.mask is None or not origin.mask_url or entry.mask.file_version == origin.mask_file_version


def may_become_origin(
    entry: CatalogEntry, decoded_row: ImageRow, stored: StoredImage, *, is_same: bool
) -> bool:
    """Return whether a file at another URL becomes the origin of the stored row."""
    row = stored.row
    if decoded_row.content_hash == row.content_hash:
        adds_mask = bool(decoded_row.mask_hash) and not row.mask_hash
        return stored.is_damaged or not stored.is_listed or adds_mask
    # The hash of a misread image matches no copy of its file.
    has_same_size = parse_file_size(entry.image.file_version) == parse_file_size(row.origin.file_version)
    return is_same and has_same_size and not stored.is_listed and is_decoded_by_older_reader(row, entry)


def update_annotation(row: ImageRow, annotation: Annotation, *, accept_replaced: bool) -> ImageRow:
    """Return `row` with `annotation`. A new diagnosis or `accept_replaced` releases a withheld label."""
    label_withheld = row.label_withheld and not (accept_replaced or _is_relabeled(row, annotation))
    return replace(row, annotation=annotation, label_withheld=label_withheld)


def build_replacement_row(
    stored_row: ImageRow, decoded_row: ImageRow, *, is_same: bool, accept_replaced: bool
) -> ImageRow:
    """Apply the label and mask rules to a newly decoded row.

    Parameters
    ----------
    stored_row : ImageRow
        The row to replace.
    decoded_row : ImageRow
        The row that the file would have in an empty store.
    is_same : bool
        Whether both rows show the same image.
    accept_replaced : bool
        Whether the stored label and mask apply even to a different image.

    Returns
    -------
    ImageRow
        If it has a `mask_hash` and `decoded_row` has none, the caller must copy the stored mask.
    """
    annotation = decoded_row.annotation
    if is_same or accept_replaced:
        updated_row = update_annotation(stored_row, annotation, accept_replaced=accept_replaced)
        label_withheld = updated_row.label_withheld
    else:
        label_withheld = has_diagnosis(annotation) and not _is_relabeled(stored_row, annotation)
    row = replace(decoded_row, first_run_number=stored_row.first_run_number, label_withheld=label_withheld)

    previous_mask_hash = stored_row.mask_hash or stored_row.withheld_mask
    is_mask_withheld = not accept_replaced and bool(
        stored_row.withheld_mask or (stored_row.mask_hash and not is_same)
    )
    if row.mask_hash:
        # A newer reader can give another hash for the same file.
        is_previous_mask = row.mask_hash == previous_mask_hash or _has_same_mask_file(
            row.origin, stored_row.origin
        )
        if is_mask_withheld and is_previous_mask:
            return replace(row, mask_hash="", withheld_mask=row.mask_hash)
        return row
    if is_mask_withheld:
        return replace(_copy_mask_origin(row, stored_row), withheld_mask=previous_mask_hash)
    if stored_row.mask_hash:
        return replace(_copy_mask_origin(row, stored_row), mask_hash=stored_row.mask_hash)
    return row


def _is_relabeled(row: ImageRow, annotation: Annotation) -> bool:
    return get_diagnosis(annotation) != get_diagnosis(row.annotation) and not is_reinterpreted(
        row, annotation
    )


def _has_same_mask_file(first: Origin, second: Origin) -> bool:
    return first.mask_url == second.mask_url and first.mask_file_version == second.mask_file_version


def _copy_mask_origin(row: ImageRow, stored_row: ImageRow) -> ImageRow:
    """Record in `row` which file the stored mask came from, and which reader decoded it."""
    origin = replace(
        row.origin,
        mask_url=stored_row.origin.mask_url,
        mask_file_version=stored_row.origin.mask_file_version,
    )
    return replace(row, origin=origin, mask_reader_version=stored_row.mask_reader_version)
