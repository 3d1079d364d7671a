"""What a worker computes for one image in `jobs.predict`. Workers import this module, so keep it light."""

from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from features.computation import compute_features
from features.quality import Quality
from jobs.archive.images.decoding import DecodedImage
from jobs.settings.model import Settings


@dataclass(frozen=True)
class ImageFeatures:
    """An image's feature row and quality, its original size in pixels, and working size / original size."""

    values: NDArray[np.float32]
    quality: Quality
    width: int
    height: int
    scale: float

    def describe_image(self) -> dict[str, object]:
        """Return the size and quality columns, named as in a store's table."""
        return {"width": self.width, "height": self.height, "scale": self.scale, **asdict(self.quality)}


def compute_image_features(settings: Settings, image: DecodedImage) -> ImageFeatures:
    """Compute the values that extraction would store, or raise the error that it would record."""
    batch = compute_features([(image.rgb, image.mask)], settings.families, settings)
    if batch.failures:
        raise batch.failures[0].error
    scale = max(image.rgb.shape[:2]) / max(image.width, image.height)
    return ImageFeatures(batch.values[0], batch.qualities[0], image.width, image.height, scale)
