"""The result of the erase command."""

from typing import TypedDict

from jobs.schema.results.summary import ImageReason


class ModelTraces(TypedDict):
    """An output directory that was made from images that are now erased."""

    directory: str
    command: str
    """The command that wrote the directory: train or evaluate."""
    images: int
    """Number of erased images that it holds traces of, over all erasures."""
    exists: bool
    """Whether the directory exists on this machine. If not, it may have been moved."""


class ErasureResult(TypedDict):
    store: str
    dry_run: bool
    erased: list[str]
    copies: list[str]
    """The IDs in `erased` that were not requested, but hold the same image as a requested ID."""
    already_erased: list[str]
    related: list[ImageReason]
    """Remaining images of the same patient or lesion, and remaining near-duplicates."""
    models: list[ModelTraces]
    rewritten_arrays: int
