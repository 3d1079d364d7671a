"""Small synthetic masks and lesions with known properties."""

import numpy as np
from scipy import ndimage

from features.families import compute_family, get_columns
from features.lesion import Lesion
from features.settings import FeatureSettings

SKIN_RGB = np.array([215, 175, 155])
PIGMENT_RGB = np.array([105, 65, 45])


def make_disk_mask(shape, radius, center=None):
    y, x = np.indices(shape)
    center_y, center_x = center or (shape[0] // 2, shape[1] // 2)
    return np.hypot(y - center_y, x - center_x) <= radius


def make_smooth_noise(seed, shape, scale):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), scale, axes=(0, 1))
    return noise / noise.std()


def make_label_map(seed, shape=(50, 70), count=3, scale=1.5):
    """Return `count` irregular labels and background, with holes, islands and diagonal contacts."""
    noise = make_smooth_noise(seed, shape, scale)
    return np.digitize(noise, np.quantile(noise, np.arange(1, count + 1) / (count + 1))).astype(np.uint8)


def make_blob_mask(seed, shape=(120, 160), radius=42):
    """Return one irregular component without holes, in the center of the frame."""
    y, x = np.indices(shape)
    distance = np.hypot(y - shape[0] / 2, (x - shape[1] / 2) / 1.2) + 3 * make_smooth_noise(seed, shape, 8)
    labels = ndimage.label(distance < radius)[0]
    return ndimage.binary_fill_holes(labels == labels[shape[0] // 2, shape[1] // 2])


def make_image(mask, seed=0, blur=1.0, mottling=12.0):
    """Return an RGB image with mottled pigment on the mask and skin elsewhere."""
    coverage = ndimage.gaussian_filter(mask.astype(float), blur)[..., None]
    shape = (*mask.shape, 3)
    texture = mottling * make_smooth_noise(seed, shape, 4) * coverage + 3 * make_smooth_noise(
        seed + 1, shape, 0.5
    )
    return np.clip(SKIN_RGB + (PIGMENT_RGB - SKIN_RGB) * coverage + texture, 0, 255).astype(np.uint8)


def make_lesion(seed=0):
    mask = make_blob_mask(seed)
    return Lesion(make_image(mask, seed), mask)


def compute_named_values(lesion, family, **family_settings):
    """Return one family's values by column name, without the family prefix."""
    settings = FeatureSettings(**{family: family_settings})
    names = [name.removeprefix(f"{family}.") for name in get_columns(family, settings)]
    return dict(zip(names, compute_family([lesion], family, settings)[0].tolist(), strict=True))


def select_by_prefix(values, prefix):
    selected = np.array([value for name, value in values.items() if name.startswith(prefix)])
    assert len(selected), prefix
    return selected
