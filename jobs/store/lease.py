"""The writer's lease. It only avoids wasted work: correctness comes from exclusive record creation."""

import os
import socket
import time

import psutil

from jobs.store.commit_log import Store
from jobs.store.errors import StoreBusyError
from jobs.store.records import Lease

LEASE_SECONDS = 300.0
_START_TIME_TOLERANCE_SECONDS = 2.0


def create_lease(token: str) -> Lease:
    """Return a lease for this process that expires in `LEASE_SECONDS`."""
    return Lease(
        token=token,
        host=socket.gethostname(),
        pid=os.getpid(),
        process_started=psutil.Process().create_time(),
        expires=time.time() + LEASE_SECONDS,
    )


def is_lease_held(lease: Lease | None) -> bool:
    """Return whether the lease has not expired and its holder, if on this host, is still running."""
    if lease is None or lease.expires < time.time():
        return False
    if lease.host != socket.gethostname():
        return True
    try:
        holder = psutil.Process(lease.pid)
        # Process IDs are reused, and the reported start time shifts when the clock is adjusted.
        is_same_process = abs(holder.create_time() - lease.process_started) < _START_TIME_TOLERANCE_SECONDS
        return is_same_process and holder.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def check_not_busy(store: Store) -> None:
    """Raise StoreBusyError if another run holds the store's lease."""
    lease = store.state.lease
    if lease and is_lease_held(lease):
        raise StoreBusyError(
            f"Another run (process {lease.pid} on {lease.host}) is writing to {store.url}. Try again when it "
            f"ends. If it has crashed, its lease expires in {lease.expires - time.time():.0f} s."
        )
