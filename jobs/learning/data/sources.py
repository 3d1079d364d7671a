"""The acquisition source of each image: its hospital, its collection or device, or else its size."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from jobs.duplicates.components import label_components
from jobs.schema.cells import get_column_key, is_missing, normalize_label, unify_spellings

SIZE_TOLERANCE = 0.03
"""Image sizes whose sides differ by about this fraction or less are one source."""

_SOURCE_KEYS = (
    *(stem + suffix for stem in ("dataset", "datasource", "source") for suffix in ("", "name", "id")),
    *(stem + suffix for stem in ("hospital", "centre", "center", "institution") for suffix in ("name", "id")),
    *("sourcedataset", "imagesource", "studysite", "clinicname", "clinic", "collection", "origin"),
    *("device", "camera", "cameramodel", "dermatoscope", "scanner"),
)
_PARTITION_NAMES = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_MIN_MEAN_SOURCE_SIZE = 5
_LOG_SIZE_STEP = 0.01


def assign_sources(rows: pd.DataFrame, metadata: pd.DataFrame) -> pd.Series:
    """Name the source of each row.

    Parameters
    ----------
    rows : DataFrame
        With the columns `centre`, `width` and `height`.
    metadata : DataFrame
        Text cells of the same rows.

    Returns
    -------
    Series of str, with the index of `rows`
        The hospital, or else the first source column that has a value, or else the most frequent of the
        similar image sizes.
    """
    sources = rows["centre"].astype(object)
    columns_by_key = {get_column_key(name): name for name in metadata}
    for key in filter(columns_by_key.__contains__, _SOURCE_KEYS):
        cells = metadata[columns_by_key[key]]
        values = [value for value in cells.unique() if not is_missing(value)]
        has_value = cells.isin(values)
        # Under these names, some tables have a split or a file name instead.
        names = set(map(normalize_label, values))
        if names - _PARTITION_NAMES and has_value.sum() >= _MIN_MEAN_SOURCE_SIZE * len(names):
            sources = sources.where((sources != "") | ~has_value, cells)
    is_unnamed = sources == ""
    sources = sources.map(unify_spellings(sources))
    if is_unnamed.any():
        sources[is_unnamed] = _cluster_sizes(rows.loc[is_unnamed, ["width", "height"]])
    return sources.astype(str)


def _cluster_sizes(sizes: pd.DataFrame) -> np.ndarray:
    """Name each row's cluster of sizes. Portrait and landscape images of one camera are together."""
    # Rounding bounds the number of close pairs, however many different sizes there are.
    rounded = (np.log(np.sort(sizes.to_numpy(float), axis=1)) / _LOG_SIZE_STEP).round()
    points, point_indices = np.unique(rounded[:, 0] + 1j * rounded[:, 1], return_inverse=True)
    tree = KDTree(np.column_stack([points.real, points.imag]))
    pairs = tree.query_pairs(round(SIZE_TOLERANCE / _LOG_SIZE_STEP), p=np.inf, output_type="ndarray")
    clustered = sizes.assign(cluster=label_components(len(points), pairs[:, 0], pairs[:, 1])[point_indices])
    names: dict[int, str] = {}
    for width, height, cluster in clustered.value_counts().index:
        names.setdefault(cluster, f"{width} x {height}")
    return clustered["cluster"].map(names).to_numpy()
