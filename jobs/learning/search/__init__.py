"""Hyperparameter search and model selection on Dask workers."""
