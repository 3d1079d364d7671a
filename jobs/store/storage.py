"""The file operations that a store needs, on a local file system or behind an fsspec URL."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

from jobs.store.errors import StoreError, StoreGoneError

ROOT_METADATA = "zarr.json"
"""The file that marks a directory as a store."""
TEMPORARY_PREFIX = ".unfinished-"
OUTAGE_SECONDS = 180
"""Timeout for retrying requests to a server that has stopped responding."""

# Other fsspec back ends emulate exclusive creation with a check and a write, which two writers can both pass.
_CONDITIONAL_WRITE_SCHEMES = ("s3", "s3a", "gs", "gcs", "abfs", "az")
_DELETE_THREAD_COUNT = 8
_PROBE_NAME = ".conditional-write-probe"
_CREDENTIALS = re.compile(
    r"""
    \w\w:/+[^/]*:.*@              # key:secret@, where the secret may contain "/" or "@"
    | (?:https?|s3a?)://[^/]*@    # token@
    | ://.*\?                     # a query, which may be a signature
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)

T = TypeVar("T")
ByteRange = tuple[int, int]
"""The start and the exclusive stop."""


class StorageBackend(Protocol):
    """File access to one store. Names are relative to the store's root and separated by `/`."""

    url: str

    def read(self, names: list[str]) -> list[bytes | None]:
        """Return the contents of each file, or None for a file that does not exist."""

    def read_ranges(self, name: str, ranges: list[ByteRange]) -> list[bytes | None]:
        """Return parts of one file. A part is short or None if the file is short or does not exist."""

    def create(self, name: str, data: bytes) -> bool:
        """Create a file atomically and durably. Return False if the name already exists."""

    def replace(self, name: str, data: bytes) -> None:
        """Create or overwrite a file atomically and durably."""

    def list_directory(self, directory: str) -> list[str]:
        """Return the entry names of a directory, which need not exist."""

    def delete(self, name: str) -> None:
        """Delete a file or a directory tree, which need not exist."""

    def check_exclusive_create(self) -> None:
        """Raise StoreError unless `create` lets exactly one of several concurrent writers succeed."""


def open_storage(store: str | os.PathLike[str]) -> StorageBackend:
    """Return the back end for a store location, without accessing it.

    Parameters
    ----------
    store : str or path-like
        A local path or an fsspec URL.

    Raises
    ------
    StoreError
        If the URL contains credentials, or its protocol is unavailable.
    """
    location = os.fspath(store)
    if _CREDENTIALS.search(location):
        raise StoreError(
            "The store's URL contains credentials or a query, which would be written to logs. "
            "Pass credentials through environment variables or fsspec's configuration."
        )
    location = location.removeprefix("file://").removeprefix("local://")
    return RemoteStorage(location) if "://" in location else LocalStorage(location)


def read_directory(storage: StorageBackend, directory: str, suffix: str) -> dict[str, bytes]:
    """Return the contents of the files that end in `suffix`, by sorted name.

    Another process may concurrently combine files into a new one and delete them.
    """
    previous_names = None
    while True:
        filenames = sorted(storage.list_directory(directory))
        names = [f"{directory}/{filename}" for filename in filenames if filename.endswith(suffix)]
        contents = storage.read(names)
        if None not in contents or names == previous_names:
            return {name: data or b"" for name, data in zip(names, contents, strict=True)}
        previous_names = names


def delete_files(storage: StorageBackend, names: Iterable[str]) -> None:
    """Delete files or directory trees concurrently, in no particular order."""
    with ThreadPoolExecutor(_DELETE_THREAD_COUNT) as pool:
        list(pool.map(storage.delete, names))


class LocalStorage:
    """A store in a local or mounted directory."""

    def __init__(self, path: str) -> None:
        self._root = Path(path).expanduser().absolute()
        self.url = str(self._root)

    def read(self, names: list[str]) -> list[bytes | None]:
        return [self._read_file(name) for name in names]

    def read_ranges(self, name: str, ranges: list[ByteRange]) -> list[bytes | None]:
        return [self._read_file(name, start, stop - start) for start, stop in ranges]

    def create(self, name: str, data: bytes) -> bool:
        with self._stage_file(name, data) as temporary_path:
            try:
                os.link(temporary_path, self._root / name)
            except FileExistsError:
                # NFS reports a successful link as a conflict if the first reply was lost.
                return temporary_path.samefile(self._root / name)
        return True

    def replace(self, name: str, data: bytes) -> None:
        with self._stage_file(name, data) as temporary_path:
            temporary_path.replace(self._root / name)

    def list_directory(self, directory: str) -> list[str]:
        with self._convert_errors("list", directory), suppress(FileNotFoundError, NotADirectoryError):
            return os.listdir(self._root / directory)
        return []

    def delete(self, name: str) -> None:
        path = self._root / name
        with self._convert_errors("delete", name), suppress(FileNotFoundError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
            _sync_directory(path.parent)

    def check_exclusive_create(self) -> None:
        """Do nothing: link(2) is exclusive, and fails on a file system without hard links."""

    def _read_file(self, name: str, start: int = 0, length: int = -1) -> bytes | None:
        with self._convert_errors("read", name):
            with suppress(FileNotFoundError, NotADirectoryError), (self._root / name).open("rb") as file:
                file.seek(start)
                return file.read(length)
            self._check_root_exists(name)
        return None

    @contextmanager
    def _stage_file(self, name: str, data: bytes) -> Iterator[Path]:
        """Yield a synced temporary file next to `name`, then remove it and sync the directory."""
        directory = (self._root / name).parent
        temporary_path = directory / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex}"
        with self._convert_errors("write", name):
            if name == ROOT_METADATA:
                self._root.parent.mkdir(parents=True, exist_ok=True)
                _make_directory(self._root)
            self._check_root_exists(name)
            # One level at a time, so that a root that has just been unmounted is never recreated.
            for parent in reversed(Path(name).parents[:-1]):
                _make_directory(self._root / parent)
            try:
                with temporary_path.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                yield temporary_path
            finally:
                temporary_path.unlink(missing_ok=True)
            _sync_directory(directory)
            self._check_root_exists(name)

    def _check_root_exists(self, accessed_name: str) -> None:
        if accessed_name != ROOT_METADATA and not (self._root / ROOT_METADATA).exists():
            raise StoreGoneError.from_url(self.url)

    @contextmanager
    def _convert_errors(self, operation: str, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if operation == "write" and isinstance(error, FileNotFoundError):
                self._check_root_exists(name)
            raise StoreError(
                f"Cannot {operation} {self._root / name}: {error.strerror}. "
                "Fix the cause and run again: finished work is kept."
            ) from error


def _make_directory(directory: Path) -> None:
    if not directory.exists():
        directory.mkdir(exist_ok=True)
        _sync_directory(directory.parent)


def _sync_directory(directory: Path) -> None:
    if os.name == "nt":  # Windows cannot open a directory, and journals directory entries.
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class RemoteStorage:
    """A store behind an fsspec URL. Requests are retried during a server outage."""

    def __init__(self, url: str) -> None:
        import fsspec

        self.url = url.rstrip("/")
        # With a higher `max_concurrency`, s3fs sends a HEAD request before every GET.
        options = {"max_concurrency": 1} if self.url.startswith(("s3://", "s3a://")) else {}
        try:
            # A cached listing would hide the commits of other writers.
            self._filesystem, self._root = fsspec.url_to_fs(self.url, use_listings_cache=False, **options)
        except (ImportError, ValueError, OSError) as error:
            raise StoreError(f"Cannot open {self.url}: {error}") from error
        self._has_responded = False

    def read(self, names: list[str]) -> list[bytes | None]:
        return self._get_objects(names, [None] * len(names), [None] * len(names)) if names else []

    def read_ranges(self, name: str, ranges: list[ByteRange]) -> list[bytes | None]:
        starts, stops = map(list, zip(*ranges, strict=True))
        return self._get_objects([name] * len(ranges), starts, stops)

    def create(self, name: str, data: bytes) -> bool:
        path = f"{self._root}/{name}"

        def put_if_absent() -> bool:
            try:
                self._filesystem.pipe_file(path, data, mode="create")
            except OSError as error:
                if not (isinstance(error, FileExistsError) or "PreconditionFailed" in repr(error.__cause__)):
                    raise
                # If a response was lost, the retried request conflicts with its own first attempt.
                return bool(self._filesystem.cat_file(path) == data)
            return True

        return self._call_with_retries("write", name, put_if_absent)

    def replace(self, name: str, data: bytes) -> None:
        self._call_with_retries(
            "write", name, lambda: self._filesystem.pipe_file(f"{self._root}/{name}", data)
        )

    def list_directory(self, directory: str) -> list[str]:
        def list_objects() -> list[str]:
            with suppress(FileNotFoundError):
                paths = self._filesystem.ls(f"{self._root}/{directory}".rstrip("/"), detail=False)
                return [name for path in paths if (name := path.rpartition("/")[2])]
            return []

        return self._call_with_retries("list", directory, list_objects)

    def delete(self, name: str) -> None:
        def delete_objects() -> None:
            with suppress(FileNotFoundError):
                self._filesystem.rm(f"{self._root}/{name}", recursive=True)
                # A bulk delete succeeds even if it is denied for each of its objects.
                if self._filesystem.find(f"{self._root}/{name}"):
                    raise PermissionError("the server did not delete it")

        self._call_with_retries("delete", name, delete_objects)

    def check_exclusive_create(self) -> None:
        scheme = self.url.partition("://")[0]
        if scheme not in _CONDITIONAL_WRITE_SCHEMES:
            raise StoreError(
                f"Cannot write to {self.url}: {scheme}:// has no atomic create, so two runs could overwrite "
                "each other's commits. Use a local or mounted directory, or S3."
            )
        # The first write succeeds in a new store. At the latest the second must be rejected.
        if all(self.create(_PROBE_NAME, uuid.uuid4().bytes) for _ in range(2)):
            self.delete(_PROBE_NAME)
            raise StoreError(
                f"Cannot write to {self.url}: conditional writes (If-None-Match) are ignored, so two runs "
                "could overwrite each other's commits. Upgrade s3fs and botocore, or the server."
            )

    def _get_objects(self, names: list[str], starts: list[Any], stops: list[Any]) -> list[bytes | None]:
        def request_objects() -> list[bytes | None]:
            paths = [f"{self._root}/{name}" for name in names]
            responses = self._filesystem.cat_ranges(paths, starts, stops, on_error="return")
            for response in responses:
                if isinstance(response, Exception) and not _is_absent(response):
                    raise response
            return [None if isinstance(response, Exception) else response for response in responses]

        return self._call_with_retries("read", names[0], request_objects)

    def _call_with_retries(self, operation: str, name: str, request: Callable[[], T]) -> T:
        import tenacity

        # If the server has never responded, a wrong address is more likely than an outage.
        retrying = tenacity.Retrying(
            stop=tenacity.stop_after_delay(OUTAGE_SECONDS if self._has_responded else 0),
            wait=tenacity.wait_random_exponential(max=10),
            retry=tenacity.retry_if_exception_type(Exception)
            & tenacity.retry_if_not_exception_type((PermissionError, FileNotFoundError)),
            reraise=True,
        )
        try:
            result = retrying(request)
        except Exception as error:
            raise StoreError(
                f"Cannot {operation} {self.url}/{name}: {error}. "
                "Check the server, the bucket and the credentials, and run again: finished work is kept."
            ) from error
        self._has_responded = True
        return result


def _is_absent(error: Exception) -> bool:
    """Return whether an object does not exist, or ends before the requested range."""
    return isinstance(error, FileNotFoundError) or "InvalidRange" in repr(error.__cause__)
