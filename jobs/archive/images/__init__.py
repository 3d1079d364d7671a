"""Loading and decoding of image and mask files.

A run with nothing to read needs `READER_VERSION`, so this module must not import Pillow.
"""

READER_VERSION = 2
"""Increment this when any file decodes to different pixels or a different mask, so that stores recheck."""
