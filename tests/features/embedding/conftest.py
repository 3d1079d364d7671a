import numpy as np
import pytest

from features.lesion import Lesion


@pytest.fixture
def lesions():
    """Noisy disks of several sizes, in frames of several shapes."""
    rng = np.random.default_rng(0)

    def make_disk_lesion(height, width, radius):
        rows, columns = np.ogrid[:height, :width]
        mask = np.hypot(rows - 0.45 * height, columns - 0.55 * width) < radius
        noise = rng.integers(0, 60, (height, width, 3))
        image = np.where(mask[..., None], (90, 50, 30), (190, 150, 130)) + noise
        return Lesion(image.astype(np.uint8), mask)

    dimensions = [(60, 80, 20), (90, 70, 12), (64, 64, 30), (50, 120, 15), (70, 70, 9)]
    return [make_disk_lesion(*arguments) for arguments in dimensions]
