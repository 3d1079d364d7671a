"""Settings that control how an image is prepared before any family measures it."""

from typing import Literal

from pydantic import Field

from features.section import Section


class CleanupSettings(Section):
    """Artifact removal and color correction. The steps run in the order of the fields."""

    hair: bool = True
    """Inpaint long, thin, dark lines: hairs and ruler marks."""
    glare: bool = False
    """Inpaint small specular reflections and the bright rims of gel bubbles."""
    denoise: bool = False
    """Apply a 3 x 3 median filter."""
    color: Literal["none", "grey_world", "shades_of_grey"] = "none"
    """Color constancy: scale the channels so that their means (`grey_world`) or their sixth-power means
    (`shades_of_grey`) are equal."""
    contrast: bool = False
    """Stretch the 1st to 99th intensity percentile over the full range."""


class PreparationSettings(Section):
    """Resampling, segmentation and cleanup."""

    size: int = Field(750, ge=32, le=4096)
    """Working size: the long side of every image is resampled to this many pixels."""
    stretch: bool = False
    """Stretch every image to `size` x `size` pixels before computing features, as the graph paper does."""
    segmenter: Literal["unet", "dbscan"] = "unet"
    """The segmentation method for images that have no mask."""
    segment_all: bool = False
    """Ignore given masks and segment every image."""
    cleanup: CleanupSettings = CleanupSettings()
    """Removal of hair, glare and noise, and color correction."""
