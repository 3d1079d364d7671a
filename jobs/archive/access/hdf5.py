"""Read HDF5 files that hold one encoded image per dataset, as that of ISIC 2024 does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from jobs.archive import filenames
from jobs.archive.access.errors import SourceUnavailableError, UnsupportedContainerError
from jobs.archive.access.filesystem import call_filesystem, format_file_revision, read_bytes
from jobs.archive.access.members import Hdf5Member
from jobs.archive.catalog import FileRef
from jobs.io.urls import CONTAINER_SEPARATOR, is_local, sanitize_location
from jobs.settings.archive import ArchiveSettings

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_MIN_IMAGE_BYTES = 64
_READ_BYTES = 1 << 20


def list_hdf5_members(location: str, archive_settings: ArchiveSettings) -> dict[str, FileRef]:
    """Return the byte datasets of the file at `location` by name. Raises `SourceUnavailableError`."""
    try:
        import h5py
    except ImportError:
        raise SourceUnavailableError(
            'HDF5 files need the hdf5 extra; in the source directory, run: pip install ".[hdf5]"'
        ) from None

    url_prefix = sanitize_location(location) + CONTAINER_SEPARATOR

    def read_index(filesystem: AbstractFileSystem, path: str) -> dict[str, FileRef]:
        revision = format_file_revision(filesystem.info(path))
        members: dict[str, FileRef] = {}

        def add_dataset(encoded_name: bytes) -> None:
            dataset = h5py.h5o.open(file.id, encoded_name)
            if not isinstance(dataset, h5py.h5d.DatasetID) or not _holds_bytes(dataset):
                return
            is_contiguous = not dataset.dtype.hasobject and (offset := dataset.get_offset()) is not None
            size = dataset.get_storage_size() if is_contiguous else 0
            dataset_name = encoded_name.decode(errors="replace")
            # The extension only classifies the member: its format is detected from its content.
            name = (
                dataset_name
                if filenames.strip_extension(dataset_name) != dataset_name
                else f"{dataset_name}.jpg"
            )
            members[name] = Hdf5Member(
                url_prefix + name,
                f"{size}:{revision}",
                dataset_name=dataset_name,
                byte_range=(offset, offset + size) if is_contiguous else None,
            )

        with _open_hdf5(filesystem, path, location) as file:
            h5py.h5o.visit(file.id, add_dataset)
        if not members:
            raise UnsupportedContainerError("it has no dataset that holds the bytes of one image file")
        return members

    return call_filesystem(location, read_index, archive_settings)


def read_hdf5_member(member: Hdf5Member, archive_settings: ArchiveSettings) -> bytes:
    """Fetch the bytes of one dataset. Raises `SourceUnavailableError`."""
    location = member.locator or member.url
    if member.byte_range:
        return read_bytes(location, archive_settings, member.byte_range)

    def read_dataset(filesystem: AbstractFileSystem, path: str) -> bytes:
        with _open_hdf5(filesystem, path, location) as file:
            dataset = file[member.dataset_name]
            return bytes(dataset[0] if dataset.dtype.hasobject and dataset.ndim else dataset[()])

    return call_filesystem(location, read_dataset, archive_settings)


def _holds_bytes(dataset: Any) -> bool:
    import h5py

    dtype = dataset.dtype
    if dataset.shape in ((), (1,)):
        return h5py.check_vlen_dtype(dtype) == "u1" or (
            dtype.kind in "SV" and dtype.itemsize >= _MIN_IMAGE_BYTES
        )
    return dataset.rank == 1 and dtype == "u1" and dataset.shape[0] >= _MIN_IMAGE_BYTES


@contextmanager
def _open_hdf5(filesystem: AbstractFileSystem, path: str, location: str) -> Iterator[Any]:
    import h5py

    with ExitStack() as stack:
        stream = stack.enter_context(
            filesystem.open(path, "rb", block_size=_READ_BYTES, cache_type="blockcache")
        )
        try:
            # HDF5's own driver lists a local file several times faster than a Python stream.
            file = h5py.File(path, locking=False) if is_local(location) else h5py.File(stream)
        except OSError as error:
            if "signature not found" in str(error):
                raise UnsupportedContainerError(
                    "it is not an HDF5 file; check its format and its name"
                ) from None
            raise SourceUnavailableError(
                f"it is not a complete HDF5 file ({error}); download it again"
            ) from None
        yield stack.enter_context(file)
