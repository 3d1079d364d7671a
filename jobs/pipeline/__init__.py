"""The ingest and extract pipeline: scan the sources, store new images, and compute missing features."""
