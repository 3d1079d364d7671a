"""Process set-up and error classification that all worker tasks share."""

import ctypes
import platform
from collections.abc import Sequence
from functools import cache

import features
from features import kernels
from features.errors import NoLesion, Unavailable
from jobs.errors import UserError, convert_dependency_errors
from jobs.settings.model import Settings

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_warmed_up_keys: set[tuple[tuple[str, ...], str]] = set()


@cache
def configure_worker_process() -> None:
    """Limit this process to one compute thread, and make its allocator reuse freed memory."""
    kernels.use_one_thread()
    # Dask makes glibc return freed memory immediately, so every temporary array would page-fault again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # The second value holds a 40-megapixel image. Before version 2.35, glibc accepts only the first.
        for megabytes in (32, 128):
            libc.mallopt(_M_MMAP_THRESHOLD, megabytes * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)


def warm_up_worker(families: Sequence[str], settings: Settings) -> None:
    """Load the kernels of `families`, so that compilation does not count towards an image's timeout."""
    configure_worker_process()
    key = (tuple(families), settings.model_dump_json(exclude={"cluster"}))
    if key not in _warmed_up_keys:
        with convert_dependency_errors():
            features.warm_up(families, settings)
        _warmed_up_keys.add(key)


def compile_kernels(families: Sequence[str], settings: Settings) -> dict[str, bytes]:
    """Compile the kernels of `families`, and return the cache files by relative path."""
    warm_up_worker(families, settings)
    return kernels.export_cache()


def format_image_failure(error: Exception) -> str:
    """Return the failure reason to record for one image. An error that affects all images is raised."""
    if isinstance(error, Unavailable | UserError):
        raise UserError(str(error)) from error
    return str(error) if isinstance(error, NoLesion) else f"{type(error).__name__}: {error}"
