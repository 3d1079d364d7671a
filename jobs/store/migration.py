"""The migration from formats 1 and 2, in which no log record is ever deleted.

A writer of those formats learns that it was superseded only by finding its next record number taken. The
numbers that such a writer could still try to use are therefore kept for good, as *fences*.
"""

from dataclasses import dataclass

from jobs.store.commit_log import Store
from jobs.store.history import ImageHistory
from jobs.store.records import FORMAT, Commit
from jobs.store.root_metadata import RootMetadata


@dataclass(frozen=True)
class Migration:
    """What must be stored before the first record is deleted."""

    change: Commit
    """The history of pruned and replaced images. It is committed first."""
    root_metadata: RootMetadata


def plan_migration(store: Store, lease_number: int) -> Migration:
    """Read the whole log of a store. `lease_number` is the record with which this run took the lease."""
    history = ImageHistory()
    # A run of an earlier release that had just read the log would write this number next.
    fences = {lease_number}
    previous_lease = None
    for commit in store.read_history():
        history.add_commit(commit, store.state)
        if previous_lease and commit.lease and commit.lease.token != previous_lease.token:
            fences.add(commit.number)
        previous_lease = commit.lease
    return Migration(Commit(history=history.encode()), RootMetadata(FORMAT, tuple(sorted(fences))))
