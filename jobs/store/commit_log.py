"""A store's state as of its newest commit: loading it from the log, and appending to the log.

A record is deleted only after a later checkpoint exists. Its number can then be used again by a writer that
was paused, so whoever has read or created a record must afterwards check that no such checkpoint appeared.
"""

import logging
import os
from collections.abc import Iterator, Sized
from contextlib import suppress
from functools import lru_cache

import msgspec

from jobs.store.checkpoint import decode_checkpoint, encode_checkpoint
from jobs.store.erased import read_erased_copy
from jobs.store.errors import StoreError, StoreGoneError
from jobs.store.log_files import (
    LogListing,
    encode_record,
    get_checkpoint_names,
    get_record_name,
    list_log,
    read_records,
    truncate_log,
)
from jobs.store.records import FORMAT, Commit
from jobs.store.root_metadata import RootMetadata, decode_root_metadata, encode_group, write_root_metadata
from jobs.store.run_history import select_runs
from jobs.store.state import State
from jobs.store.storage import ROOT_METADATA, TEMPORARY_PREFIX, StorageBackend, open_storage

logger = logging.getLogger("dermascale.store")

_HEAD_NAME = "head.json"
"""Holds the newest commit number. It is outside `log/`, so that the loss of the newest records shows."""
_LAST_UNTRUNCATED_FORMAT = 2
_REPAIR_REMEDY = "Run `python -m jobs.extract --repair` on this store."


class Store:
    """A store as of its newest commit at the time it was opened or refreshed.

    Parameters
    ----------
    location : str or path-like
        A local directory or an fsspec URL.
    missing_ok : bool
        Accept a location that holds no store yet. `create` then makes one.
    repair : bool
        Restore a missing or damaged `zarr.json`, and make a `Writer` replace the checkpoint.

    Attributes
    ----------
    state : State
    format : int
        The format version in `zarr.json`.
    lost_records_message : str or None
        Set if the newest records have been deleted, so that `state` is that of an earlier commit.
    checkpoint_number : int
        The commit of the checkpoint that was last loaded or written, or 0.
    checkpoint_bytes : int
        The size of that checkpoint, or 0 unless it is the newest and both of its copies seem intact.
    rows_since_checkpoint : int
        Number of image rows, feature rows and other entries in the records after that checkpoint.

    Raises
    ------
    StoreError
        If the location holds no store, a damaged store, or a store of a later format.
    """

    def __init__(
        self, location: str | os.PathLike[str], *, missing_ok: bool = False, repair: bool = False
    ) -> None:
        self.storage = open_storage(location)
        self.url = self.storage.url
        self.is_repairing = repair
        self.state = State()
        self.lost_records_message: str | None = None
        self.checkpoint_number = 0
        self.checkpoint_bytes = 0
        self.rows_since_checkpoint = 0
        self._last_written_record: bytes | None = None
        self.format = FORMAT
        self._exists = self.check_root_metadata()
        if self._exists:
            self.refresh()
        elif not missing_ok:
            raise StoreError(f"There is no store at {self.url}. Create one with jobs.ingest or jobs.extract.")

    @property
    def records_since_checkpoint(self) -> int:
        return self.state.number - self.checkpoint_number

    def create(self) -> None:
        """Create the store's Zarr groups. A store that existed when it was opened is never recreated."""
        if not self._exists:
            self.storage.create(ROOT_METADATA, encode_group(RootMetadata(FORMAT)))
            self._exists = True
        if self.state.number == 0 or self.is_repairing:
            self.storage.create("arrays/zarr.json", encode_group())

    def check_root_metadata(self) -> bool:
        """Validate `zarr.json`, update `format`, and return whether the location holds a store."""
        (data,) = self.storage.read([ROOT_METADATA])
        if data is None:
            names = {name for name in self.storage.list_directory("") if not name.startswith(".")}
            # If zarr.json is listed, another run has created the store since the read.
            if not names or ROOT_METADATA in names:
                return False
        metadata = decode_root_metadata(data) or self._restore_root_metadata(is_missing=data is None)
        if metadata.format not in range(1, FORMAT + 1):
            raise StoreError(
                f"{self.url} has format {metadata.format}, and this release reads format {FORMAT}. "
                "Upgrade Dermascale."
            )
        self.format = metadata.format
        return True

    def refresh(self) -> None:
        """Bring `state` up to the newest commit."""
        head_number = self._read_head_number()
        self._last_written_record = None
        listing = list_log(self.storage)
        while True:
            unreadable_names = self._load_checkpoint(listing)
            unreadable_record = self._replay_records(self._find_newest_number(listing, head_number))
            previous_listing = listing
            listing = list_log(self.storage)
            if listing.newest_checkpoint <= previous_listing.newest_checkpoint:
                break
            self.state = State()
            self.checkpoint_number = 0
        if unreadable_record:
            raise self._make_unreadable_log_error(unreadable_record, unreadable_names)
        for name in unreadable_names:
            logger.warning("%s", self._describe_damaged_file(name))
        if unreadable_names or listing.base_number != self.checkpoint_number:
            self.checkpoint_bytes = 0
        self.state.runs = select_runs(self.state.runs)
        self.lost_records_message = self._describe_lost_records(head_number)
        if self.lost_records_message:
            self.state.erased |= read_erased_copy(self.storage)

    def append(self, commit: Commit) -> bool:
        """Write `commit` as the next record, without applying its contents to `state`.

        Returns
        -------
        bool
            False if another writer has superseded this one.

        Raises
        ------
        StoreGoneError
            If the location no longer holds the store that this object has been writing to.
        """
        commit.number = self.state.number + 1
        if not self._is_last_record_unchanged():
            if list_log(self.storage).newest_number < commit.number:
                raise StoreGoneError.from_url(self.url)
            return False
        data = encode_record(commit)
        if not self.storage.create(get_record_name(commit.number), data):
            return False
        if list_log(self.storage).newest_checkpoint > commit.number:
            # No reader uses the record, but it can name images that have since been erased.
            truncate_log(self.storage)
            return False
        self._last_written_record = data
        self._advance_to(commit)
        # The commit has succeeded, and an outdated head file is still a valid lower bound.
        with suppress(StoreError):
            self.storage.replace(_HEAD_NAME, msgspec.json.encode(commit.number))
        return True

    def write_checkpoint(self) -> None:
        """Write two copies of `state`, which must be committed, and delete the files they replace."""
        self.state.runs = select_runs(self.state.runs)
        data = encode_checkpoint(self.state)
        for name in get_checkpoint_names(self.state.number):
            self.storage.replace(name, data)
        self.checkpoint_number = self.state.number
        self.checkpoint_bytes = len(data)
        self.rows_since_checkpoint = 0
        truncate_log(self.storage)

    def read_history(self) -> Iterator[Commit]:
        """Yield the readable records in order, except for those that are due for deletion."""
        first_number = max(1, self.state.purge_before, list_log(self.storage).base_number)
        for _, commit in read_records(self.storage, range(first_number, self.state.number + 1)):
            if commit is not None:
                yield commit

    def find_damaged_records(self) -> dict[str, str]:
        """Read the whole log, and return an error message for each missing or damaged part, by name."""
        listing = list_log(self.storage)
        checkpoint_names = listing.checkpoints.get(listing.newest_checkpoint, [])
        first_number = listing.base_number + 1
        # Until both copies are written, the files that they replace are still there.
        if len(listing.checkpoints) == 1 and listing.record_numbers[:1] != [1] and self.format == FORMAT:
            checkpoint_names = list(get_checkpoint_names(listing.newest_checkpoint))
        if self.format == FORMAT:
            first_number = max(first_number, self.checkpoint_number + 1)
        names = [name for name in checkpoint_names if not self._read_checkpoint(name)]
        records = read_records(self.storage, range(first_number, self.state.number + 1))
        names += [get_record_name(number) for number, commit in records if commit is None]
        if names and list_log(self.storage).checkpoints != listing.checkpoints:
            return self.find_damaged_records()
        messages = {name: self._describe_damaged_file(name) for name in names}
        if self.lost_records_message:
            messages["log"] = self.lost_records_message
        return messages

    def find_unreferenced_files(self) -> set[str]:
        """Return the arrays that the state does not use, and temporary files left in the log."""
        arrays = set(self.storage.list_directory("arrays")) - self.state.get_referenced_arrays()
        return {f"arrays/{name}" for name in arrays if name.startswith(("pixels-", "features-"))} | {
            f"log/{name}" for name in self.storage.list_directory("log") if name.startswith(TEMPORARY_PREFIX)
        }

    def _restore_root_metadata(self, *, is_missing: bool) -> RootMetadata:
        listing = list_log(self.storage)
        if not listing.newest_number:
            raise StoreError(
                f"{self.url} holds other files and is not a Dermascale store. Name a new or empty directory."
            )
        if not self.is_repairing:
            problem = "missing" if is_missing else "damaged"
            raise StoreError(
                f"The store is damaged: {self.url}/{ROOT_METADATA} is {problem}. {_REPAIR_REMEDY}"
            )
        # A log that has never been truncated may still need the migration.
        metadata = RootMetadata(FORMAT if listing.base_number else _LAST_UNTRUNCATED_FORMAT)
        write_root_metadata(self.storage, metadata)
        return metadata

    def _read_head_number(self) -> int:
        (data,) = self.storage.read([_HEAD_NAME])
        # Stores of release 0.1.0 have no head file, and the next commit replaces a damaged one.
        return int(data) if data and data.isdigit() else 0

    def _find_newest_number(self, listing: LogListing, head_number: int) -> int:
        # A listing can be stale on NFS.
        if head_number > listing.newest_number and self.storage.read([get_record_name(head_number)]) != [
            None
        ]:
            return head_number
        return listing.newest_number

    def _describe_damaged_file(self, name: str) -> str:
        return f"{self.url}/{name} is missing or damaged. {_REPAIR_REMEDY}"

    def _make_unreadable_log_error(self, record_number: int, checkpoint_names: list[str]) -> StoreError:
        if checkpoint_names or (record_number == 1 and self.format > _LAST_UNTRUNCATED_FORMAT):
            names = ", ".join([*checkpoint_names, get_record_name(record_number)])
            return StoreError(
                f"{self.url} has no readable checkpoint or record to start from ({names}). Restore log/ "
                "from a backup, or delete it and run jobs.extract with the first run's sources and settings."
            )
        return StoreError(
            f"{self.url}/{get_record_name(record_number)} is missing or damaged. Restore it from a backup, "
            "or move it and every later file out of log/ (all files, if images were erased) "
            "and run jobs.extract again."
        )

    def _describe_lost_records(self, head_number: int) -> str | None:
        if head_number > self.state.number:
            problem = f"ends at commit {self.state.number}, but commit {head_number} was written"
        # Arrays are written only after the first commit. The second listing covers a concurrent first run.
        elif self.state.number == 0 and self._has_arrays_without_log():
            problem = "is empty, but the store holds arrays"
        else:
            return None
        return (
            f"The store is damaged: {self.url}/log {problem}, so rows may be missing. "
            "Restore log/ from a backup, or run jobs.extract on the sources again to redo the lost work."
        )

    def _has_arrays_without_log(self) -> bool:
        has_arrays = any(name.startswith("arrays/") for name in self.find_unreferenced_files())
        return has_arrays and not list_log(self.storage).newest_number

    def _load_checkpoint(self, listing: LogListing) -> list[str]:
        """Load the newest readable checkpoint unless it is loaded. Return the files that failed."""
        unreadable_names = []
        for number, names in reversed(listing.checkpoints.items()):
            for name in names if number > self.checkpoint_number else ():
                if checkpoint := self._read_checkpoint(name):
                    self.state, self.checkpoint_bytes = checkpoint
                    self.checkpoint_number = number
                    self.rows_since_checkpoint = 0
                    break
                unreadable_names.append(name)
        return unreadable_names

    def _read_checkpoint(self, name: str) -> tuple[State, int] | None:
        """Return the state in a file and the file's size, or None if it is missing or damaged."""
        (data,) = self.storage.read([name])
        state = data and decode_checkpoint(data)
        return (state, len(data)) if data and state else None

    def _replay_records(self, newest_number: int) -> int | None:
        """Apply the records up to `newest_number`. Stop at an unreadable one, and return its number."""
        # Read by number, because a listing taken during a run can skip a record.
        for number, commit in read_records(self.storage, range(self.state.number + 1, newest_number + 1)):
            if commit is None:
                return number
            if commit.compacted_into is not None:
                self.state.number = commit.compacted_into - 1
                return self._replay_records(max(newest_number, commit.compacted_into))
            self.state.apply(commit)
            self._advance_to(commit)
        return None

    def _advance_to(self, commit: Commit) -> None:
        self.state.number = commit.number
        self.state.lease = commit.lease
        mappings: tuple[Sized, ...] = (
            commit.images,
            commit.skipped_files,
            commit.exclusions,
            commit.extraction_failures,
        )
        feature_row_count = sum(len(block.ids) for block in commit.blocks.values() if block)
        self.rows_since_checkpoint += sum(map(len, mappings)) + feature_row_count

    def _is_last_record_unchanged(self) -> bool:
        """Return False if the store was removed, swapped or truncated since this object last wrote to it."""
        if self._last_written_record is None:
            return self.storage.read([ROOT_METADATA]) != [None]
        return self.storage.read([get_record_name(self.state.number)]) == [self._last_written_record]


def is_array_retired(storage: StorageBackend, name: str) -> bool:
    """Return whether the store's newest commit does not use an array, so that it may have been deleted."""
    newest_record = storage.read([get_record_name(list_log(storage).newest_number)])[0]
    used_names = _read_used_arrays(storage.url, newest_record)
    return used_names is not None and name not in used_names


@lru_cache(1)
def _read_used_arrays(url: str, _newest_record: bytes | None) -> set[str] | None:
    """Return None if records are lost. The cache spares a check of many missing arrays a load for each."""
    store = Store(url)
    return None if store.lost_records_message else store.state.get_referenced_arrays()
