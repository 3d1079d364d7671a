"""The settings classes, and loading them from a store, a TOML file and overrides."""
