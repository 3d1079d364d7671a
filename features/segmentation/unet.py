"""The U-Net segmenter. OpenCV runs its ONNX weights, so PyTorch is not required."""

import hashlib
import threading
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from features.image.morphology import keep_main_components
from features.segmentation.network_input import INPUT_SIZE, normalize_images

WEIGHTS_PATH = Path(__file__).with_name("unet.onnx")

_LOGIT_THRESHOLD = -0.5
"""Below 0, because at a probability of 0.5 the masks of large lesions are too small."""
_MIN_PEAK_MARGIN = 2
"""The threshold is at least this far below the largest logit, so that a faint lesion still gets a mask."""
_MIN_COMPONENT_SCORE_FRACTION = 0.25

# A cv2.dnn.Net holds its input as state, so it is not thread-safe.
_network_lock = threading.Lock()


def find_lesion(rgb: np.ndarray) -> tuple[NDArray[np.bool_], float]:
    """Return the lesion mask, and as confidence its expected Jaccard index under the network's output."""
    network_input = _downsample_image(rgb)
    # Test-time augmentation: average with the prediction for the image rotated by 180 degrees.
    logits = (_predict_logits(network_input) + _predict_logits(network_input[::-1, ::-1])[::-1, ::-1]) / 2
    logits = cv2.resize(logits, (INPUT_SIZE, INPUT_SIZE), interpolation=cv2.INTER_CUBIC)
    threshold = min(_LOGIT_THRESHOLD, float(logits.max()) - _MIN_PEAK_MARGIN)
    coarse_mask = keep_main_components(logits > threshold, _MIN_COMPONENT_SCORE_FRACTION)
    probabilities = 1 / (1 + np.exp(-logits.clip(-30, 30)))
    confidence = probabilities[coarse_mask].sum() / (coarse_mask.sum() + probabilities[~coarse_mask].sum())
    mask = cv2.resize(logits, rgb.shape[1::-1], interpolation=cv2.INTER_LINEAR) > threshold
    return keep_main_components(mask, _MIN_COMPONENT_SCORE_FRACTION), float(confidence)


@cache
def hash_weights() -> str:
    """Return the SHA-256 digest of the weights file."""
    return hashlib.sha256(WEIGHTS_PATH.read_bytes()).hexdigest()


def _downsample_image(rgb: np.ndarray) -> np.ndarray:
    """Resize to the input size by repeated halving, the only area averaging that is fast in OpenCV."""
    halving_count = max(int(np.log2(max(rgb.shape[:2]) / INPUT_SIZE)), 0)
    rgb = cv2.resize(rgb, (INPUT_SIZE << halving_count,) * 2, interpolation=cv2.INTER_LINEAR)
    for _ in range(halving_count):
        rgb = cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return rgb


def _predict_logits(rgb: np.ndarray) -> np.ndarray:
    with _network_lock:
        network = _load_network()
        network.setInput(np.ascontiguousarray(normalize_images(rgb[None])))
        return network.forward()[0, 0].copy()


@cache
def _load_network() -> cv2.dnn.Net:
    return cv2.dnn.readNetFromONNX(np.fromfile(WEIGHTS_PATH, np.uint8))
