"""The single writer of a store, which holds the lease and commits finished work every few seconds."""

import logging
import socket
import threading
import time
import uuid
from contextlib import suppress
from types import TracebackType
from typing import Self

from msgspec.structs import replace

from jobs.store import lease
from jobs.store.attachments import purge_attachments
from jobs.store.commit_log import Store
from jobs.store.duplicate_files import purge_duplicate_files
from jobs.store.erased import ErasedImages, write_erased_copy
from jobs.store.errors import StoreBusyError, StoreError
from jobs.store.history import find_displaced_history
from jobs.store.log_files import truncate_log
from jobs.store.migration import plan_migration
from jobs.store.moves import Move, add_moves, read_moves
from jobs.store.records import FORMAT, Commit, Run, RunOutcome
from jobs.store.recovery import plan_recovery
from jobs.store.redaction import redact_commit
from jobs.store.root_metadata import write_root_metadata
from jobs.store.state import State, merge_commits
from jobs.store.storage import delete_files

logger = logging.getLogger("dermascale.store")

COMMIT_SECONDS = 3.0
KEEP_UNREFERENCED_SECONDS = 24 * 3600
"""Retention of unreferenced arrays, for readers of an older commit and workers of a superseded run."""

_CHECKPOINT_BYTES_PER_RECORD = 128 * 1024
"""At the end of a run, a checkpoint is replaced once it is followed by one record for this many bytes."""
_MAX_RECORD_COUNT_AT_EXIT = 256
_MAX_RECORD_COUNT_DURING_RUN = 1024
_MAX_ROW_COUNT_AT_EXIT = 20_000
_IMAGES_PER_REPLAYED_ROW = 64
"""A replayed row takes far more memory than a row in a checkpoint."""
_MIN_CHECKPOINT_ROW_COUNT_DURING_RUN = 40_000


class Writer:
    """A context manager that holds a store's lease and commits the changes passed to `record`.

    Entering creates or migrates the store if necessary, and completes an erasure that was interrupted.
    Leaving without an error deletes the files that are no longer needed.

    Parameters
    ----------
    store : Store
    command : str
        Name of the command, for the run history.
    versions : dict of str to str
        Library versions, for the run history.

    Attributes
    ----------
    run : Run
        This run's progress. Each commit includes its current values.
    previous_number : int
        The store's newest commit before this writer took the lease.
    has_leftover_work : bool
        Whether the previous run did not finish, or belongs to a release that merged no arrays.

    Raises
    ------
    StoreBusyError
        If another run holds the lease on entry, or takes it over later.
    StoreError
        If the storage back end cannot make commits exclusive, or a write fails.
    """

    def __init__(self, store: Store, command: str, versions: dict[str, str]) -> None:
        self.store = store
        self.run = Run(0, command, socket.gethostname(), time.time(), versions)
        self.previous_number = 0
        self.has_leftover_work = False
        self._checkpoint_image_count = 0
        self._moves: dict[str, Move] = {}
        self._lease_token = uuid.uuid4().hex
        self._pending_changes: list[Commit] = []
        self._commit_error: StoreError | None = None
        self._lock = threading.RLock()
        self._is_closing = threading.Event()
        self._committer = threading.Thread(target=self._commit_periodically, name="committer", daemon=True)

    @property
    def state(self) -> State:
        """The store's state, including recorded changes that are not committed yet."""
        return self.store.state

    def __enter__(self) -> Self:
        self.store.storage.check_exclusive_create()
        self.store.create()
        self._acquire_lease()
        self._committer.start()
        try:
            # Another run may have migrated the store since it was opened.
            self.store.check_root_metadata()
            if self.store.format < FORMAT:
                self._migrate()
            if self.state.purge_before:
                self._purge()
            self._checkpoint_image_count = self.state.image_count
        except BaseException as error:
            self._abort(error)
            raise
        return self

    def __exit__(
        self, error_class: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is not None:
            self._abort(error)
            return
        self._stop_committer()
        self._raise_commit_error()
        self.run.outcome = RunOutcome.FINISHED
        expired_names = self._track_unreferenced_files()
        self._commit(release_lease=True)
        if self._moves:
            add_moves(self.store.storage, self._moves)
        delete_files(self.store.storage, expired_names)
        if self._is_checkpoint_due_at_exit():
            self.store.write_checkpoint()
        else:
            truncate_log(self.store.storage)

    def record(self, change: Commit) -> None:
        """Apply a change to `state` now, and commit it atomically within `COMMIT_SECONDS`.

        Entries of erased images are dropped from the change.
        """
        self._raise_commit_error()
        erased = self.state.erased
        if erased:
            # The change can itself add the URL of a file that turned out to be a copy of an erased image.
            erased = erased | change.erased if change.erased else erased
            change = self._redact_change(change, erased)
        if history := find_displaced_history(self.state, change, erased).encode():
            change = replace(change, history=change.history | history)
        with self._lock:
            self._add_change(change)
            if self._is_checkpoint_due_during_run():
                self._commit()
                self.store.write_checkpoint()
                self._checkpoint_image_count = self.state.image_count

    def record_merge(self, change: Commit, moves: dict[str, Move]) -> None:
        """Record a merged array. The arrays that are keys of `moves` are deleted when the run ends."""
        self.record(replace(change, scan_records=self.state.scan_records))
        self._moves |= moves

    def commit_snapshot(self, snapshot: Commit) -> None:
        """Replace the whole state in one commit, then delete everything that only earlier states used.

        If the process is killed after the commit, the next writer completes the deletion.

        Parameters
        ----------
        snapshot : Commit
            The result of `State.build_snapshot`, with any changes.
        """
        with self._lock:
            snapshot = replace(snapshot, unreferenced={}, purge_before=self.state.number + 1)
            self._append(snapshot, release_lease=False)
            self.state.apply(snapshot)
        self._purge()

    def _add_change(self, change: Commit) -> None:
        self._pending_changes.append(change)
        self.state.apply(change)

    def _is_checkpoint_due_during_run(self) -> bool:
        store = self.store
        # An image and its features are two rows, so this is a quarter of the store.
        max_row_count = max(_MIN_CHECKPOINT_ROW_COUNT_DURING_RUN, self._checkpoint_image_count // 2)
        return (
            store.records_since_checkpoint >= _MAX_RECORD_COUNT_DURING_RUN
            or store.rows_since_checkpoint > max_row_count
        )

    def _is_checkpoint_due_at_exit(self) -> bool:
        store = self.store
        max_record_count = min(
            _MAX_RECORD_COUNT_AT_EXIT, store.checkpoint_bytes / _CHECKPOINT_BYTES_PER_RECORD
        )
        return (
            store.is_repairing
            or store.records_since_checkpoint >= max_record_count
            or store.rows_since_checkpoint
            > min(_MAX_ROW_COUNT_AT_EXIT, self.state.image_count // _IMAGES_PER_REPLAYED_ROW)
        )

    def _migrate(self) -> None:
        migration = plan_migration(self.store, self.previous_number + 1)
        with self._lock:
            self._add_change(migration.change)
            self._commit()
        write_root_metadata(self.store.storage, migration.root_metadata)
        self.store.format = FORMAT
        self.has_leftover_work = True

    def _redact_change(self, change: Commit, erased: ErasedImages) -> Commit:
        redacted = redact_commit(change, erased)
        dropped_urls = change.skipped_files.keys() - redacted.skipped_files.keys()
        redacted.skipped_files.update(dict.fromkeys(dropped_urls & self.state.skipped_files.keys()))
        return redacted

    def _acquire_lease(self) -> None:
        while True:
            self.store.refresh()
            lease.check_not_busy(self.store)
            self.previous_number = self.state.number
            previous_run = self.state.runs.get(max(self.state.runs, default=0))
            self.run.number = previous_run.number + 1 if previous_run else 1
            self.has_leftover_work = previous_run is not None and previous_run.outcome != RunOutcome.FINISHED
            recovery = Commit()
            if self.store.lost_records_message:
                logger.warning("%s", self.store.lost_records_message)
                recovery = plan_recovery(self.store)
            self._pending_changes = [recovery]
            with suppress(StoreBusyError):
                self._commit()
                self.state.apply(recovery)
                return

    def _purge(self) -> None:
        storage = self.store.storage
        unreferenced_names = self.store.find_unreferenced_files()
        # A successful commit proves that no other writer could have created any of the listed files.
        self._commit()
        if self.state.erased:
            write_erased_copy(storage, self.state.erased)
            purge_attachments(storage, self.state.erased)
            purge_duplicate_files(storage, {row.content_hash for row in self.state.images.values()})
        delete_files(storage, unreferenced_names)
        with self._lock:
            self._commit()
            self.store.write_checkpoint()
            self._add_change(Commit(purge_before=0))
            self._commit()

    def _abort(self, error: BaseException) -> None:
        self._stop_committer()
        self.run.outcome = RunOutcome.FAILED if isinstance(error, Exception) else RunOutcome.INTERRUPTED
        # A second error must not hide the first.
        with suppress(StoreError):
            self._raise_commit_error()
            self._commit(release_lease=True)

    def _stop_committer(self) -> None:
        self._is_closing.set()
        self._committer.join()

    def _raise_commit_error(self) -> None:
        if self._commit_error:
            raise self._commit_error

    def _commit_periodically(self) -> None:
        while not self._is_closing.wait(COMMIT_SECONDS):
            is_renewal_due = time.time() - self.run.updated > lease.LEASE_SECONDS / 3
            if self._pending_changes or is_renewal_due:
                try:
                    self._commit()
                except StoreError as error:
                    self._commit_error = error
                    return

    def _commit(self, *, release_lease: bool = False) -> None:
        with self._lock:
            self._append(merge_commits(self._pending_changes), release_lease=release_lease)

    def _append(self, commit: Commit, *, release_lease: bool) -> None:
        self.run.updated = time.time()
        commit.runs = [*commit.runs, self.run]
        commit.lease = None if release_lease else lease.create_lease(self._lease_token)
        if not self.store.append(commit):
            raise StoreBusyError(
                f"Another run has taken over {self.store.url}, so this run stops. Its committed work is kept."
            )
        self.state.runs[self.run.number] = self.run
        self._pending_changes = []

    def _track_unreferenced_files(self) -> list[str]:
        """Record when each file became unreferenced, and return those that are due for deletion."""
        state = self.state
        self.record(Commit(blocks=dict.fromkeys(state.find_superseded_blocks())))
        names = self.store.find_unreferenced_files()
        # Readers of a merged array follow its move. An earlier run may have been killed before deleting it.
        moved_names = names & {f"arrays/{name}" for name in self._moves}
        if names - moved_names:
            moved_names |= names & {f"arrays/{name}" for name in read_moves(self.store.storage)}
        names -= moved_names
        new_names = names - state.unreferenced.keys()
        deleted_names = state.unreferenced.keys() - names
        now = time.time()
        self.record(Commit(unreferenced=dict.fromkeys(deleted_names) | dict.fromkeys(new_names, now)))
        expired = [
            name for name, since in state.unreferenced.items() if now - since > KEEP_UNREFERENCED_SECONDS
        ]
        if state.erased:
            # Workers of a superseded run can write erased pixels. No reader uses an uncommitted array.
            expired += [name for name in new_names if name.removeprefix("arrays/") not in state.arrays]
        return [*expired, *moved_names]
