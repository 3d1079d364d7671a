"""The fixed-size record by which an image is compared with others."""

import cv2
import numpy as np
from numpy.typing import NDArray

from jobs.duplicates.keypoints import MAX_KEYPOINTS, POSE_LENGTH, detect_keypoints
from jobs.schema.signature import HASH_BYTES, THUMBNAIL_BYTES, Signature

VERSION = 1
"""Raise it with any change to the values of a descriptor or to the pairs that descriptors give."""

GRID_SIZE = 80
"""A signature's thumbnail is the center of a grid with this many rows and columns over the whole image."""
THUMBNAIL_SIZE = 64
GRID_MARGIN = (GRID_SIZE - THUMBNAIL_SIZE) // 2
MARGIN_MASK_SIZE = 32

DESCRIPTOR_DTYPE = np.dtype(
    [
        ("codes", "<u8", MAX_KEYPOINTS),
        ("poses", "u1", (MAX_KEYPOINTS, POSE_LENGTH)),
        ("hash", "u1", HASH_BYTES),
        ("thumbnail", "u1", THUMBNAIL_BYTES),
        ("margin_mask", "u1", MARGIN_MASK_SIZE**2 // 8),
        ("aspect_ratio", "<f4"),
        ("keypoint_count", "<i4"),
    ]
)
"""`margin_mask` has a packed bit for each 2 x 2 cells of the thumbnail, which is set outside the content."""

_FRAME_AREA = 256 * 192
_MIN_FRAME_SIDE = 16
_MAX_MARGIN_BRIGHTNESS = 0.15
"""As a fraction of the 90th percentile."""
_MARGIN_DILATION_KERNEL = np.ones((5, 5), np.uint8)
_KEYPOINT_FIELDS = ("codes", "poses", "margin_mask", "aspect_ratio", "keypoint_count")


def compute_descriptor(rgb: NDArray[np.uint8], signature: Signature) -> np.ndarray:
    """Describe one image.

    Parameters
    ----------
    rgb : uint8 ndarray of shape (height, width, 3)
    signature : Signature
        The result of `compute_signature` for `rgb`.

    Returns
    -------
    ndarray of shape () and dtype DESCRIPTOR_DTYPE
    """
    gray = _resize_to_frame(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
    is_margin = _find_margins(gray)
    poses, codes = detect_keypoints(gray, ~is_margin)
    center = slice(GRID_MARGIN, -GRID_MARGIN, THUMBNAIL_SIZE // MARGIN_MASK_SIZE)
    descriptor = np.zeros((), DESCRIPTOR_DTYPE)
    descriptor["codes"][: len(codes)] = codes
    descriptor["poses"][: len(codes)] = poses
    descriptor["hash"] = np.frombuffer(signature[0], np.uint8)
    descriptor["thumbnail"] = np.frombuffer(signature[1], np.uint8)
    descriptor["margin_mask"] = np.packbits(is_margin[center, center])
    descriptor["aspect_ratio"] = gray.shape[1] / gray.shape[0]
    descriptor["keypoint_count"] = len(codes)
    return descriptor


def export_keypoints(descriptors: np.ndarray) -> dict[str, np.ndarray]:
    """Return everything but the signatures as plain arrays, for a model file."""
    return {name: descriptors[name].copy() for name in _KEYPOINT_FIELDS} | {"version": np.array([VERSION])}


def import_descriptors(
    hashes: NDArray[np.uint8], thumbnails: NDArray[np.uint8], keypoints: dict[str, np.ndarray]
) -> np.ndarray:
    """Join signatures with the result of `export_keypoints`, which is ignored unless it has this version."""
    descriptors = np.zeros(len(hashes), DESCRIPTOR_DTYPE)
    descriptors["hash"] = hashes
    descriptors["thumbnail"] = thumbnails
    if np.array_equal(keypoints.get("version", []), [VERSION]):
        for name in _KEYPOINT_FIELDS:
            descriptors[name] = keypoints[name]
    return descriptors


def _resize_to_frame(gray: np.ndarray) -> np.ndarray:
    scale = np.sqrt(_FRAME_AREA / gray.size)
    height, width = (max(_MIN_FRAME_SIDE, round(length * scale)) for length in gray.shape)
    # Downscaling by an integer factor is OpenCV's fast path, so resize to a multiple of the frame first.
    factor = max(1, int(np.ceil(0.65 / scale)))
    multiple = cv2.resize(gray, (factor * width, factor * height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(multiple, (width, height), interpolation=cv2.INTER_AREA)


def _find_margins(gray: np.ndarray) -> NDArray[np.bool_]:
    """Return the grid cells in or near a vignette or padding: a dark or flat region that touches the edge."""
    doubled = cv2.resize(gray, (2 * GRID_SIZE, 2 * GRID_SIZE), interpolation=cv2.INTER_LINEAR)
    grid = cv2.resize(doubled, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_AREA)
    is_flat = cv2.morphologyEx(grid, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    bright_level = np.sort(grid, axis=None, kind="stable")[grid.size * 9 // 10]
    is_blank = is_flat | (grid < _MAX_MARGIN_BRIGHTNESS * bright_level)
    padded = cv2.copyMakeBorder(is_blank.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=1)
    labels = cv2.connectedComponents(padded)[1]
    is_margin = labels[1:-1, 1:-1] == labels[0, 0]
    return cv2.dilate(is_margin.view(np.uint8), _MARGIN_DILATION_KERNEL).astype(bool)
