"""A store's current rows as a table, for export and learning."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from features.families import get_columns
from features.registry import list_families
from jobs.io.types import Config, Overrides
from jobs.schema.targets import Label
from jobs.settings.loading import load_settings, parse_overrides
from jobs.settings.model import Settings
from jobs.store.arrays import ImagePixels, iter_pixels, open_array
from jobs.store.commit_log import Store
from jobs.store.errors import StoreError
from jobs.store.fingerprints import FeatureIndex, Fingerprints
from jobs.store.label_conflicts import get_labels
from jobs.store.records import ImageRow, Quality
from jobs.store.state import State
from jobs.table.filters import evaluate_filter

_READ_THREAD_COUNT = 8  # Hides the latency of an object store.
_RESERVED_COLUMNS = {"group", "flagged", "patient", "lesion", "feature", "features", "family"}
_QUALITY_DTYPES = {"mask_source": str, "area": float, "confidence": float}


class OmissionReason(StrEnum):
    """Why an image of the store has no row in a `FeatureTable`."""

    STALE = "stale"
    FAILED = "failed"
    EXCLUDED = "excluded"
    FILTERED = "filtered"


@dataclass
class FeatureTable:
    """The images that have current values of every selected family, in ID order, as of one commit.

    Attributes
    ----------
    rows : DataFrame
        The columns of `build_row_frame`.
    metadata : DataFrame
        The columns of `build_metadata_frame`.
    columns : list of str
        Feature names, in the order of `read_matrix`.
    settings : Settings
    recipes : dict
        Everything that the values depend on, by family.
    left_out : dict of str to str
        The `OmissionReason` value of every other image, by ID.
    store : Store
    """

    rows: pd.DataFrame
    metadata: pd.DataFrame
    columns: list[str]
    settings: Settings
    recipes: dict[str, dict[str, Any]]
    left_out: dict[str, str]
    store: Store
    _image_indices: NDArray[np.intp]
    _recipe_keys: dict[str, str]
    _feature_index: FeatureIndex

    def read_matrix(self, rows: Iterable[int] | None = None) -> NDArray[np.float32]:
        """Read feature values.

        Parameters
        ----------
        rows : iterable of int, optional
            Row positions. By default, all rows.

        Returns
        -------
        ndarray of shape (row_count, len(columns)) and dtype float32
        """
        image_indices = (
            self._image_indices if rows is None else self._image_indices[np.fromiter(rows, np.intp)]
        )
        matrix = np.empty((len(image_indices), len(self.columns)), np.float32)
        if not len(image_indices):
            return matrix
        columns = self._feature_index.columns
        # Rows of the matrix and rows of the array, by block and then by family.
        index_pairs: dict[int, dict[str, tuple[NDArray[np.intp], NDArray[np.intp]]]] = defaultdict(dict)
        for family, value_indices in self._feature_index.current.items():
            block_indices, array_rows = columns.locate_values(value_indices[image_indices])
            order = np.argsort(block_indices)
            for positions in np.split(order, np.flatnonzero(np.diff(block_indices[order])) + 1):
                index_pairs[block_indices[positions[0]]][family] = positions, array_rows[positions]
        matrix_columns = self._get_column_slices(self._recipe_keys)

        def copy_block(block_index: int) -> None:
            block = columns.blocks[block_index]
            values = open_array(self.store, block.array)[...]
            array_columns = self._get_column_slices(block.recipes)
            for family, (positions, indices) in index_pairs[block_index].items():
                matrix[positions, matrix_columns[family]] = values[indices, array_columns[family]]

        with ThreadPoolExecutor(_READ_THREAD_COUNT) as pool:
            list(pool.map(copy_block, index_pairs))
        return matrix

    def read_pixels(self, ids: Iterable[str]) -> list[ImagePixels]:
        """Return each image at the working size, with its given mask or None."""
        state = self.store.state
        images = [state.images[image_id] for image_id in ids]
        sorted_images = sorted(images, key=lambda image: image.array)
        pixels = iter_pixels(
            self.store.storage, ((image, state.arrays[image.array]) for image in sorted_images)
        )
        pixels_by_id = dict(zip((image.id for image in sorted_images), pixels, strict=True))
        return [pixels_by_id[image.id] for image in images]

    def _get_column_slices(self, recipe_keys: dict[str, str]) -> dict[str, slice]:
        slices = {}
        start = 0
        for family, key in recipe_keys.items():
            stop = start + len(self.store.state.recipes[key].columns)
            slices[family] = slice(start, stop)
            start = stop
        return slices


def read_table(
    store: str | os.PathLike[str],
    families: str | Sequence[str] | None = None,
    where: str | None = None,
    *,
    config: Config = None,
    overrides: Overrides = (),
) -> FeatureTable:
    """Open a store's current rows. Feature values and pixels are read on demand.

    Parameters
    ----------
    store : str or path-like
        A local directory or an fsspec URL.
    families : str or sequence of str, optional
        By default, the families of the store's settings.
    where : str, optional
        A filter, as in `evaluate_filter`.
    config, overrides
        Changes to the store's settings, as in `load_settings`.

    Returns
    -------
    FeatureTable

    Raises
    ------
    StoreError
        If the store is missing or damaged.
    ConfigError
        If a setting or the filter is invalid.
    """
    opened_store = Store(store)
    if opened_store.lost_records_message:
        raise StoreError(opened_store.lost_records_message)
    state = opened_store.state
    settings = load_settings(config, parse_overrides(overrides, {"families": families}), state.settings)
    fingerprints = Fingerprints(settings, settings.families)
    feature_index = FeatureIndex(state, fingerprints)

    omitted = _find_omitted_images(state, feature_index)
    ids = state.columns.ids
    complete_indices = np.setdiff1d(feature_index.included, feature_index.find_incomplete_images(), True)
    image_indices = np.array(sorted(complete_indices.tolist(), key=ids.__getitem__), np.intp)
    images = [state.images[image_id] for image_id in state.columns.get_ids(image_indices)]
    all_qualities = [quality for block in state.iter_blocks() for quality in block.quality]
    value_indices = feature_index.current[settings.families[0]][image_indices]
    qualities = [all_qualities[index] for index in value_indices.tolist()]
    labels = get_labels(state.get_included_rows(), settings.task, settings.labels)
    rows = build_row_frame(images, qualities, labels)
    metadata = build_metadata_frame(images, rows)
    if where and images:
        matches = evaluate_filter(where, rows, metadata)
        omitted |= dict.fromkeys(rows["id"][~matches], OmissionReason.FILTERED)
        rows = rows[matches].reset_index(drop=True)
        metadata = metadata[matches].reset_index(drop=True)
        image_indices = image_indices[matches.to_numpy(bool)]

    return FeatureTable(
        rows=rows,
        metadata=metadata,
        columns=[column for family in settings.families for column in get_columns(family, settings)],
        settings=settings,
        recipes=fingerprints.recipes,
        left_out={image_id: reason.value for image_id, reason in omitted.items()},
        store=opened_store,
        _image_indices=image_indices,
        _recipe_keys=fingerprints.recipe_keys,
        _feature_index=feature_index,
    )


def build_row_frame(
    images: Sequence[ImageRow], qualities: Sequence[Quality | None], labels: Mapping[str, Label | None]
) -> pd.DataFrame:
    """Build the typed columns of a table: ID, label, grouping keys, size and quality.

    Parameters
    ----------
    images : sequence of ImageRow
    qualities : sequence of Quality or None
        One for each image. None, for an image without features, gives missing values.
    labels : mapping of str to bool, str or None
        Label by image ID. The column has 0 and 1, or class names.
    """

    def build_column(records: Iterable[Any], attribute: str, dtype: Any) -> pd.Series:
        return pd.Series([record and getattr(record, attribute) for record in records], dtype=dtype)

    annotations = [image.annotation for image in images]
    row_labels = [labels[image.id] for image in images]
    has_class_names = any(isinstance(label, str) for label in row_labels)
    flag_dtype = bool if all(qualities) else "boolean"
    columns = {
        "id": build_column(images, "id", str),
        "label": pd.Series(row_labels, dtype=str if has_class_names else "Int8"),
        "patients": build_column(annotations, "patients", object),
        "lesions": build_column(annotations, "lesions", object),
        "centre": build_column(annotations, "centre", str),
        "arrival": build_column(images, "first_run_number", int),
        "content_hash": build_column(images, "content_hash", str),
        "width": build_column(images, "width", int),
        "height": build_column(images, "height", int),
        "scale": pd.Series(
            [max(image.shape) / max(image.width, image.height) for image in images], dtype=float
        ),
    }
    for name in Quality.__struct_fields__:
        columns[name] = build_column(qualities, name, _QUALITY_DTYPES.get(name, flag_dtype))
    return pd.DataFrame(columns)


def build_metadata_frame(images: Sequence[ImageRow], rows: pd.DataFrame) -> pd.DataFrame:
    """Build the text columns of the label tables, with an empty string for a missing value.

    A name that is reserved, is a column of `rows` or looks like a feature gets the prefix `meta_`.
    """
    records = [image.annotation.metadata for image in images]
    names = sorted(set().union(*records))
    reserved_names = {*rows, *_RESERVED_COLUMNS}
    feature_prefixes = tuple(f"{family}." for family in list_families())
    columns = {}
    for name in names:
        title = name
        while (
            title in reserved_names
            or title.startswith(feature_prefixes)
            or (title != name and title in names)
        ):
            title = f"meta_{title}"
        columns[title] = pd.Series([record.get(name, "") for record in records], dtype=str)
    return pd.DataFrame(columns, index=range(len(images)))


def get_column_families(columns: Sequence[str]) -> NDArray[np.str_]:
    """Return the family of each feature column."""
    return np.array([name.partition(".")[0] for name in columns])


def _find_omitted_images(state: State, feature_index: FeatureIndex) -> dict[str, OmissionReason]:
    omitted = {
        file.id: OmissionReason.FAILED for file in state.skipped_files.values() if file.id not in state.images
    }
    omitted |= dict.fromkeys(state.exclusions.keys() & state.images.keys(), OmissionReason.EXCLUDED)
    for image_id in state.columns.get_ids(feature_index.find_incomplete_images()):
        omitted[image_id] = (
            OmissionReason.FAILED if image_id in feature_index.failed else OmissionReason.STALE
        )
    return omitted
