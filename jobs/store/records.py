"""The records of the commit log.

These classes define the store's format (see docs/store.md). msgspec ignores unknown keys, so a stored field
name must never change: rename an attribute only together with `field(name=...)`.
"""

from enum import StrEnum
from typing import Any

from msgspec import Struct, field

from jobs.schema.annotation import Annotation
from jobs.store.erased import ErasedImages

FORMAT = 3


class Origin(Struct, frozen=True, omit_defaults=True, gc=False):
    """The files that an image was read from, with their versions (size and time, or ETag) at that time."""

    url: str
    file_version: str = field(name="stamp")
    mask_url: str = ""
    mask_file_version: str = field(default="", name="mask_stamp")


class ImageRow(Struct, frozen=True, omit_defaults=True, gc=False):
    """A stored image."""

    id: str
    origin: Origin
    content_hash: str
    perceptual_hash: bytes
    width: int
    height: int
    orientation: int
    shape: tuple[int, int]
    """Height and width at the working size."""
    array: str
    """Name of the pixel array that holds the image."""
    index: int
    """Index of the image in that array."""
    first_run_number: int = field(name="arrival")
    """Number of the run that first ingested this ID."""
    annotation: Annotation
    mask_hash: str = ""
    """Empty if the fourth plane holds no mask."""
    withheld_mask: str = ""
    """Hash of a mask that belongs to the image that this one replaced."""
    label_withheld: bool = False
    """Whether the annotation's diagnosis belongs to the image that this one replaced."""
    reader_version: int = 1
    """Version of the decoder that last read the image file."""
    mask_reader_version: int = 1
    """Version of the decoder that last read the mask file."""

    def get_label(self, task: str) -> bool | None:
        """Return the label in a binary task."""
        return None if self.label_withheld else getattr(self.annotation, task)


class SkippedFile(Struct, frozen=True, omit_defaults=True, gc=False):
    """A file that produced no row. It is not read again until it changes."""

    id: str
    origin: Origin
    reason: str = ""
    """Why the file failed. Empty for a duplicate."""
    retry: bool = False
    compared_with: str = ""
    """Content hash of the row that the file duplicates or conflicts with."""
    reader_version: int = 1
    """Version of the decoder that last read the file."""

    @property
    def is_duplicate(self) -> bool:
        """Whether the file is another copy of its ID's stored image, which is not a failure."""
        return not self.reason


class ArrayInfo(Struct, frozen=True, gc=False):
    """The values that an array's two files are checked against."""

    shard_bytes: int
    metadata_crc: int


class Quality(Struct, frozen=True, omit_defaults=True, gc=False):
    """The stored form of `features.lesion.Quality`."""

    mask_source: str
    area: float
    confidence: float | None = None
    low_confidence: bool = False
    cut_by_frame: bool = False
    tiny: bool = False
    several_pieces: bool = False
    grayscale: bool = False


class Recipe(Struct, frozen=True):
    """The settings and library versions that one family's columns were computed with."""

    depends_on: dict[str, Any]
    columns: list[str]
    libraries: dict[str, str]


class FeatureBlock(Struct, frozen=True):
    """One array of features. Its columns are those of `recipes`, in that order."""

    array: str
    recipes: dict[str, str]
    """Recipe key by family."""
    ids: list[str]
    inputs: list[str]
    """Input key of each row, as computed by `Fingerprints.compute_input_key`. Empty if invalidated."""
    quality: list[Quality]


class ExtractionFailure(Struct, frozen=True):
    """A stored image that produced no features. It is retried when its input or a recipe changes."""

    id: str
    input: str
    recipes: dict[str, str]
    reason: str
    retry: bool = False


class SourceLocations(Struct, frozen=True):
    """The locations that later runs scan again."""

    sources: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    found_tables: tuple[str, ...] = ()
    """Label tables discovered inside the sources, recorded to detect when one disappears."""


class Lease(Struct, frozen=True):
    """The process that is writing to the store. Times are Unix timestamps."""

    token: str
    host: str
    pid: int
    process_started: float
    expires: float


class RunOutcome(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    KILLED = "killed"
    """Never stored: reported for a running run whose lease is no longer held."""


class Run(Struct):
    """The progress and totals of one command. The stored field names are keys of `status --json`."""

    number: int
    command: str
    host: str
    started: float
    versions: dict[str, str]
    updated: float = 0.0
    outcome: RunOutcome = RunOutcome.RUNNING
    stage: str = ""
    done: int = 0
    total: int = 0
    dashboard: str = ""
    ingested: int = 0
    measured: int = 0
    failed: int = 0
    gone: int = 0
    computed: dict[str, int] = {}
    cpu_seconds: dict[str, float] = {}


class Commit(Struct, omit_defaults=True):
    """A change to the store's state. In each mapping, a value of None removes the entry."""

    number: int = 0
    lease: Lease | None = None
    runs: list[Run] = []
    settings: dict[str, Any] | None = None
    locations: SourceLocations | None = field(default=None, name="places")
    arrays: dict[str, ArrayInfo] = {}
    images: dict[str, ImageRow | None] = {}
    """By image ID."""
    skipped_files: dict[str, SkippedFile | None] = field(default_factory=dict, name="set_aside")
    """By file URL."""
    exclusions: dict[str, str | None] = field(default_factory=dict, name="ruled_out")
    """Exclusion reason by image ID, stored or not. Persists after the label table is deleted."""
    recipes: dict[str, Recipe] = {}
    """By recipe key."""
    blocks: dict[str, FeatureBlock | None] = {}
    """By array name, oldest first."""
    extraction_failures: dict[str, ExtractionFailure | None] = field(default_factory=dict, name="unmeasured")
    """By image ID."""
    unreferenced: dict[str, float | None] = {}
    """Unix time at which each file or array was first seen to be unreferenced."""
    history: dict[str, str | None] = {}
    """What earlier states held about pruned and replaced images, as JSON text that only erasure decodes."""
    erased: ErasedImages | None = None
    """Digests to add to those of earlier erasures."""
    is_snapshot: bool = False
    """Whether the commit holds the whole state and replaces all earlier records."""
    purge_before: int | None = None
    """Number of the snapshot whose predecessors must still be purged, or 0 once they have been."""
    compacted_into: int | None = None
    """In a tombstone, the number of the snapshot that replaced this record."""
    scan_records: list[bytes] | None = None
    """Encrypted results of scans that find nothing to change in the rows as of this commit, newest first."""

    def get_scan_records(self, previous: list[bytes] | None) -> list[bytes] | None:
        """Return the scan records after this commit. Any change to a scan's inputs discards `previous`."""
        if self.scan_records is not None:
            return self.scan_records
        if self.images or self.skipped_files or self.exclusions or self.erased or self.is_snapshot:
            return []
        return previous
