"""Errors from decoding and interpreting image files."""

from features.errors import InvalidImageError


class UnreadableFileError(InvalidImageError):
    """The file was not decoded: it is empty, damaged, of an unsupported format or over the pixel limit."""


def build_ambiguity_error(values: str, cause: str) -> InvalidImageError:
    """Return the error for a mask that has more than one plausible interpretation."""
    return InvalidImageError(
        f"the mask with {values} is ambiguous: {cause}; "
        "save it with the lesion filled in white (255) on black (0)"
    )
