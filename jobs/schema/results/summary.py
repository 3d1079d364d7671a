"""The part of the result that the ingest, extract and status commands have in common."""

from typing import TypedDict


class ImageReason(TypedDict):
    id: str
    reason: str


class ContentSummary(TypedDict):
    """What a store holds. Excluded images count only towards `excluded`."""

    images: int
    labelled: int
    """Images with a label for the configured task."""
    melanomas: int
    masks: int
    """Images with a given mask."""
    excluded: int
    failed: list[ImageReason]
    """Files that could not be read, and images that produced no features."""
    conflicts: list[ImageReason]
    """Images whose labels contradict each other."""
    replaced: list[str]
    """IDs whose label or mask is withheld because a different image replaced the file."""
