"""JPEG thumbnails for reports. Workers import this module, so keep it light."""

import cv2
import numpy as np

_OUTLINE_COLOR_BGR = (120, 230, 60)
_JPEG_QUALITY = 85


def encode_thumbnail(rgb: np.ndarray, mask: np.ndarray | None, size: int = 320) -> bytes:
    """Return a JPEG whose longer side is at most `size` pixels, with the outline of `mask` in green."""
    height, width = rgb.shape[:2]
    scale = min(1, size / max(height, width))
    dimensions = (max(1, round(width * scale)), max(1, round(height * scale)))
    bgr = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2BGR)
    thumbnail = cv2.resize(bgr, dimensions, interpolation=cv2.INTER_AREA)
    if mask is not None:
        resized_mask = cv2.resize(mask.astype(np.uint8), dimensions, interpolation=cv2.INTER_NEAREST)
        contours = cv2.findContours(resized_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        cv2.drawContours(thumbnail, contours, -1, _OUTLINE_COLOR_BGR, 2, cv2.LINE_AA)
    return cv2.imencode(".jpg", thumbnail, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))[1].tobytes()
