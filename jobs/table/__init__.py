"""The feature table of a store: reading, filtering, grouping and export."""
