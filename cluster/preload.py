"""Dask preload for local workers."""

import signal

from cluster.garbage_collection import defer_full_collections


def dask_setup(worker: object) -> None:
    # SIGINT reaches the whole process group, and only the client handles it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    defer_full_collections()
