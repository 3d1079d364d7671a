"""Reduce the samples of a mask to a few classes, removing compression noise and soft edges."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from features.image.errors import build_ambiguity_error
from features.image.masks.regions import erode_region, get_border_pixels, get_outer_boundary, subsample

IGNORE_INDEX = 255
"""The usual value for pixels that belong to no class."""

_MAX_CLASS_INDEX = 32
_MAX_EXACT_LEVELS = 16
"""A mask with more distinct values than this has noise or soft edges."""
_MAX_BLOCKY_SIZE = 2048
"""In a larger mask, a JPEG block shrinks to about two pixels at the working size."""
_MAX_DARK_VALUE = 40
_MIN_LIGHT_VALUE = 190
_COLOR_TOLERANCE = 40
_MIN_CLASS_FRACTION = 0.03
_MIN_INTERIOR_FRACTION = 0.3
_MIN_UNIFORM_FRACTION = 0.5
_MAX_TEXTURED_FRACTION = 0.7
_NOISE_LEVEL = 24
"""JPEG ringing rarely moves a value further than this from 0, on a scale of 0-255."""
_NEIGHBORHOOD = np.ones((3, 3), np.uint8)
_PHOTOGRAPH = "it has the texture of a photograph or an overlay"


@dataclass(frozen=True, eq=False)
class ClassMap:
    """A mask as class indices. Class 0 is the darkest, or the one that is conventionally background."""

    indices: np.ndarray
    """uint8, shape (height, width)."""
    names: tuple[str, ...]
    """Each class's value or color, for error messages."""
    ignore_class: int | None = None
    """The class whose value conventionally marks ignored pixels."""
    has_index_values: bool = False
    """Whether the other classes are small integers, so that 255 cannot be just another gray level."""

    def describe_values(self) -> str:
        return f"values {', '.join(self.names)}"


def quantize_mask(samples: Image.Image | np.ndarray) -> ClassMap:
    """Assign each pixel of a gray, color, palette or transparent mask to a class."""
    values = _convert_to_array(samples)
    if isinstance(samples, JpegImageFile):
        _check_jpeg_precision(samples, int(values.max()))
    if values.ndim == 3 and values.shape[2] in (2, 4):
        values = _apply_alpha(values)
    if values.dtype == bool:
        # Pillow stores True as 255, which the uint8 view would expose.
        values = (values.view(np.uint8) != 0).view(np.uint8)
    if values.ndim == 3 and np.ptp(subsample(values), axis=2).any():
        return _quantize_colors(values)
    return _quantize_gray(values if values.ndim == 2 else _get_brightness(values))


def _check_jpeg_precision(image: JpegImageFile, maximum: int) -> None:
    """Refuse small class values whose edges the quantization has reduced to 8 x 8 blocks."""
    lowest_frequency_step = next(iter(image.quantization.values()))[1]
    are_blocks_visible = max(image.size) <= _MAX_BLOCKY_SIZE
    if are_blocks_visible and 0 < maximum <= _MAX_CLASS_INDEX and lowest_frequency_step > 2 * maximum:
        raise build_ambiguity_error(f"values 0 to {maximum}", "JPEG compression has destroyed its border")


def _convert_to_array(samples: Image.Image | np.ndarray) -> np.ndarray:
    if isinstance(samples, np.ndarray) or samples.mode in ("1", "L", "LA", "RGB"):
        return np.asarray(samples)
    colors = samples.convert("RGBA")
    if samples.mode == "P":
        used_indices = np.flatnonzero(samples.histogram())
        has_ignore_index = used_indices[-1] == IGNORE_INDEX and 2 < len(used_indices) <= _MAX_EXACT_LEVELS
        is_one_color = colors.getcolors(1) is not None and len(used_indices) > 1
        if is_one_color or (has_ignore_index and used_indices[-2] <= _MAX_CLASS_INDEX):
            return np.asarray(samples)
    return np.asarray(colors)


def _get_brightness(colors: np.ndarray) -> np.ndarray:
    return np.maximum.reduce(list(np.moveaxis(colors, -1, 0)))


def _subtract_color(colors: np.ndarray, color: tuple[int, ...]) -> np.ndarray:
    """Return the absolute difference in each channel of a uint8 image."""
    return cv2.absdiff(colors, np.full_like(colors, color))


def _apply_alpha(values: np.ndarray) -> np.ndarray:
    """Return alpha if it outlines the lesion, else the colors with transparent pixels as background."""
    colors = values[..., :-1]
    alpha = values[..., -1]
    is_opaque = alpha > alpha.max() / 2
    if is_opaque.all() or not is_opaque.any():
        return colors
    brightness = _get_brightness(colors)
    is_black = brightness[is_opaque] == 0
    if not 0.001 < is_black.mean() < 0.999:
        return alpha
    # The opaque area may be a whole mask with its own background, such as a circular field of view.
    edge_color = np.median(colors[get_outer_boundary(~is_opaque)], axis=0)
    is_white_canvas = edge_color.min() == brightness.max() and is_opaque.mean() > 0.5
    if edge_color.any() and not is_white_canvas:
        return alpha
    return np.where(is_opaque[..., None], colors, edge_color.astype(colors.dtype))


def _quantize_gray(values: np.ndarray) -> ClassMap:
    thumbnail = subsample(values)
    # The thumbnail of most masks has both extremes of uint8, which saves two passes at full resolution.
    searched_values = thumbnail if values.dtype == np.uint8 and np.ptp(thumbnail) == 255 else values
    minimum = searched_values.min().item()
    maximum = searched_values.max().item()
    if minimum == maximum:
        return ClassMap(np.full(values.shape, maximum > 0, np.uint8), ("0", f"{maximum:g}"))
    distinct_values = _find_distinct_values(thumbnail)
    if len(distinct_values) <= _MAX_EXACT_LEVELS:
        if minimum < 0 < maximum and 0 in distinct_values:  # Negative values mark ignored pixels.
            return _quantize_gray(np.maximum(values, 0))
        levels = _find_exact_levels(thumbnail, distinct_values, maximum)
    elif values.dtype.kind == "f" and maximum <= 1:
        levels = []
    else:
        levels = _find_noisy_levels(thumbnail, minimum, maximum)
    if len(levels) < 2:
        levels = [_get_background_level(minimum, maximum), maximum]
    indices = _exceeds_midpoint(values, levels[0], levels[1]).view(np.uint8)
    for lower, upper in pairwise(levels[1:]):
        indices += _exceeds_midpoint(values, lower, upper)
    ignore_class = len(levels) - 1 if len(levels) > 2 and levels[-1] in (IGNORE_INDEX, 65535) else None
    names = tuple(f"{level:g}" for level in levels)
    return ClassMap(indices, names, ignore_class, has_index_values=levels[-2] <= _MAX_CLASS_INDEX)


def _get_background_level(minimum: float, maximum: float) -> float:
    """Return the lower of two levels. Its midpoint with `maximum` is the threshold."""
    if minimum < 0 < maximum:  # Logits change sign at the border.
        return -maximum
    return 0 if 0 <= minimum < maximum / 4 else minimum


def _find_distinct_values(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return np.flatnonzero(cv2.calcHist([values], [0], None, [256], [0, 256]))
    return np.unique(values)


def _exceeds_midpoint(values: np.ndarray, lower: float, upper: float) -> np.ndarray:
    # An integer threshold avoids converting the whole array to float.
    return values > ((lower + upper) / 2 if values.dtype.kind == "f" else int(lower + upper) // 2)


def _find_exact_levels(thumbnail: np.ndarray, distinct_values: np.ndarray, maximum: float) -> list[float]:
    """Return the values that cover an area. The others are antialiasing or noise."""
    if len(distinct_values) <= 2:
        return []
    levels = [value.item() for value in distinct_values if _covers_area(thumbnail == value)]
    if len(levels) >= 2 and maximum > 2 * levels[-1] + 1:
        return [*levels, maximum]
    # An average of several annotators' masks steps up to a dominant maximum.
    has_dominant_maximum = 2 * np.count_nonzero(thumbnail == maximum) > np.count_nonzero(thumbnail)
    steps = np.diff(distinct_values.astype(float))
    is_index_map = steps.min() == 1 and maximum <= _MAX_CLASS_INDEX
    if len(steps) > 2 and has_dominant_maximum and not is_index_map:
        return []
    return levels


def _covers_area(region: np.ndarray, kernel_size: int = 2) -> bool:
    interior = erode_region(region, kernel_size)
    return bool(np.count_nonzero(interior) > _MIN_INTERIOR_FRACTION * np.count_nonzero(region))


def _find_noisy_levels(thumbnail: np.ndarray, minimum: float, maximum: float) -> list[float]:
    """Return the plateaus of a lossy or smoothed mask, or nothing if it has only two."""
    scaled = thumbnail
    if (thumbnail.dtype, minimum, maximum) != (np.uint8, 0, 255):
        scaled = np.rint((thumbnail.astype(float) - minimum) * (255 / (maximum - minimum))).astype(np.uint8)
    is_intermediate = (scaled > _NOISE_LEVEL) & (scaled < 255 - 2 * _NOISE_LEVEL)
    if not _covers_area(is_intermediate, 3):
        return []
    gradient = cv2.morphologyEx(scaled, cv2.MORPH_GRADIENT, _NEIGHBORHOOD)
    if _is_photograph(scaled, gradient):
        raise build_ambiguity_error(f"values from {minimum:g} to {maximum:g}", _PHOTOGRAPH)
    histogram = np.bincount(scaled[is_intermediate], minlength=256)
    counts = np.convolve(histogram, np.ones(_NOISE_LEVEL // 2 + 1), "same")
    # A plateau is a peak of the histogram. A gradual edge contributes evenly to all values.
    min_count = 4 * np.median(counts[_NOISE_LEVEL : -2 * _NOISE_LEVEL]) + 9
    plateaus = []
    while counts.max() > min_count:
        peak = int(counts.argmax())
        plateaus.append(round(minimum + peak * (maximum - minimum) / 255))
        counts[max(peak - _NOISE_LEVEL, 0) : peak + _NOISE_LEVEL] = 0
    return [minimum, *sorted(plateaus), maximum] if plateaus else []


def _is_photograph(gray: np.ndarray, gradient: np.ndarray) -> bool:
    """Return whether a uint8 image has texture throughout, or inside a sharp edge as a cutout has."""
    is_textured = gradient > 1
    is_foreground = gray > _NOISE_LEVEL // 2
    interior = erode_region(is_foreground, 9)
    if not interior.any() or is_textured[interior].mean() < _MAX_TEXTURED_FRACTION:
        return False
    edge = get_outer_boundary(is_foreground)
    has_sharp_edge = edge.any() and np.median(gradient[edge]) > np.median(gray[interior]) / 2
    return bool(has_sharp_edge or is_foreground.mean() > _MAX_TEXTURED_FRACTION)


def _quantize_colors(colors: np.ndarray) -> ClassMap:
    if colors.dtype != np.uint8:
        maximum = colors.max()
        scale = 255 if maximum <= 1 else 1 if maximum <= 255 else 255 / maximum
        colors = np.rint(np.maximum(colors, 0) * float(scale)).astype(np.uint8)
    palette = _find_dominant_colors(subsample(colors))
    is_dark = [max(color) <= _MAX_DARK_VALUE for color in palette]
    if len(palette) == 1 and is_dark[0]:
        return _quantize_gray(_get_brightness(colors))
    if len(palette) == 1:  # The second color is too thin to be dominant.
        return _quantize_gray(_get_brightness(_subtract_color(colors, palette[0])))
    names = tuple(str(color) for color in palette)
    if len(palette) == 2 and is_dark[0] and not is_dark[1]:
        brightness = _get_brightness(colors)
        return ClassMap((brightness > brightness.max() // 2).view(np.uint8), names)
    indices = np.zeros(colors.shape[:2], np.uint8)
    min_distance = np.full(colors.shape[:2], np.inf, np.float32)
    for index, color in enumerate(palette):
        distance = np.square(_subtract_color(colors, color), dtype=np.float32) @ np.ones(3, np.float32)
        indices[distance < min_distance] = index
        np.minimum(min_distance, distance, out=min_distance)
    # White, and the cream of the Pascal VOC palette, are the usual colors of an ignore band.
    light_classes = (index for index in range(1, len(palette)) if min(palette[index]) >= _MIN_LIGHT_VALUE)
    return ClassMap(indices, names, next(light_classes, None) if len(palette) > 2 else None)


def _find_dominant_colors(thumbnail: np.ndarray) -> list[tuple[int, ...]]:
    """Return the colors that cover an area, starting with the most likely background."""
    codes = thumbnail.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    _, first_indices, counts = np.unique(codes, return_index=True, return_counts=True)
    is_noisy = len(counts) > _MAX_EXACT_LEVELS
    tolerance = _COLOR_TOLERANCE if is_noisy else 0
    is_assigned = np.zeros(codes.shape, bool)
    palette: list[tuple[int, ...]] = []
    background_area = 0
    for index in first_indices[np.argsort(-counts)[: 4 * _MAX_EXACT_LEVELS]]:
        if is_assigned.flat[index]:
            continue
        color = tuple(thumbnail.reshape(-1, 3)[index].tolist())
        region = (_get_brightness(_subtract_color(thumbnail, color)) <= tolerance) & ~is_assigned
        area = int(np.count_nonzero(region))
        is_large = area > _MIN_CLASS_FRACTION * (codes.size - background_area) or not is_noisy
        if not palette or (is_large and _covers_area(region, 3 if is_noisy else 2)):
            palette.append(color)
            is_assigned |= region
            background_area = background_area or area
    border = get_border_pixels(thumbnail).astype(int)
    if is_noisy:
        brightness = _get_brightness(thumbnail)
        has_uniform_border = np.mean(~np.diff(border, axis=0).any(axis=1)) > _MIN_UNIFORM_FRACTION
        gradient = cv2.morphologyEx(brightness, cv2.MORPH_GRADIENT, _NEIGHBORHOOD)
        if not has_uniform_border or _is_photograph(brightness, gradient):
            raise build_ambiguity_error(f"over {_MAX_EXACT_LEVELS} colors", _PHOTOGRAPH)

    def rank_as_background(color: tuple[int, ...]) -> tuple[bool, bool, float]:
        border_fraction = np.mean(np.abs(border - color).max(axis=1) <= tolerance)
        is_white = min(color) >= 255 - _MAX_DARK_VALUE
        return max(color) <= _MAX_DARK_VALUE, is_white and len(palette) == 2, border_fraction

    return sorted(palette, key=rank_as_background, reverse=True)
