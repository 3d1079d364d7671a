"""Integrity checks that read a whole store."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from jobs.store.arrays import open_array
from jobs.store.commit_log import Store
from jobs.store.errors import DamagedArrayError, RetiredArrayError

_READ_THREAD_COUNT = 2


def find_damage(store: Store) -> dict[str, str]:
    """Return an error message for each damaged log record and array, by name."""
    return store.find_damaged_records() | find_damaged_arrays(store)


def find_damaged_arrays(store: Store) -> dict[str, str]:
    """Return an error message for each referenced array that fails its checks, by array name."""

    def verify_array(name: str) -> str | None:
        try:
            with suppress(RetiredArrayError):
                open_array(store, name)[...]
        except DamagedArrayError as error:
            return str(error)
        return None

    names = sorted(store.state.get_referenced_arrays())
    with ThreadPoolExecutor(_READ_THREAD_COUNT) as pool:
        messages = pool.map(verify_array, names)
        return {name: message for name, message in zip(names, messages, strict=True) if message is not None}
