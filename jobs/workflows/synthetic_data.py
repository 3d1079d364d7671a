"""Synthetic lesions with masks and labels, for the demo, the tests and the benchmarks.

A synthetic melanoma tends to have a more irregular border, more asymmetry and more colors. The classes
overlap, but the images are not realistic: a score on them says nothing about real skin.
"""

import io
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from jobs.io.types import Location

ID_PREFIX = "DRAWN_"
LABELS_FILENAME = "labels.csv"

_SKIN_RGB = np.array([222, 178, 156], np.float32)
_TAN_RGB = np.array([172, 118, 82], np.float32)
_BROWN_RGB = np.array([84, 52, 40], np.float32)
_BLUE_GRAY_RGB = np.array([96, 104, 126], np.float32)


def draw_lesion(seed: int, melanoma: bool, width: int = 384) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Generate one lesion.

    Parameters
    ----------
    seed : int
        Seed of the random generator.
    melanoma : bool
        Whether to sample the degree of atypia from the melanoma distribution.
    width : int
        Image width in pixels. The height is three quarters of it.

    Returns
    -------
    rgb : ndarray of shape (height, width, 3), uint8
    mask : ndarray of shape (height, width), bool
    """
    rng = np.random.default_rng(seed)
    height = width * 3 // 4
    atypia = float(np.clip(rng.normal(0.68 if melanoma else 0.3, 0.17), 0.03, 1))

    def sample_noise(cell_count: int) -> NDArray[np.float32]:
        coarse = rng.standard_normal((cell_count * 3 // 4, cell_count), np.float32)
        return np.asarray(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))

    y, x = np.indices((height, width), np.float32) / height
    y = y - rng.normal(0.5, 0.03)
    x = x - rng.normal(0.667, 0.04)
    angle = rng.uniform(0, np.pi)
    major_offset = x * np.cos(angle) + y * np.sin(angle)
    minor_offset = y * np.cos(angle) - x * np.sin(angle)
    radius = np.hypot(major_offset / rng.uniform(1, 1.3), minor_offset) / rng.uniform(0.2, 0.3)
    depth = 1 - radius + atypia * (0.13 * sample_noise(7) + 0.06 * sample_noise(20))

    brown_weight = 0.7 * depth + 0.45 * atypia * sample_noise(10) + 0.1 * sample_noise(64)
    pigment = _blend_colors(_TAN_RGB, _BROWN_RGB, brown_weight)
    pigment = _blend_colors(pigment, _BLUE_GRAY_RGB, 1.5 * atypia * sample_noise(9) - 0.7)
    skin = _SKIN_RGB * rng.uniform(0.88, 1.08) + rng.normal(0, 5, 3)
    rgb = _blend_colors(skin, pigment, 0.5 + depth / (0.42 - 0.3 * atypia))
    rgb += (3 * sample_noise(48))[..., None] + 2 * rng.standard_normal(rgb.shape, np.float32)
    return np.clip(rgb, 0, 255).astype(np.uint8), depth > 0


def generate_lesion_files(count: int, seed: int = 0, width: int = 384) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and content of each file of a data set in the layout of ISIC 2017."""
    seeds = range(seed, seed + count)
    yield LABELS_FILENAME, format_label_table(seeds)
    for image_seed in seeds:
        rgb, mask = draw_lesion(image_seed, _is_melanoma(image_seed), width)
        yield f"images/{_format_id(image_seed)}.jpg", _encode_image(rgb, "JPEG", quality=92)
        yield f"masks/{_format_id(image_seed)}_segmentation.png", _encode_image(mask, "PNG")


def write_lesions(directory: Location, count: int, seed: int = 0, width: int = 384) -> Path:
    """Write `images/`, `masks/` and `labels.csv`, and return `directory`. Every third is a melanoma."""
    root = Path(directory)
    for name in ("images", "masks"):
        (root / name).mkdir(parents=True, exist_ok=True)
    for relative_path, content in generate_lesion_files(count, seed, width):
        (root / relative_path).write_bytes(content)
    return root


def format_label_table(seeds: range) -> bytes:
    """Return the CSV label table of the lesions with these seeds."""
    rows = (f"{_format_id(seed)},{int(_is_melanoma(seed))}\r\n" for seed in seeds)
    return f"image_id,melanoma\r\n{''.join(rows)}".encode()


def _is_melanoma(seed: int) -> bool:
    return seed % 3 == 0


def _format_id(seed: int) -> str:
    return f"{ID_PREFIX}{seed:07d}"


def _blend_colors(
    background: NDArray[np.float32], foreground: NDArray[np.float32], weight: NDArray[np.float32]
) -> NDArray[np.float32]:
    return background + (foreground - background) * np.clip(weight, 0, 1)[..., None]


def _encode_image(pixels: np.ndarray, image_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **options)
    return buffer.getvalue()
