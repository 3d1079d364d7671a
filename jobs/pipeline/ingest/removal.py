"""Decides which rows leave the store, and refuses a `--prune` that looks like an unmounted disk."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from jobs.errors import SourceError
from jobs.io.urls import is_local
from jobs.pipeline.ingest.scan import SourceScan
from jobs.store.records import Commit
from jobs.store.state import State

_GLOB_SUFFIX = re.compile(r"/[^/]*[*?[].*")


def find_missing_ids(state: State, scan: SourceScan) -> list[str]:
    """Return the sorted IDs of the stored images that no source has. Empty if the listing is incomplete."""
    if not scan.is_image_listing_complete:
        return []
    duplicated_ids = {
        file.id for url, file in state.skipped_files.items() if file.is_duplicate and url in scan.listed_urls
    }
    rows = scan.find_pending_rows(state).values()
    unlisted_ids = {row.id for row in rows if row.origin.url not in scan.listed_urls}
    return sorted(unlisted_ids - duplicated_ids - scan.catalog.left_out.keys())


def plan_removal(state: State, scan: SourceScan, damaged_arrays: frozenset[str], *, prune: bool) -> Commit:
    """Build the commit that removes obsolete rows, skipped files and feature blocks.

    Parameters
    ----------
    state : State
    scan : SourceScan
    damaged_arrays : frozenset of str
        Names of the arrays that fail verification.
    prune : bool
        Whether to remove the images that no source has.

    Returns
    -------
    Commit
        Every value in it is None.
    """
    non_image_urls = scan.catalog.non_image_urls
    removed_ids = [
        row.id
        for row in scan.find_pending_rows(state).values()
        # An excluded image is never read again, so its damaged pixels cannot be rebuilt.
        if row.origin.url in non_image_urls or (row.array in damaged_arrays and row.id in state.exclusions)
    ]
    if prune:
        removed_ids += find_missing_ids(state, scan)
    if scan.is_image_listing_complete:
        obsolete_urls = [url for url in state.skipped_files if url not in scan.listed_urls]
    else:
        obsolete_urls = [url for url in state.skipped_files if url in non_image_urls]
    return Commit(
        images=dict.fromkeys(removed_ids),
        skipped_files=dict.fromkeys(obsolete_urls),
        extraction_failures=dict.fromkeys(removed_ids),
        blocks=dict.fromkeys(state.blocks.keys() & damaged_arrays if damaged_arrays else ()),
    )


def check_removal_is_safe(state: State, scan: SourceScan, *, prune: bool) -> None:
    """Raise `SourceError` if rows would be removed because of an unavailable disk or a mistyped option."""
    non_image_urls = scan.catalog.non_image_urls
    rows = scan.find_pending_rows(state)
    if (
        not scan.listed_urls
        and 0 < sum(row.origin.url in non_image_urls for row in rows.values()) == state.image_count
    ):
        raise SourceError(
            "Every stored image is now listed as a mask, so the run would empty the store. "
            "Check that --masks does not name the directory of the images."
        )
    if not prune:
        return
    if not scan.is_image_listing_complete:
        raise SourceError(
            "--prune must see every source. Name no source, and pass --forget for each one that is "
            "permanently unavailable."
        )
    missing_urls = [rows[image_id].origin.url for image_id in find_missing_ids(state, scan)]
    if not missing_urls:
        return
    for source in scan.locations.sources:
        _check_source_is_mounted(source, missing_urls, scan)
    if len(missing_urls) == state.image_count and not scan.listed_urls:
        raise SourceError(
            "--prune would remove every stored image, and no source lists an image. "
            "Check that the sources are mounted. To start again, pass a new --store."
        )


def _check_source_is_mounted(source: str, missing_urls: Sequence[str], scan: SourceScan) -> None:
    root = source if os.path.isdir(source) else _GLOB_SUFFIX.sub("", source)
    prefixes = (f"{root}/", f"{root}!/")
    source_urls = [url for url in missing_urls if url.startswith(prefixes)]
    if not source_urls:
        return
    if not any(url.startswith(prefixes) for url in scan.listed_urls):
        raise SourceError(
            f"--prune would remove all {len(source_urls):,} images of {source}, which lists no image. "
            f"Check that its disk is mounted. To remove them, add --forget {source}."
        )
    if not is_local(root):
        return
    for directory, image_count in Counter(_iter_nearest_existing_parents(source_urls)).items():
        # Deleting the only image of a directory is the common way to leave it empty.
        if image_count > 1 and _looks_unmounted(directory):
            raise SourceError(
                f"--prune would remove the {image_count:,} images of {directory}, which is empty like an "
                "unmounted disk. Mount it. To remove them, delete the empty directory and run again."
            )


def _iter_nearest_existing_parents(paths: Sequence[str]) -> Iterator[Path]:
    for path in paths:
        yield next(parent for parent in Path(path).parents if os.path.lexists(parent))


def _looks_unmounted(directory: Path) -> bool:
    """Return whether `directory` is a broken symbolic link or has only hidden entries."""
    if not directory.exists():
        return True
    return directory.is_dir() and all(child.name.startswith(".") for child in directory.iterdir())
