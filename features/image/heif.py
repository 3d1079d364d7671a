"""The pixels of a HEIC or HEIF file, which need the `heic` extra."""

import io
from collections.abc import Callable

from features.errors import Unavailable
from features.image.raster import Raster


def decode_heif(data: bytes, check_size: Callable[[tuple[int, int]], None]) -> Raster:
    """Decode the primary image, upright. `check_size` gets (width, height) before any pixel is decoded."""
    try:
        import pillow_heif
    except ImportError:
        raise Unavailable(
            'HEIC files need the heic extra; in the source directory, run: pip install ".[heic]"'
        ) from None
    heif_file = pillow_heif.open_heif(io.BytesIO(data))
    check_size(heif_file.size)
    return Raster(heif_file.to_pillow(), icc_profile=heif_file.info.get("icc_profile"))
