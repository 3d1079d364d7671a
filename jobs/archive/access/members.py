"""Files inside a container other than a zip."""

from jobs.archive.catalog import FileRef


class TarMember(FileRef, frozen=True, kw_only=True, gc=False, tag=2):
    """A file in a tar. `locator` is the location of the tar, with any credentials."""

    data_offset: int
    """Offset in the uncompressed tar."""
    size: int


class Hdf5Member(FileRef, frozen=True, kw_only=True, gc=False, tag=3):
    """An encoded image in an HDF5 file. `locator` is the location of that file, with any credentials."""

    dataset_name: str
    byte_range: tuple[int, int] | None
    """Where the image is, if it is stored contiguously and uncompressed."""


class GeneratedTable(FileRef, frozen=True, kw_only=True, gc=False, tag=4):
    """A CSV table that was assembled from other files while they were listed."""

    content: bytes
