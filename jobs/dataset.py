"""Read access to a store through xarray."""

from collections.abc import Sequence

import xarray as xr

from jobs.io.types import Config, Location, Overrides
from jobs.table.feature_table import read_table
from jobs.table.xarray_dataset import build_dataset


def open_dataset(
    store: Location,
    families: str | Sequence[str] | None = None,
    where: str | None = None,
    *,
    config: Config = None,
    overrides: Overrides = (),
) -> xr.Dataset:
    """Open the images of a store that have current features as a lazy xarray Dataset.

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
    xarray.Dataset
        `features` is a float32 Dask array with dimensions `(id, feature)`, NaN where undefined. `label`,
        `group` and every metadata column are variables along `id`.

    Raises
    ------
    UserError
        If the store cannot be opened, or a setting or the filter is invalid.
    """
    return build_dataset(read_table(store, families, where, config=config, overrides=overrides))
