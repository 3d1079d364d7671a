"""TOML presets that ship with the package."""
