"""Every image that a store's files mention, including images whose rows have been removed.

Log records are deleted, so each commit stores the part of this history that it removes from the state.
"""

from hashlib import blake2b

import msgspec
from msgspec import Struct

from jobs.store.attachments import read_attached_ids
from jobs.store.commit_log import Store
from jobs.store.erased import ErasedImages
from jobs.store.records import Commit, ImageRow, Origin, SkippedFile
from jobs.store.state import State


class ImageHistory(Struct, omit_defaults=True):
    """What is known about each image ID. The values of `Commit.history` are instances, as JSON."""

    ids: set[str] = set()
    latest_rows: dict[str, ImageRow] = {}
    """The current row of each ID, or its last row if it has been pruned."""
    urls: dict[str, set[str]] = {}
    """Every image file, skipped file and mask file that has had each ID."""
    content_hashes: dict[str, set[str]] = {}
    """Every image that has been stored under each ID."""

    def add_commit(self, commit: Commit, current: State) -> None:
        """Add what the entries of `commit` hold and those of `current` do not."""
        self.ids.update(commit.exclusions.keys() - current.exclusions.keys())
        for url, file in commit.skipped_files.items():
            self.add_file(file, current.skipped_files.get(url))
        for image_id, row in commit.images.items():
            self.add_row(row, current.images.get(image_id))

    def add_row(self, row: ImageRow | None, successor: ImageRow | None) -> None:
        """Add what `row` holds and its `successor` does not."""
        if row is None:
            return
        if successor is None:
            self.latest_rows[row.id] = row
        self._add_urls(row.id, row.origin, successor.origin if successor else None)
        if successor is None or successor.content_hash != row.content_hash:
            self.content_hashes.setdefault(row.id, set()).add(row.content_hash)

    def add_file(self, file: SkippedFile | None, successor: SkippedFile | None) -> None:
        """Add what `file` holds and its `successor` does not."""
        if file is not None:
            is_same_id = successor is not None and successor.id == file.id
            self._add_urls(file.id, file.origin, successor.origin if successor and is_same_id else None)

    def update(self, later: "ImageHistory") -> None:
        self.ids |= later.ids
        self.latest_rows |= later.latest_rows
        for sets, later_sets in ((self.urls, later.urls), (self.content_hashes, later.content_hashes)):
            for image_id, values in later_sets.items():
                sets.setdefault(image_id, set()).update(values)

    def encode(self) -> dict[str, str | None]:
        """Return the entry for `Commit.history`, if any. Its key is a hash, so a repeat adds nothing."""
        if self == ImageHistory():
            return {}
        data = msgspec.json.encode(self, order="deterministic")
        return {blake2b(data, digest_size=16).hexdigest(): data.decode()}

    def _add_urls(self, image_id: str, origin: Origin, successor: Origin | None) -> None:
        kept_urls = {successor.url, successor.mask_url} if successor else set()
        if urls := {origin.url, origin.mask_url} - kept_urls - {""}:
            self.ids.add(image_id)
            self.urls.setdefault(image_id, set()).update(urls)


def find_displaced_history(state: State, change: Commit, erased: ErasedImages) -> ImageHistory:
    """Return what `state` holds and would no longer hold after `change`, except for `erased` files."""
    history = ImageHistory()
    history.ids.update(
        image_id
        for image_id, reason in change.exclusions.items()
        if not reason and image_id in state.exclusions
    )
    for url in change.skipped_files.keys() & state.skipped_files.keys():
        if not erased.contains_url(url):
            history.add_file(state.skipped_files[url], change.skipped_files[url])
    if change.images:
        for image_id, row in state.find_images(change.images).items():
            history.add_row(row, change.images[image_id])
    return history


def read_image_history(store: Store) -> ImageHistory:
    """Read the history from the remaining log records, the state and all attachments of a store."""
    history = ImageHistory(ids=read_attached_ids(store.storage))
    # A store of format 1 or 2 has its history only in its records.
    for commit in store.read_history():
        history.add_commit(commit, store.state)
    for text in store.state.history.values():
        history.update(msgspec.json.decode(text, type=ImageHistory))
    history.add_commit(store.state.build_snapshot(), State())
    return history
