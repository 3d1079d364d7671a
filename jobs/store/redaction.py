"""Removal of erased images from a commit."""

from msgspec.structs import astuple, replace

from jobs.store.erased import ErasedImages
from jobs.store.records import Commit, ImageRow, SkippedFile, SourceLocations

_REDACTED_MESSAGE = "the details were removed because they name an erased image"


def redact_commit(commit: Commit, erased: ErasedImages) -> Commit:
    """Return a copy of `commit` without the entries, locations and messages that name an erased image.

    Feature blocks are left unchanged, because their rows must match their arrays.
    """

    def is_erased_file(url: str, file: SkippedFile | None) -> bool:
        return erased.contains_url(url) or (file is not None and erased.contains_id(file.id))

    def redact_row(row: ImageRow | None) -> ImageRow | None:
        if row is None or not erased.is_mentioned_in(row.annotation.conflict):
            return row
        return replace(row, annotation=replace(row.annotation, conflict=_REDACTED_MESSAGE))

    def redact_file(file: SkippedFile | None) -> SkippedFile | None:
        if file is None or not erased.is_mentioned_in(file.reason):
            return file
        return replace(file, reason=_REDACTED_MESSAGE)

    def remove_erased_urls(urls: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(url for url in urls if not erased.contains_url(url))

    return replace(
        commit,
        # The scan records of a snapshot predate the erasure.
        scan_records=None if commit.is_snapshot else commit.scan_records,
        locations=commit.locations and SourceLocations(*map(remove_erased_urls, astuple(commit.locations))),
        images={
            image_id: redact_row(row)
            for image_id, row in commit.images.items()
            if not erased.contains_id(image_id)
        },
        skipped_files={
            url: redact_file(file)
            for url, file in commit.skipped_files.items()
            if not is_erased_file(url, file)
        },
        exclusions={
            image_id: reason
            for image_id, reason in commit.exclusions.items()
            if not erased.contains_id(image_id)
        },
        extraction_failures={
            image_id: failure
            for image_id, failure in commit.extraction_failures.items()
            if not erased.contains_id(image_id)
        },
    )
