"""Exceptions raised by feature extraction."""


class NoLesion(Exception):
    """The image is black or blank, its mask is empty, or the segmenter found no lesion."""


class Unavailable(Exception):
    """A family cannot run because a package, a file or weights are missing. The message gives the remedy."""


class InvalidImageError(ValueError):
    """An image or a mask cannot be decoded, or the mask does not match the image."""
