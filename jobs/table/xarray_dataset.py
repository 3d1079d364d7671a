"""A feature table as a lazy xarray Dataset, and its Zarr export."""

import re
import warnings
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from jobs.io.legacy_outputs import ZARR_EXPORT_CREATOR
from jobs.table.export import build_annotation_frame, split_row_indices
from jobs.table.feature_table import FeatureTable

# Zarr uses a variable's name as a path, so these would escape the group or collide with its metadata.
_UNSAFE_NAME_PATTERN = re.compile(r"[%/\\\x00]|^[._]|^z(?=arr\.json$)")


def build_dataset(table: FeatureTable) -> xr.Dataset:
    """Return a Dataset whose `features` variable is a Dask array, with one variable per other column."""
    chunks = [
        da.from_delayed(
            dask.delayed(partial(table.read_matrix, indices), name="read-features")(),
            (len(indices), len(table.columns)),
            np.float32,
        )
        for indices in split_row_indices(table)
    ]
    annotations = build_annotation_frame(table)
    annotation_variables = {
        _escape_variable_name(name): ("id", _convert_to_numpy(annotations[name]))
        for name in annotations.columns.drop("id")
    }
    features = da.concatenate(chunks) if chunks else table.read_matrix()
    return xr.Dataset(
        {"features": (("id", "feature"), features)} | annotation_variables,
        coords={
            "id": _convert_to_numpy(annotations["id"]),
            "feature": np.array(table.columns, object),
            "family": ("feature", np.array([name.partition(".")[0] for name in table.columns], object)),
        },
        attrs={"task": table.settings.task, "recipes": table.recipes},
    )


def write_zarr_dataset(table: FeatureTable, path: Path) -> None:
    """Write the table as a Zarr v3 group that `xarray.open_zarr` opens."""
    dataset = build_dataset(table).assign_attrs(made_by=ZARR_EXPORT_CREATOR)
    with warnings.catch_warnings():
        # Zarr warns about writing consolidated metadata, and xarray warns readers if it is missing.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        dataset.to_zarr(path, zarr_format=3, compute=False).compute(scheduler="synchronous")


def _escape_variable_name(column_name: str) -> str:
    return _UNSAFE_NAME_PATTERN.sub(lambda match: f"%{ord(match[0]):02X}", column_name)


def _convert_to_numpy(column: pd.Series) -> np.ndarray:
    if pd.api.types.is_string_dtype(column):
        return column.to_numpy(object)
    return column.to_numpy(float, na_value=np.nan) if column.name == "label" else column.to_numpy()
