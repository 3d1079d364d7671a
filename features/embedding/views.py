"""The views of a lesion that are input to the network, and the pooling of its tokens over the mask."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from features.embedding.network import Network
    from features.embedding.settings import Pool, Settings, View
    from features.lesion import Lesion

_CROP_MARGIN_FRACTION = 0.15
"""The skin included on each side of the crop, as a fraction of the lesion's extent."""
# (clockwise quarter turns, mirrored first). In any prefix of even length, half of the entries are mirrored.
_ORIENTATIONS = ((0, False), (1, True), (2, False), (3, True), (1, False), (0, True), (3, False), (2, True))
_MIN_TOTAL_WEIGHT = 1e-9


def embed_lesions(lesions: Sequence[Lesion], network: Network, settings: Settings) -> np.ndarray:
    """Run the network on every view of every lesion, and pool its tokens.

    Parameters
    ----------
    lesions : sequence of Lesion
    network : Network
    settings : Settings

    Returns
    -------
    ndarray of shape (lesion_count, view_count * pool_count * token_width)
        The mean over orientations, ordered by view, then pool, then token dimension.
    """
    views = _iter_views(lesions, settings)
    pooled = []
    while batch := list(islice(views, network.batch_size)):
        images, masks = zip(*batch, strict=True)
        class_tokens, patch_grids = network.compute_tokens(np.stack(images))
        for class_token, patch_tokens, mask in zip(class_tokens, patch_grids, masks, strict=True):
            pooled.append(pool_tokens(class_token, patch_tokens, mask, settings.pools))
    by_orientation = np.reshape(pooled, (len(lesions) * len(settings.views), settings.orientations, -1))
    return by_orientation.mean(axis=1).reshape(len(lesions), -1)


def _iter_views(lesions: Sequence[Lesion], settings: Settings) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield (image, mask) for each lesion, view and orientation."""
    for lesion in lesions:
        for view in settings.views:
            arrays = extract_view(lesion, view, settings.resolution)
            for turn_count, is_mirrored in _ORIENTATIONS[: settings.orientations]:
                yield tuple(
                    np.rot90(array[:, ::-1] if is_mirrored else array, -turn_count) for array in arrays
                )


def extract_view(lesion: Lesion, view: View, resolution: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the view resampled to `resolution` x `resolution`, and its mask at the working resolution."""
    image = lesion.image
    mask = lesion.mask
    if view == "crop":
        crop_box = tuple(map(_add_margin, lesion.box))
        image = image[crop_box]
        mask = mask[crop_box]
    return np.asarray(Image.fromarray(image).resize((resolution, resolution), Image.Resampling.BICUBIC)), mask


def _add_margin(extent: slice) -> slice:
    margin = round(_CROP_MARGIN_FRACTION * (extent.stop - extent.start))
    return slice(max(0, extent.start - margin), extent.stop + margin)


def pool_tokens(
    class_token: np.ndarray, patch_tokens: np.ndarray, mask: np.ndarray, pools: Sequence[Pool]
) -> np.ndarray:
    """Average the patch tokens of one view over regions of its mask.

    Parameters
    ----------
    class_token : ndarray of shape (token_width,)
    patch_tokens : ndarray of shape (grid_size, grid_size, token_width)
    mask : ndarray of shape (height, width), bool
    pools : sequence of {"class", "inside", "border", "outside"}

    Returns
    -------
    ndarray of shape (pool_count, token_width)
        NaN for a region that is absent from the view.
    """
    grid_size, _, token_width = patch_tokens.shape
    mask_image = Image.fromarray(mask.astype(np.float32))
    coverage = np.asarray(mask_image.resize((grid_size, grid_size), Image.Resampling.BOX)).astype(np.float64)
    local_coverage = cv2.blur(coverage, (3, 3))
    weights = {"inside": coverage, "border": local_coverage * (1 - local_coverage), "outside": 1 - coverage}
    tokens = patch_tokens.reshape(-1, token_width).astype(np.float64)
    return np.array(
        [class_token if pool == "class" else _compute_weighted_mean(tokens, weights[pool]) for pool in pools]
    )


def _compute_weighted_mean(tokens: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if weights.sum() < _MIN_TOTAL_WEIGHT:
        return np.full(tokens.shape[1], np.nan)
    return np.average(tokens, axis=0, weights=weights.ravel())
