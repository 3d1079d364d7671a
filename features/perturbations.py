"""Simulated changes of acquisition: the same lesion with another camera, export or annotator."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from features.image.resample import compute_working_shape, resize_image, resize_mask
from features.segmentation import segment_image

Rgb = NDArray[np.uint8]
Mask = NDArray[np.bool_] | None
Perturbation = Callable[[Rgb, Mask, np.random.Generator], tuple[Rgb, Mask]]

COMBINED = "combined"
"""The name of the perturbation that applies a random subset of the others."""

_LEVELS = np.linspace(0, 1, 256)[:, None].repeat(3, axis=1)
_COMBINED_PROBABILITY = 0.6


def perturb_image(name: str, rgb: Rgb, mask: Mask, rng: np.random.Generator) -> tuple[Rgb, Mask]:
    """Apply one change of acquisition, with a random strength.

    Parameters
    ----------
    name : str
        One of `PERTURBATION_NAMES`, or `COMBINED`.
    rgb : ndarray of shape (height, width, 3), uint8
        The image at the working size, before cleanup. It is not modified.
    mask : ndarray of shape (height, width), bool, or None
        The given mask, or None if the image is segmented automatically.
    rng : numpy.random.Generator

    Returns
    -------
    rgb, mask
        An input for `features.computation.compute_features`, with the same longer side. A mask of None stays
        None, except that the ``mask`` perturbation segments the image and redraws that outline.

    Raises
    ------
    NoLesion
        If the image must be segmented and has no lesion.
    """
    if name != COMBINED:
        return _PERTURBATIONS[name](rgb, mask, rng)
    for perturbation in _PERTURBATIONS.values():
        if rng.random() < _COMBINED_PROBABILITY:
            rgb, mask = perturbation(rgb, mask, rng)
    return rgb, mask


def _draw_factor(rng: np.random.Generator, min_factor: float, max_factor: float) -> float:
    """Return a factor between the bounds or, with equal probability, its reciprocal."""
    return float(rng.uniform(min_factor, max_factor) ** rng.choice([-1, 1]))


def _redraw_mask(rgb: Rgb, mask: Mask, rng: np.random.Generator) -> tuple[Rgb, Mask]:
    """Replace the outline with a polygon that has a margin, as an annotator draws it."""
    if mask is None:
        mask = segment_image(rgb).mask
    radius = np.sqrt(np.count_nonzero(mask) / np.pi)
    distances = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    dilated = (distances <= rng.uniform(0.02, 0.15) * radius).view(np.uint8)
    contours, _ = cv2.findContours(dilated, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    tolerance = rng.uniform(0.005, 0.05) * radius
    polygons = [cv2.approxPolyDP(contour, tolerance, closed=True) for contour in contours]
    return rgb, cv2.fillPoly(np.zeros_like(dilated), polygons, (1,)).view(bool)


def _change_magnification(rgb: Rgb, mask: Mask, rng: np.random.Generator) -> tuple[Rgb, Mask]:
    """Zoom about the center. Zooming out surrounds the frame with the median color of its edges."""
    factor = rng.uniform(1.1, 1.4) if rng.random() < 0.5 else rng.uniform(0.5, 0.85)
    height, width = rgb.shape[:2]
    scaled_shape = compute_working_shape(width, height, round(factor * max(height, width)))
    offsets = (width - scaled_shape[1]) // 2, (height - scaled_shape[0]) // 2
    translation = np.column_stack([np.eye(2), offsets])
    center_in_frame = partial(cv2.warpAffine, M=translation, dsize=(width, height), flags=cv2.INTER_NEAREST)
    edge_color = np.median(np.concatenate([rgb[0], rgb[-1], rgb[:, 0], rgb[:, -1]]), axis=0)
    zoomed = center_in_frame(resize_image(rgb, scaled_shape), borderValue=edge_color.tolist())
    if mask is not None:
        mask = center_in_frame(resize_mask(mask, scaled_shape).view(np.uint8)).view(bool)
    return zoomed.astype(np.uint8, copy=False), mask


def _change_aspect_ratio(rgb: Rgb, mask: Mask, rng: np.random.Generator) -> tuple[Rgb, Mask]:
    """Stretch one axis, as resizing a collection to a fixed shape does."""
    height, width = rgb.shape[:2]
    shape = compute_working_shape(round(width * _draw_factor(rng, 1.1, 1.35)), height, max(height, width))
    return resize_image(rgb, shape), None if mask is None else resize_mask(mask, shape)


def _apply_tone_curves(rgb: Rgb, curves: np.ndarray) -> Rgb:
    """Map the levels of each channel through `curves`, of shape (256, 3) and with values from 0 to 1."""
    table = np.round(255 * curves.clip(0, 1)).astype(np.uint8)
    return np.asarray(cv2.LUT(rgb, table.reshape(256, 1, 3)), np.uint8)


def _change_white_balance(rgb: Rgb, mask: Mask, rng: np.random.Generator) -> tuple[Rgb, Mask]:
    log_gains = rng.uniform(-0.18, 0.18, 3)
    return _apply_tone_curves(rgb, _LEVELS * np.exp(log_gains - log_gains.mean())), mask


def _change_exposure(rgb: Rgb, mask: Mask, rng: np.random.Generator) -> tuple[Rgb, Mask]:
    return _apply_tone_curves(rgb, _LEVELS * rng.uniform(0.7, 1.2)), mask


def _change_contrast(rgb: Rgb, mask: Mask, rng: np.random.Generator) -> tuple[Rgb, Mask]:
    """Change the gamma of the tone curve, keeping the mean level fixed."""
    pivot = max(float(np.mean(cv2.mean(rgb)[:3])), 1) / 255
    return _apply_tone_curves(rgb, pivot * (_LEVELS / pivot) ** _draw_factor(rng, 1.1, 1.5)), mask


def _change_saturation(rgb: Rgb, mask: Mask, rng: np.random.Generator) -> tuple[Rgb, Mask]:
    factor = _draw_factor(rng, 1.1, 1.6)
    matrix = factor * np.eye(3) + (1 - factor) / 3
    return np.asarray(cv2.transform(rgb, matrix), np.uint8), mask


def _sharpen_image(rgb: Rgb, mask: Mask, rng: np.random.Generator) -> tuple[Rgb, Mask]:
    """Apply an unsharp mask."""
    amount = rng.uniform(0.5, 2)
    blurred = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(1, 3) * max(rgb.shape[:2]) / 750)
    return np.asarray(cv2.addWeighted(rgb, 1 + amount, blurred, -amount, 0), np.uint8), mask


def _compress_image(rgb: Rgb, quality: int) -> Rgb:
    _, encoded = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.ascontiguousarray(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.uint8)[..., ::-1])


def _reduce_resolution(rgb: Rgb, mask: Mask, rng: np.random.Generator) -> tuple[Rgb, Mask]:
    """Save a smaller JPEG copy, and resample it to the working size."""
    height, width = rgb.shape[:2]
    shape = compute_working_shape(width, height, round(max(height, width) / rng.uniform(1.5, 3.5)))
    return resize_image(_compress_image(resize_image(rgb, shape), int(rng.integers(75, 96))), rgb.shape), mask


def _reduce_jpeg_quality(rgb: Rgb, mask: Mask, rng: np.random.Generator) -> tuple[Rgb, Mask]:
    return _compress_image(rgb, int(rng.integers(30, 80))), mask


# In the order in which `COMBINED` applies them.
_PERTURBATIONS: dict[str, Perturbation] = {
    "mask": _redraw_mask,
    "magnification": _change_magnification,
    "white_balance": _change_white_balance,
    "exposure": _change_exposure,
    "contrast": _change_contrast,
    "saturation": _change_saturation,
    "sharpening": _sharpen_image,
    "aspect_ratio": _change_aspect_ratio,
    "resolution": _reduce_resolution,
    "jpeg": _reduce_jpeg_quality,
}
PERTURBATION_NAMES = tuple(_PERTURBATIONS)
