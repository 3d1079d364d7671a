"""Data augmentation that imitates other clinics, cameras and crops."""

import cv2
import numpy as np

from features.segmentation.network_input import INPUT_SIZE

_BLANK_PROBABILITY = 0.015
_COLOR_JITTER_PROBABILITY = 0.7
_VIGNETTE_PROBABILITY = 0.2
_SHARPNESS_PROBABILITY = 0.4
_NOISE_PROBABILITY = 0.2
_ZOOM_PROBABILITY = 0.5
_OBLIQUE_ROTATION_PROBABILITY = 0.4

# Pixel centers from -0.5 to 0.5.
_GRID_Y, _GRID_X = (np.mgrid[:INPUT_SIZE, :INPUT_SIZE].astype(np.float32) + 0.5) / INPUT_SIZE - 0.5


def augment_example(
    rgb: np.ndarray, mask: np.ndarray, *, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Apply random geometric and photometric transforms to an image and its mask.

    Parameters
    ----------
    rgb : ndarray of shape (height, width, 3), uint8
    mask : ndarray of shape (height, width), uint8
        255 on the lesion.
    rng : numpy.random.Generator

    Returns
    -------
    image : ndarray of shape (INPUT_SIZE, INPUT_SIZE, 3), uint8
    target : ndarray of shape (INPUT_SIZE, INPUT_SIZE), float32
        The fraction of each pixel that is lesion.
    """
    pixels = _crop_and_rotate(np.dstack([rgb, mask]), rng).astype(np.float32) / 255
    image = np.ascontiguousarray(pixels[..., :3])
    target = pixels[..., 3]
    if rng.random() < _BLANK_PROBABILITY:
        image[:] = np.median(image, axis=(0, 1))
        target = np.zeros_like(target)
    if rng.random() < _COLOR_JITTER_PROBABILITY:
        image = _jitter_color(image, rng)
    if rng.random() < _VIGNETTE_PROBABILITY:
        transmittance = _make_vignette(rng)
        image *= transmittance[..., None]
        target = target * (transmittance > 0.25)
    if rng.random() < _SHARPNESS_PROBABILITY:
        # Unsharp masking: a positive amount sharpens and a negative amount blurs.
        image += np.float32(rng.uniform(-0.8, 0.8)) * (image - cv2.GaussianBlur(image, (3, 3), 0))
    if rng.random() < _NOISE_PROBABILITY:
        image += rng.standard_normal(image.shape, np.float32) * np.float32(rng.uniform(0, 0.015))
    return (image.clip(0, 1) * 255).round().astype(np.uint8), target


def _crop_and_rotate(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Warp RGB and mask channels. The crop ranges from the whole frame to one smaller than the lesion."""
    frame_size = np.array(pixels.shape[1::-1], float)
    center = frame_size / 2
    extent = frame_size * rng.uniform(0.8, 1.05, 2)
    if rng.random() < _ZOOM_PROBABILITY:
        left, top, width, height = cv2.boundingRect((pixels[..., 3] > 127).astype(np.uint8))
        lesion_fraction = max(width / frame_size[0], height / frame_size[1])
        crop_fraction = max(0.25, lesion_fraction * np.exp(rng.uniform(np.log(0.9), np.log(3.5))))
        extent = np.minimum(frame_size * crop_fraction * rng.uniform(0.85, 1.15, 2), frame_size)
        center = np.array([left + width / 2, top + height / 2])
    max_shift = np.abs(frame_size - extent) / 2
    center = center + extent * rng.uniform(-0.12, 0.12, 2)
    center = np.clip(center, frame_size / 2 - max_shift, frame_size / 2 + max_shift)
    angle = np.pi / 2 * rng.integers(4)
    if rng.random() < _OBLIQUE_ROTATION_PROBABILITY:
        angle += rng.uniform(-0.5, 0.5)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    # Warping at twice the size and then averaging avoids aliasing.
    linear = np.diag(extent / (2 * INPUT_SIZE)) @ rotation @ np.diag([rng.choice([-1, 1]), 1])
    transform = np.column_stack([linear, center - 0.5 - linear @ np.full(2, INPUT_SIZE - 0.5)])
    warped = cv2.warpAffine(
        pixels,
        transform,
        (2 * INPUT_SIZE,) * 2,
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT,
    )
    return cv2.resize(warped, (INPUT_SIZE, INPUT_SIZE), interpolation=cv2.INTER_AREA)


def _jitter_color(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Vary saturation, channel gains, contrast, gamma and the illumination gradient."""
    saturation = rng.uniform(0.7, 1.35)
    mixing_matrix = saturation * np.eye(3) + (1 - saturation) / 3
    gains = np.exp(rng.normal(0, 0.08, 3) + rng.uniform(-0.25, 0.25))
    image = cv2.transform(image, gains[:, None] * mixing_matrix).clip(0, 1)
    mean = np.array(cv2.mean(image)[:3], np.float32)
    image = (mean + (image - mean) * np.float32(np.exp(rng.uniform(-0.3, 0.4)))).clip(0, 1)
    slope_y, slope_x = rng.normal(0, 0.1, 2).astype(np.float32)
    illumination = 1 + slope_y * _GRID_Y + slope_x * _GRID_X
    return image ** np.float32(np.exp(rng.uniform(-0.25, 0.25))) * illumination[..., None]


def _make_vignette(rng: np.random.Generator) -> np.ndarray:
    """Return the transmittance, from 0 to 1, of a round dermatoscope barrel at a random aspect ratio."""
    aspect = np.exp(rng.uniform(-0.2, 0.2))
    center_y, center_x = rng.normal(0, 0.02, 2)
    distance = np.hypot((_GRID_Y - center_y) * aspect, (_GRID_X - center_x) / aspect)
    radius = rng.uniform(0.45, 0.68)
    edge_width = np.exp(rng.uniform(np.log(0.01), np.log(0.15)))
    min_transmittance = rng.uniform(0, 0.15)
    ramp = ((radius - distance) / edge_width + 0.5).clip(0, 1)
    return (min_transmittance + (1 - min_transmittance) * ramp).astype(np.float32)
