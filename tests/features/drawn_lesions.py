"""Full-size synthetic lesions with a known mask, pigment network, streaks, hair and vignette."""

import cv2
import numpy as np

SKIN_RGB = (215, 170, 150)
PIGMENT_RGB = (130, 85, 60)


def draw_lesion(shape=(562, 750), center=(0.5, 0.5), radius=0.3, seed=0):
    """Return a mottled brown ellipse with a soft edge on noisy skin, and its mask."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(shape)
    distance = np.hypot(rows - center[0] * shape[0], (columns - center[1] * shape[1]) / 1.2)
    depth = radius * min(shape) - distance
    alpha = np.clip(0.5 + depth / (0.02 * min(shape)), 0, 1)[..., None]
    mottling = cv2.resize(rng.normal(1, 0.06, (12, 16)), shape[::-1], interpolation=cv2.INTER_CUBIC)
    rgb = alpha * mottling[..., None] * PIGMENT_RGB + (1 - alpha) * SKIN_RGB + rng.normal(0, 1.5, (*shape, 3))
    return rgb.clip(0, 255).astype(np.uint8), depth > 0


def blend_color(rgb, coverage, color):
    """Blend `color` over the image, with a blurred `coverage` from 0 to 255 as alpha."""
    alpha = cv2.GaussianBlur(coverage, (0, 0), 0.7)[..., None] / 255
    return (alpha * color + (1 - alpha) * rgb).round().astype(np.uint8)


def add_pigment_network(rgb, mask, cell_size, seed=0):
    """Draw an irregular honeycomb of dark lines on the lesion, and radial streaks on its border."""
    rng = np.random.default_rng(seed)
    height, width = mask.shape
    lines = np.zeros(mask.shape, np.uint8)
    subdivision = cv2.Subdiv2D((-cell_size, -cell_size, width + 3 * cell_size, height + 3 * cell_size))
    for row in range(height // cell_size):
        for column in range(width // cell_size):
            grid_point = np.array([column + row % 2 / 2, row])
            subdivision.insert(tuple((grid_point + rng.uniform(-0.2, 0.2, 2)) * cell_size))
    facets = [facet.astype(np.int32) for facet in subdivision.getVoronoiFacetList([])[0]]
    cv2.polylines(lines, facets, True, 255, 2)
    lines *= mask
    border = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0][0][:, 0]
    for point in border[::18]:
        outward = point - border.mean(axis=0)
        tip = point + outward / np.hypot(*outward) * rng.uniform(15, 40)
        cv2.line(lines, point.tolist(), tip.astype(int).tolist(), 255, 2)
    return blend_color(rgb, lines, (85, 50, 35))


def add_hair(rgb, count, seed=0):
    """Draw dark Bezier curves across the frame. Returns the image and the hair mask."""
    rng = np.random.default_rng(seed)
    height, width = rgb.shape[:2]
    coverage = np.zeros((height, width), np.uint8)
    t = np.linspace(0, 1, 200)[:, None]
    for _ in range(count):
        start, control, end = np.column_stack([[0, 0.5, 1], rng.uniform(0, 1, 3)])[:, rng.permutation(2)]
        curve = ((1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end) * (width, height) * 16
        thickness = int(rng.integers(1, 4)) if width > 500 else 1
        cv2.polylines(coverage, [curve.astype(np.int32)], False, 255, thickness, cv2.LINE_AA, shift=4)
    return blend_color(rgb, coverage, (35, 25, 20)), coverage > 127


def add_vignette(rgb, radius=0.6):
    """Darken everything outside a circle. Returns the image and the mask of the circle."""
    rows, columns = np.indices(rgb.shape[:2])
    lit_mask = np.hypot(rows - rgb.shape[0] / 2, columns - rgb.shape[1] / 2) < radius * min(rgb.shape[:2])
    return np.where(lit_mask[..., None], rgb, rgb // 25), lit_mask


def compute_jaccard(first_mask, second_mask):
    return (first_mask & second_mask).sum() / (first_mask | second_mask).sum()
