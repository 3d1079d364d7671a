"""Color spaces stored as 8-bit planes. A channel's value is `level * LEVEL_STEP + LEVEL_ORIGIN`."""

import cv2
import numpy as np

from features.kernels import kernel
from features.measures.column_names import ColorSpace
from features.measures.regions import Regions
from features.measures.run_length import ROW, START, STOP

# Skin hues lie on both sides of red, so the hue wraps around at green, which lesions do not contain.
_RED_HUE_LEVEL = 171

LEVEL_STEP = {
    "rgb": np.ones(3),
    "hsv": np.array([360 / 256, 100 / 255, 100 / 255]),
    "lab": np.array([100 / 255, 1, 1]),
    "luv": np.array([100 / 255, 1, 1]),
}
"""The size of one level, in each channel's units."""
LEVEL_ORIGIN = {
    "rgb": np.zeros(3),
    "hsv": np.array([-_RED_HUE_LEVEL * 360 / 256, 0, 0]),
    "lab": np.array([0.0, -128, -128]),
    "luv": np.array([0.0, -80, -140]),
}
"""The value of level 0, in each channel's units."""

_D65_WHITE = np.array([0.95047, 1.0, 1.08883])
_RGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
# X / Xn, Y / Yn and Z / Zn are fixed-point numbers with this unit, so that they can index a lookup table.
_RATIO_UNIT = 1 << 15
_RGB_TO_RATIOS = (_RGB_TO_XYZ / _D65_WHITE[:, None] * _RATIO_UNIT).astype(np.float32)
_SRGB = np.arange(256) / 255
_LINEAR_TABLE = np.where(_SRGB > 0.04045, ((_SRGB + 0.055) / 1.055) ** 2.4, _SRGB / 12.92).astype(np.float32)
_RATIOS = np.arange(_RATIO_UNIT + 2) / _RATIO_UNIT
_ROOT_TABLE = np.where(_RATIOS > 0.008856, np.cbrt(_RATIOS), 7.787 * _RATIOS + 16 / 116).astype(np.float32)


def split_planes(image: np.ndarray) -> np.ndarray:
    """Convert a uint8 image of shape (height, width, 3) to planes of shape (3, height, width)."""
    planes = np.empty((3, *image.shape[:2]), np.uint8)
    cv2.split(image, list(planes))
    return planes


def convert_to_hsv_planes(rgb: np.ndarray) -> np.ndarray:
    """Convert an RGB image of shape (height, width, 3) to HSV planes of shape (3, height, width)."""
    planes = split_planes(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV_FULL))
    hue = planes[0]
    hue += _RED_HUE_LEVEL
    return planes


def convert_to_cie_planes(rgb_planes: np.ndarray, space: ColorSpace, region: Regions) -> np.ndarray:
    """Convert sRGB planes to CIELAB or CIELUV under D65.

    Parameters
    ----------
    rgb_planes : uint8 ndarray of shape (3, height, width)
    space : {"lab", "luv"}
    region : Regions
        The pixels to convert. All others are 0 in the result.

    Returns
    -------
    uint8 ndarray of shape (3, height, width)
    """
    planes = np.zeros_like(rgb_planes)
    is_luv = space == "luv"
    _convert_to_cie(rgb_planes, region.runs, is_luv, _LINEAR_TABLE, _RGB_TO_RATIOS, _ROOT_TABLE, planes)
    return planes


def convert_colors_to_lab(colors: np.ndarray) -> np.ndarray:
    """Convert RGB colors of shape (color_count, 3) to (L*, a*, b*), quantized as the planes are."""
    rgb_planes = split_planes(np.asarray(colors, np.uint8)[None])
    all_pixels = Regions.from_labels(np.ones(rgb_planes.shape[1:], bool))
    levels = convert_to_cie_planes(rgb_planes, "lab", all_pixels)[:, 0].T
    return levels * LEVEL_STEP["lab"] + LEVEL_ORIGIN["lab"]


@kernel
def _convert_to_cie(
    rgb_planes: np.ndarray,
    runs: np.ndarray,
    is_luv: bool,
    linear_table: np.ndarray,
    rgb_to_ratios: np.ndarray,
    root_table: np.ndarray,
    planes: np.ndarray,
) -> None:
    """Faster and more accurate than OpenCV's 8-bit conversions, and gives the same L* in both spaces."""
    f32 = np.float32
    # Holds linear RGB first, and then the cube roots of the ratios.
    buffer = np.empty((3, planes.shape[2]), np.float32)
    ratios = np.empty((3, planes.shape[2]), np.uint16)
    for run in range(len(runs)):
        y = runs[run, ROW]
        start = runs[run, START]
        length = runs[run, STOP] - runs[run, START]
        lightness = planes[0, y, start:]
        first_chroma = planes[1, y, start:]
        second_chroma = planes[2, y, start:]
        red = rgb_planes[0, y, start:]
        green = rgb_planes[1, y, start:]
        blue = rgb_planes[2, y, start:]
        for x in range(length):
            buffer[0, x] = linear_table[red[x]]
            buffer[1, x] = linear_table[green[x]]
            buffer[2, x] = linear_table[blue[x]]
        for axis in range(3):
            r = rgb_to_ratios[axis, 0]
            g = rgb_to_ratios[axis, 1]
            b = rgb_to_ratios[axis, 2]
            for x in range(length):
                ratios[axis, x] = np.int32(r * buffer[0, x] + g * buffer[1, x] + b * buffer[2, x] + f32(0.5))
        # CIELUV needs only the root of Y.
        for axis in range(int(is_luv), 3 - is_luv):
            for x in range(length):
                buffer[axis, x] = root_table[ratios[axis, x]]
        for x in range(length):
            lightness[x] = np.int32(buffer[1, x] * f32(116 * 2.55) + f32(0.5 - 16 * 2.55))
        if not is_luv:
            for x in range(length):
                first_chroma[x] = np.int32((buffer[0, x] - buffer[1, x]) * f32(500) + f32(128.5))
                second_chroma[x] = np.int32((buffer[1, x] - buffer[2, x]) * f32(200) + f32(128.5))
            continue
        for x in range(length):
            cie_x = f32(ratios[0, x]) * f32(0.95047)
            cie_y = f32(ratios[1, x])
            denominator = cie_x + f32(15) * cie_y + f32(3 * 1.08883) * f32(ratios[2, x]) + f32(1e-6)
            chroma_scale = buffer[1, x] * f32(13 * 116) - f32(13 * 16)
            u = chroma_scale * (f32(4) * cie_x / denominator - f32(0.197840))
            v = chroma_scale * (f32(9) * cie_y / denominator - f32(0.468336))
            first_chroma[x] = np.int32(max(u + f32(80.5), f32(0)))
            second_chroma[x] = np.int32(v + f32(140.5))
