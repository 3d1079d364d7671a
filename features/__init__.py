"""Feature extraction from dermoscopy images. This package does not depend on Dask, Zarr or `jobs`."""

from features.api import extract, superpixel_graph, warm_up

__all__ = ["extract", "superpixel_graph", "warm_up"]
