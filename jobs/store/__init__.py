"""The Zarr layout and its commit log. No other code touches a store's files."""
