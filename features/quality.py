"""The quality record that accompanies each feature row. This module does not import NumPy."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Quality:
    """The origin of a lesion's mask, and flags that mark its features as doubtful.

    The field names are column names in exports and predictions.
    """

    mask_source: str
    """``"given"``, or the name of the segmenter."""
    area: float
    """Lesion area as a fraction of the frame."""
    confidence: float | None
    """The segmenter's confidence from 0 to 1, or None for a given mask."""
    low_confidence: bool
    cut_by_frame: bool
    tiny: bool
    several_pieces: bool
    grayscale: bool


QUALITY_FLAGS = tuple(field.name for field in fields(Quality) if field.type is bool)
"""The boolean fields of `Quality`. A row is ``flagged`` if any of them is true."""
