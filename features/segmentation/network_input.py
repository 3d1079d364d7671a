"""The input format of the U-Net, shared by training and inference."""

import numpy as np

INPUT_SIZE = 128
"""The side of the square input image, in pixels."""

_IMAGENET_MEAN = np.array([123.675, 116.28, 103.53], np.float32)
_IMAGENET_STD = np.array([58.395, 57.12, 57.375], np.float32)


def normalize_images(images: np.ndarray) -> np.ndarray:
    """Convert uint8 RGB of shape (count, height, width, 3) to float32 of shape (count, 3, height, width)."""
    return ((images - _IMAGENET_MEAN) / _IMAGENET_STD).transpose(0, 3, 1, 2)
