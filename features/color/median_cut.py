"""Heckbert's median cut, applied to the pixels of a mask."""

import numpy as np

from features.measures.regions import Regions

_LUMINANCE_WEIGHTS = np.array([0.30, 0.59, 0.11])


def compute_luminance(colors: np.ndarray) -> np.ndarray:
    """Return 0.30 R + 0.59 G + 0.11 B over the last axis."""
    return (colors * _LUMINANCE_WEIGHTS).sum(-1)


def apply_median_cut(
    planes: np.ndarray, mask: np.ndarray, histograms: np.ndarray, level_steps: np.ndarray, bin_count: int
) -> Regions:
    """Repeatedly split the bin and channel with the widest range at its median.

    Pixels of equal level are never separated, so each threshold is the one that comes closest to the median.

    Parameters
    ----------
    planes : uint8 ndarray of shape (3, height, width)
    mask : bool ndarray of shape (height, width)
    histograms : ndarray of shape (3, 256)
        Histograms of `planes` within `mask`.
    level_steps : ndarray of shape (3,)
        The size of one level in each channel's units, in which ranges are compared.
    bin_count : int

    Returns
    -------
    Regions
        `bin_count` bins, or fewer if the mask has fewer distinct colors.
    """
    label_map = mask.astype(np.uint8)
    bin_histograms = [histograms]
    while len(bin_histograms) < bin_count:
        is_occupied = np.array(bin_histograms) > 0
        min_levels = is_occupied.argmax(-1)
        max_levels = 255 - is_occupied[..., ::-1].argmax(-1)
        if (min_levels == max_levels).all():
            break
        widest_bin, channel = divmod(int(((max_levels - min_levels) * level_steps).argmax()), 3)
        cumulative = bin_histograms[widest_bin][channel].cumsum()
        low = min_levels[widest_bin, channel]
        high = max_levels[widest_bin, channel]
        threshold = int(low + np.abs(2 * cumulative[low:high] - cumulative[-1]).argmin())
        is_upper = (label_map == widest_bin + 1) & (planes[channel] > threshold)
        label_map += is_upper.view(np.uint8) * np.uint8(len(bin_histograms) - widest_bin)
        if len(bin_histograms) + 1 == bin_count:
            # The histograms of the last split are not needed.
            return Regions.from_labels(label_map, bin_count)
        bin_histograms.append(Regions.from_labels(is_upper).compute_histograms(planes)[0])
        bin_histograms[widest_bin] = bin_histograms[widest_bin] - bin_histograms[-1]
    return Regions.from_labels(label_map, len(bin_histograms))


def sort_by_luminance(bins: Regions, rgb_planes: np.ndarray) -> tuple[Regions, np.ndarray]:
    """Return the bins relabeled from dark to light, and their mean RGB colors of shape (bin_count, 3)."""
    mean_colors = bins.sum_planes(rgb_planes) / bins.areas[:, None]
    order = np.argsort(compute_luminance(mean_colors), kind="stable")
    ranks = np.argsort(order)
    return bins.relabel_runs(ranks.take(bins.run_labels), bins.count), mean_colors[order]
