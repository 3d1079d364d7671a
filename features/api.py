"""The public functions of `features`. Their imports are local so that ``import features`` stays fast."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import networkx as nx

    from features.computation import ImageWithMask
    from features.image.loading import ImageSource
    from features.settings import FeatureSettings

    SettingsLike = FeatureSettings | Mapping[str, Any]

_WARM_UP_SHAPE = (96, 128)
_WARM_UP_RADIUS = 36


def extract(
    image: ImageSource,
    mask: ImageSource | None = None,
    *,
    families: Iterable[str] | None = None,
    settings: SettingsLike | None = None,
) -> dict[str, float]:
    """Compute the features of one image.

    The values equal those that ``jobs.extract`` stores for the same files and settings.

    Parameters
    ----------
    image : path, PIL.Image.Image or ndarray
        A dermoscopy image of any size. An array has shape (height, width, 3), in RGB order.
    mask : path, PIL.Image.Image or ndarray, optional
        The lesion mask, at any size with the aspect ratio of `image`. By default the image is segmented.
    families : iterable of str, or comma-separated str, optional
        Family names. The default is graph, abruptness, fractal, color and conventional.
    settings : FeatureSettings or mapping, optional
        For example ``{"size": 512, "graph": {"nodes": 30}}``.

    Returns
    -------
    dict of str to float
        Values by column name, ``family.feature``. Undefined values are NaN. Lengths are in pixels at the
        working size.

    Raises
    ------
    features.errors.NoLesion
        If the image is black or blank, the mask is empty, or the segmenter finds no lesion.
    features.errors.InvalidImageError
        If the image or the mask cannot be decoded, or their aspect ratios differ.
    features.errors.Unavailable
        If a family lacks a package, a file or weights.
    ValueError
        If a family name or a setting is invalid.

    Examples
    --------
    >>> values = extract("ISIC_0000004.jpg", "ISIC_0000004_segmentation.png", families=["fractal"])
    >>> len(values)
    28
    """
    from features.computation import compute_features
    from features.families import get_columns, provision_families
    from features.kernels import announce_compiling

    family_names = _parse_family_names(families)
    feature_settings = provision_families(_parse_settings(settings), family_names)
    with announce_compiling():
        batch = compute_features([_read_image(image, mask, feature_settings)], family_names, feature_settings)
    if batch.failures:
        raise batch.failures[0].error
    columns = [column for name in family_names for column in get_columns(name, feature_settings)]
    return dict(zip(columns, batch.values[0].tolist(), strict=True))


def superpixel_graph(
    image: ImageSource, mask: ImageSource | None = None, *, settings: SettingsLike | None = None
) -> nx.Graph:
    """Build the superpixel graph that the ``graph`` family measures.

    Parameters
    ----------
    image, mask, settings
        As in `extract`.

    Returns
    -------
    networkx.Graph
        One node for each superpixel, and one edge for each pair of adjacent superpixels.
        docs/features.md lists the node and edge attributes.

    Raises
    ------
    features.errors.NoLesion
        As in `extract`, or if the lesion is too small for ``graph.nodes`` superpixels.
    features.errors.InvalidImageError
        As in `extract`.
    """
    from features.errors import NoLesion
    from features.graph.analysis import build_lesion_graph
    from features.lesion import prepare_lesion

    feature_settings = _parse_settings(settings)
    lesion = prepare_lesion(*_read_image(image, mask, feature_settings), feature_settings)
    lesion_graph = build_lesion_graph(lesion, feature_settings.graph)
    if lesion_graph is None:
        raise NoLesion(f"the lesion is too small for graph.nodes={feature_settings.graph.nodes}")
    return lesion_graph.graph.to_networkx()


def warm_up(families: Iterable[str] | None = None, settings: SettingsLike | None = None) -> None:
    """Compile the numba kernels of some families, or load them from the disk cache.

    Calling this is optional. It moves the compilation time out of the first call to `extract`.

    Parameters
    ----------
    families, settings
        As in `extract`.
    """
    import numpy as np

    from features.families import compute_family
    from features.image.loading import warm_up_decoders
    from features.kernels import mark_compiled
    from features.lesion import prepare_lesion
    from features.registry import load_family

    family_names = _parse_family_names(families)
    feature_settings = _parse_settings(settings).model_copy(update={"segment_all": False, "stretch": False})
    height, width = _WARM_UP_SHAPE
    rows, columns = np.ogrid[:height, :width]
    mask = np.hypot(rows - height // 2, columns - width // 2) < _WARM_UP_RADIUS
    noise = np.random.default_rng(0).integers(0, 30, (height, width, 3))
    rgb = (np.where(mask[..., None], (110, 70, 50), (210, 170, 150)) + noise).astype(np.uint8)
    lesion = prepare_lesion(rgb, mask, feature_settings)
    for name in family_names:
        if load_family(name).needs_warm_up:
            compute_family([lesion], name, feature_settings)
    warm_up_decoders()
    mark_compiled(family_names)


def _read_image(image: ImageSource, mask: ImageSource | None, settings: FeatureSettings) -> ImageWithMask:
    from features.image.loading import load_working_image

    return load_working_image(image, None if settings.segment_all else mask, settings.size)


def _parse_family_names(families: Iterable[str] | None) -> list[str]:
    from features.registry import DEFAULT_FAMILIES
    from features.section import split_items

    return list(dict.fromkeys(split_items(DEFAULT_FAMILIES if families is None else families)))


def _parse_settings(settings: SettingsLike | None) -> FeatureSettings:
    from features.settings import FeatureSettings

    return settings if isinstance(settings, FeatureSettings) else FeatureSettings(**(settings or {}))
