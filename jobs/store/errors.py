"""Exceptions raised by the store."""

from jobs.errors import UserError


class StoreError(UserError):
    """The store cannot be read or written."""


class StoreBusyError(StoreError):
    """Another run holds the lease, or has taken it over from this run."""


class DamagedArrayError(StoreError):
    """An array does not match the length or checksum that was committed for it."""


class RetiredArrayError(StoreError):
    """A reader's array has been deleted, because a later commit no longer uses it."""


class StoreGoneError(StoreError):
    """The store disappeared while it was open, for example because its file system was unmounted."""

    @classmethod
    def from_url(cls, url: str) -> "StoreGoneError":
        return cls(
            f"The store {url} is gone: it was unmounted, moved or deleted while in use. "
            "Restore it and run again: committed work is kept."
        )
