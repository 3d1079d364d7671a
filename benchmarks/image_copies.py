"""The transformed copies and the camera artifacts that duplicate detection is measured on."""

from collections.abc import Callable

import cv2
import numpy as np

Transform = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def reencode_jpeg(rgb: np.ndarray, quality: int = 80) -> np.ndarray:
    encoded = cv2.imencode(".jpg", np.ascontiguousarray(rgb[..., ::-1]), (cv2.IMWRITE_JPEG_QUALITY, quality))[
        1
    ]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def add_camera_artifacts(rgb: np.ndarray, spot_count: int = 20) -> np.ndarray:
    """Add the same specks of dirt, ruler, caption and vignette to every image."""
    rng = np.random.default_rng(0)
    shade = np.full((300, 400), 255, np.uint8)
    for x, y in rng.uniform(0.1, 0.9, (spot_count, 2)) * (400, 300):
        cv2.circle(shade, (int(x), int(y)), int(rng.integers(2, 7)), rng.uniform(100, 200), cv2.FILLED)
    for index in range(30):
        cv2.line(shade, (80 + 8 * index, 250), (80 + 8 * index, 240 if index % 5 else 228), 50, 2)
    cv2.putText(shade, "0 mm  10   20", (75, 222), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 50, 2)
    vignette = np.clip((215 - np.hypot(*np.ogrid[-150:150, -200:200])) / 25, 0.03, 1)
    transmission = cv2.resize(cv2.GaussianBlur(shade * vignette / 255, (0, 0), 1), rgb.shape[1::-1])
    return (rgb * transmission[..., None]).astype(np.uint8)


def _rotate_randomly(rgb: np.ndarray, rng: np.random.Generator, *, expand: bool = False) -> np.ndarray:
    size = np.array(rgb.shape[1::-1])
    matrix = cv2.getRotationMatrix2D((size / 2).tolist(), rng.uniform(0, 360), 1)
    canvas_size = np.abs(matrix[:, :2]) @ size if expand else size
    matrix[:, 2] += (canvas_size - size) / 2
    return cv2.warpAffine(rgb, matrix, canvas_size.astype(int).tolist())


def _crop_randomly(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    height, width = (length * 3 // 4 for length in rgb.shape[:2])
    top = rng.integers(rgb.shape[0] - height + 1)
    left = rng.integers(rgb.shape[1] - width + 1)
    return rgb[top : top + height, left : left + width]


def _crop_square_and_flip(rgb: np.ndarray, _: np.random.Generator) -> np.ndarray:
    side = min(rgb.shape[:2])
    top, left = ((length - side) // 2 for length in rgb.shape[:2])
    return rgb[top : top + side, left : left + side][::-1]


def _letterbox_and_darken(rgb: np.ndarray, _: np.random.Generator) -> np.ndarray:
    side = max(rgb.shape[:2]) * 11 // 10
    rows, columns = ((side - length) // 2 for length in rgb.shape[:2])
    return np.pad(cv2.convertScaleAbs(rgb, alpha=0.6), [(rows, rows), (columns, columns), (0, 0)])


def _shrink_and_recolor(rgb: np.ndarray, _: np.random.Generator) -> np.ndarray:
    resized = cv2.resize(rgb, None, fx=0.6, fy=0.5, interpolation=cv2.INTER_AREA)
    return (255 * (resized / 255) ** np.array([0.7, 1, 1.3])).astype(np.uint8)


def _stretch_and_flip(rgb: np.ndarray, _: np.random.Generator) -> np.ndarray:
    return cv2.resize(rgb, (320, 320), interpolation=cv2.INTER_AREA)[::-1]


TRANSFORMS: dict[str, Transform] = {
    "shrunk and recolored": _shrink_and_recolor,
    "mirrored": lambda rgb, _: rgb[:, ::-1],
    "turned by 90 degrees": lambda rgb, _: np.rot90(rgb),
    "turned by any angle": _rotate_randomly,
    "turned, on a larger canvas": lambda rgb, rng: _rotate_randomly(rgb, rng, expand=True),
    "cropped to 75%": _crop_randomly,
    "square-cropped and flipped": _crop_square_and_flip,
    "letterboxed and darkened": _letterbox_and_darken,
    "stretched to a square and flipped": _stretch_and_flip,
}
