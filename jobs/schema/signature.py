"""Perceptual signatures, which identify a photograph after re-encoding, resizing or recoloring.

Stores persist signatures, so `compute_signature` must never change. The thresholds may.
"""

import cv2
import numpy as np

Signature = tuple[bytes, bytes]
"""The packed perceptual hash and the packed thumbnail."""

HASH_BYTES = 32
THUMBNAIL_BYTES = 512
MAX_HASH_DISTANCE = 64
"""Of 256 bits. About one unrelated pair in 10,000 of ISIC 2017 is this close, so it only finds candidates."""
MIN_CORRELATION = 0.3
"""Of the thumbnails' signs. Unrelated candidates in ISIC 2017 stay under 0.2."""

_GRID_SIZE = 80
_MARGIN = 8
_THUMBNAIL_SIZE = _GRID_SIZE - 2 * _MARGIN
_HASH_SIZE = 16
_MIN_POSITIVE_VALUE = 0.01

# To make an image upright: mirror these axes of the stored pixels, then transpose.
_MIRRORS_ROWS = (3, 4, 6, 7)
_MIRRORS_COLUMNS = (2, 3, 7, 8)
_TRANSPOSES = (5, 6, 7, 8)


def compute_signature(rgb: np.ndarray) -> Signature:
    """Compute the signature of an image.

    Parameters
    ----------
    rgb : ndarray of uint8, shape (height, width, 3)

    Returns
    -------
    hash : bytes
        The signs of the lowest 16 x 16 DCT coefficients.
    thumbnail : bytes
        The 64 x 64 signs of the fine detail.
    """
    gray = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY)
    # Downscaling by an integer factor is OpenCV's fast path, so resize to a multiple of the grid first.
    row_count, column_count = (max(1, -(-length // _GRID_SIZE)) * _GRID_SIZE for length in gray.shape)
    resized = cv2.resize(gray, (column_count, row_count), interpolation=cv2.INTER_LINEAR).astype(np.float32)
    grid = cv2.resize(resized, (_GRID_SIZE, _GRID_SIZE), interpolation=cv2.INTER_AREA)
    coefficients = cv2.dct(grid)[:_HASH_SIZE, :_HASH_SIZE]
    # The margin is cropped because all images from one dermatoscope have the same vignette.
    detail = (grid - cv2.GaussianBlur(grid, (0, 0), 2))[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    return (
        np.packbits(coefficients > _MIN_POSITIVE_VALUE).tobytes(),
        np.packbits(detail > _MIN_POSITIVE_VALUE).tobytes(),
    )


def orient_signatures(
    hashes: np.ndarray, thumbnails: np.ndarray, orientations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Convert the signatures of stored pixels to those of the upright images.

    Parameters
    ----------
    hashes : ndarray of uint8, shape (image_count, HASH_BYTES)
    thumbnails : ndarray of uint8, shape (image_count, THUMBNAIL_BYTES)
    orientations : ndarray of int, shape (image_count,)
        EXIF orientations, 1 to 8.

    Returns
    -------
    hashes, thumbnails : ndarray of uint8
        New arrays with the shapes of the inputs.
    """
    hash_bits = np.unpackbits(hashes, axis=1).reshape(-1, _HASH_SIZE, _HASH_SIZE)
    thumbnail_bits = np.unpackbits(thumbnails, axis=1).reshape(-1, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE)
    # Mirroring an axis negates the DCT coefficients of odd frequency along it.
    selected = np.isin(orientations, _MIRRORS_ROWS)
    hash_bits[selected, 1::2] ^= 1
    thumbnail_bits[selected] = thumbnail_bits[selected, ::-1]
    selected = np.isin(orientations, _MIRRORS_COLUMNS)
    hash_bits[selected, :, 1::2] ^= 1
    thumbnail_bits[selected] = thumbnail_bits[selected, :, ::-1]
    selected = np.isin(orientations, _TRANSPOSES)
    hash_bits[selected] = hash_bits[selected].transpose(0, 2, 1)
    thumbnail_bits[selected] = thumbnail_bits[selected].transpose(0, 2, 1)
    return np.packbits(hash_bits).reshape(hashes.shape), np.packbits(thumbnail_bits).reshape(thumbnails.shape)


def compute_sign_correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compute Pearson's correlation of packed thumbnails along the last axis. It is 0 if one is blank."""
    bit_count = 8 * THUMBNAIL_BYTES
    first_mean, second_mean, joint_mean = (
        np.bitwise_count(bits).sum(axis=-1) / bit_count for bits in (first, second, first & second)
    )
    variance_product = first_mean * (1 - first_mean) * second_mean * (1 - second_mean)
    return (joint_mean - first_mean * second_mean) / np.sqrt(np.maximum(variance_product, 1e-12))


def is_near_duplicate(first: Signature, second: Signature) -> bool:
    """Return whether two signatures come from the same photograph."""
    first_hash, first_thumbnail = (np.frombuffer(part, np.uint8) for part in first)
    second_hash, second_thumbnail = (np.frombuffer(part, np.uint8) for part in second)
    if np.bitwise_count(first_hash ^ second_hash).sum() > MAX_HASH_DISTANCE:
        return False
    return bool(compute_sign_correlation(first_thumbnail, second_thumbnail) >= MIN_CORRELATION)
