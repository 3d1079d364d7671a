"""A Dask preload that delays each array write, so that a test can interrupt a run in mid-stage."""

import time

_DELAY_SECONDS = 0.08


def dask_setup(worker):
    from jobs.store import arrays

    write_array = arrays._write_array

    def write_array_slowly(*arguments, **options):
        time.sleep(_DELAY_SECONDS)
        return write_array(*arguments, **options)

    arrays._write_array = write_array_slowly
