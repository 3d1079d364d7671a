"""A store's features as a DataFrame, and its images as arrays."""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from jobs.api.images import StoredImage
from jobs.errors import UserError
from jobs.io.types import Config, Location, Overrides
from jobs.schema.cells import is_missing
from jobs.settings.loading import load_settings
from jobs.store.arrays import iter_pixels
from jobs.store.commit_log import Store
from jobs.table.export import build_annotation_frame
from jobs.table.feature_table import read_table
from jobs.table.filters import infer_column_type


def read_dataframe(
    store: Location,
    families: str | Sequence[str] | None = None,
    where: str | None = None,
    *,
    config: Config = None,
    overrides: Overrides = (),
) -> pd.DataFrame:
    """Read the images of a store that have current features into a pandas DataFrame.

    Parameters
    ----------
    store : str or path-like
        Path or fsspec URL of the store.
    families : str or sequence of str, optional
        Feature families to include. The default is the `families` setting.
    where : str, optional
        Filter expression that selects rows.
    config : str or path-like, optional
        TOML file or preset with settings.
    overrides : mapping or sequence of str, optional
        Settings by dotted key, or `key=value` strings. They take precedence over `config`.

    Returns
    -------
    DataFrame
        Indexed by image ID, with the columns of `export`. A metadata column of numbers, or of true and
        false, has that type, and a missing value is NaN. `attrs["features"]` lists the feature columns.

    Raises
    ------
    UserError
        If the store cannot be opened, or a setting or the filter is invalid.
    """
    table = read_table(store, families, where, config=config, overrides=overrides)
    annotations = build_annotation_frame(table)
    for name in table.metadata:
        annotations[name] = _convert_cells(annotations[name])
    features = pd.DataFrame(table.read_matrix(), columns=table.columns, copy=False)
    frame = pd.concat([annotations, features], axis=1).set_index("id")
    frame.attrs["features"] = table.columns
    return frame


def _convert_cells(cells: pd.Series) -> pd.Series:
    """Markers such as `NA` count as missing in a numeric column, and stay as they are in a text column."""
    values = infer_column_type(cells.mask(cells.isin(list(filter(is_missing, cells.unique()))), ""))
    return cells.mask(cells == "") if values.dtype == cells.dtype else values


def read_images(
    store: Location,
    ids: str | Iterable[str] | None = None,
    *,
    config: Config = None,
    overrides: Overrides = (),
) -> Iterator[StoredImage]:
    """Read the images and masks of a store, one at a time. The store needs no features.

    Parameters
    ----------
    store : str or path-like
        Path or fsspec URL of the store.
    ids : str or iterable of str, optional
        The images to read, such as the index of `read_dataframe`. The default is all, in ID order.
    config : str or path-like, optional
        TOML file or preset with settings.
    overrides : mapping or sequence of str, optional
        Settings by dotted key, or `key=value` strings. They take precedence over `config`.

    Returns
    -------
    iterator of StoredImage
        In the order of `ids`.

    Raises
    ------
    UserError
        If the store cannot be opened, or lacks one of `ids`.
    """
    opened_store = Store(store)
    state = opened_store.state
    # Reading pixels must not need the plug-ins of the store's families.
    stored_settings = {key: value for key, value in state.settings.items() if key != "families"}
    settings = load_settings(config, overrides, stored_settings)
    if ids is None:
        ids = sorted(row.id for row in state.get_included_rows())
    requested_ids = [ids] if isinstance(ids, str) else list(ids)
    if unknown_ids := [image_id for image_id in requested_ids if image_id not in state.images]:
        raise UserError(
            f"{opened_store.url} lacks {len(unknown_ids)} of the ids, such as {unknown_ids[0]!r}."
        )

    rows = [state.images[image_id] for image_id in requested_ids]
    pixels = iter_pixels(opened_store.storage, ((row, state.arrays[row.array]) for row in rows))
    return (
        StoredImage(
            row.id, rgb, mask, settings.segmenter if mask is None or settings.segment_all else "given"
        )
        for row, (rgb, mask) in zip(rows, pixels, strict=True)
    )
