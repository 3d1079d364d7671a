"""Runs batches of work on a Dask cluster. This package has no knowledge of images or stores."""
