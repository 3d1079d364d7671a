"""The numba decorator for compiled loops, and the disk cache of their machine code."""

import getpass
import hashlib
import logging
import os
import platform
import stat
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import EnumType
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

_PACKAGE_DIRECTORY = Path(__file__).parent
_loaded_cache_keys: set[str] = set()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function with numba on its first call, and cache the machine code on disk.

    The compiled function releases the GIL. Division by zero gives inf or NaN, as in NumPy. Floating-point
    sums are never reordered, so values do not depend on the processor's vector width.

    Parameters
    ----------
    function : callable
        A module-level function that numba can compile in nopython mode.

    Returns
    -------
    callable
        The numba dispatcher, which other kernels can call.
    """
    numba: Any = import_module("numba")

    cache_key = _compute_cache_key(function, bool(numba.config.BOUNDSCHECK))
    # numba reads CACHE_DIR at decoration time and has no argument for it.
    original_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(get_cache_directory() / cache_key)
    try:
        dispatcher = numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    finally:
        numba.config.CACHE_DIR = original_directory
    dispatcher.cache_key = cache_key
    _loaded_cache_keys.add(cache_key)
    return dispatcher


def is_numba_loaded() -> bool:
    """Return whether this process has imported numba, which takes longer than decoding a few images."""
    return "numba" in sys.modules


def _compute_cache_key(function: Callable[..., Any], is_bounds_checked: bool) -> str:
    """Hash the kernel's source file, and the kernels, numeric constants and enums that the file imports.

    numba inlines those imports, but invalidates its cache only when the kernel's own file changes.
    """
    dependencies = [
        (name, getattr(value, "cache_key", value))
        for name, value in function.__globals__.items()
        if (hasattr(value, "py_func") and value.__module__ != function.__module__)
        or (name.isupper() and isinstance(value, int | float))
    ]
    dependencies += [
        (name, list(value)) for name, value in function.__globals__.items() if isinstance(value, EnumType)
    ]
    paths = (function.__code__.co_filename, __file__, _PACKAGE_DIRECTORY / "simd.py")
    source = b"".join(Path(path).read_bytes() for path in paths)
    return hashlib.sha256(source + repr((dependencies, is_bounds_checked)).encode()).hexdigest()[:16]


@cache
def get_cache_directory() -> Path:
    """Return the first writable of NUMBA_CACHE_DIR, the package, the user's cache and a private directory."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    candidates = [_PACKAGE_DIRECTORY / "__pycache__" / "kernels"]
    if os.path.isabs(user_cache):
        candidates.append(Path(user_cache, "dermascale", "kernels"))
    if numba_cache := os.environ.get("NUMBA_CACHE_DIR"):
        candidates.insert(0, Path(numba_cache, "dermascale").absolute())
    for directory in candidates:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
        except OSError:
            continue
        return directory
    return _make_private_directory()


def _make_private_directory() -> Path:
    """Return a temporary directory that no other user can write, because cached code is executed."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    directory = Path(tempfile.gettempdir(), f"dermascale-kernels-{user}")
    if not os.path.lexists(directory):
        directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if stat.S_ISDIR(status.st_mode) and status.st_uid == user and not status.st_mode & 0o077:
        return directory
    return Path(tempfile.mkdtemp(prefix="dermascale-kernels-"))


def is_compiled(families: Iterable[str]) -> bool:
    """Return whether `features.warm_up` has compiled these families, without importing numba."""
    return all(_get_marker_path(name).exists() for name in families)


def mark_compiled(families: Iterable[str]) -> None:
    """Create the marker files that `is_compiled` checks."""
    for name in families:
        _get_marker_path(name).touch()


def _get_marker_path(family: str) -> Path:
    return get_cache_directory() / f"{family}-{_compute_build_hash()}.ready"


@cache
def _compute_build_hash() -> str:
    sources = (path.read_bytes() for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py")))
    kernel_sources = b"".join(source for source in sources if b"@kernel" in source or b"@intrinsic" in source)
    toolchain = repr((str(_PACKAGE_DIRECTORY), sys.version, version("numba"), platform.machine())).encode()
    return hashlib.sha256(toolchain + kernel_sources).hexdigest()[:16]


def export_cache() -> dict[str, bytes]:
    """Return the cache files of this process's kernels by relative path. Call `features.warm_up` first."""
    root = get_cache_directory()
    # Machine code, then its indexes, then the markers: no file is imported before one that it refers to.
    paths = [
        path
        for extension in ("nbc", "nbi")
        for cache_key in _loaded_cache_keys
        for path in root.glob(f"{cache_key}/*/*.{extension}")
    ]
    paths.extend(root.glob(_get_marker_path("*").name))
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def import_cache(files: dict[str, bytes]) -> None:
    """Add files from `export_cache`. numba still recompiles if the processor or the install path differs."""
    root = get_cache_directory().resolve()
    for relative_path, content in files.items():
        path = (root / relative_path).resolve()
        if not path.is_relative_to(root):
            raise ValueError(f"path {relative_path!r} is outside the kernel cache directory {root}")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_name(f"{uuid.uuid4().hex}.partial")
            temporary_path.write_bytes(content)
            temporary_path.replace(path)


@contextmanager
def announce_compiling() -> Iterator[None]:
    """Log one message per process if numba compiles a kernel inside the block, to explain the delay."""
    from numba.core import event

    class CompilationListener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            _log_compilation_once()

        def on_end(self, _: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", CompilationListener()):
        yield


@cache
def _log_compilation_once() -> None:
    logging.getLogger("dermascale.features").warning(
        "Compiling the feature kernels. This takes under a minute, and the result is cached."
    )


def use_one_thread() -> None:
    """Disable the thread pools of OpenCV and BLAS.

    This affects the whole process. Call it in worker processes that already run in parallel.
    """
    import cv2
    from threadpoolctl import threadpool_limits

    cv2.setNumThreads(0)
    threadpool_limits(1)
