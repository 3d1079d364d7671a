"""Decode the bytes of an image file without losing bit depth or channels."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np
from PIL import Image

from features.errors import InvalidImageError, Unavailable
from features.image.errors import UnreadableFileError
from features.image.heif import decode_heif
from features.image.raster import Raster, attach_tags, validate_samples, wrap_pillow_image
from features.kernels import is_numba_loaded

_PILLOW_PLUGINS = {"JPEG": "Jpeg", "PNG": "Png", "BMP": "Bmp", "TIFF": "Tiff", "WEBP": "WebP"}
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"mif1", b"msf1")
_PNG_BIT_DEPTH_OFFSET = 24
_JPEG_END_MARKER = b"\xff\xd9"


def decode_raster(data: bytes, max_megapixels: float, *, is_mask: bool = False) -> Raster:
    """Decode a JPEG, PNG, BMP, TIFF, WebP, DICOM or HEIC file, identified by its content.

    Parameters
    ----------
    data : bytes
        The whole file.
    max_megapixels : float
        Size limit, checked against the header before any pixel is decoded.
    is_mask : bool
        Whether the file is a mask. A JPEG mask stays a Pillow image, which has the quantization tables.

    Returns
    -------
    Raster

    Raises
    ------
    UnreadableFileError
        If the file is empty, damaged, of another format or over the limit.
    InvalidImageError
        If the file is intact but its samples do not form one image.
    MemoryError
        If the pixels do not fit in memory.
    """
    format_name = _detect_format(data)
    check_size = partial(check_pixel_limit, max_megapixels=max_megapixels)
    with convert_decoder_errors():
        if format_name == "DICOM":
            from features.image.dicom import decode_dicom

            return decode_dicom(data, check_size, partial(decode_raster, max_megapixels=max_megapixels))
        if format_name == "HEIF":
            return decode_heif(data, check_size)
        if format_name == "TIFF":
            from features.image.tiff import decode_tiff

            if raster := decode_tiff(data, check_size):
                return raster
        # Image.open would apply Pillow's process-wide size limit instead of max_megapixels.
        open_image, _ = Image.OPEN[format_name]
        image = open_image(io.BytesIO(data), "")
        check_pixel_limit(image.size, max_megapixels)
        if format_name == "JPEG" and not is_mask:
            return _decode_jpeg(image, data)
        return _decode_png(image, data) if format_name == "PNG" else wrap_pillow_image(image)


def check_pixel_limit(size: tuple[int, int], max_megapixels: float) -> None:
    """Raise `UnreadableFileError` if (width, height) exceeds `max_megapixels`."""
    width, height = size
    if width * height > max_megapixels * 1e6:
        raise UnreadableFileError(
            f"{width} x {height} pixels is over the limit of {max_megapixels:g} megapixels; "
            "downscale it, or raise archive.max_megapixels and run with --repair"
        )


@contextmanager
def convert_decoder_errors() -> Iterator[None]:
    """Report a decoder's exception as `UnreadableFileError`, unless the cause is a lack of memory."""
    try:
        yield
    except (InvalidImageError, MemoryError, Unavailable):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableFileError(f"it is too large for Pillow ({error}); downscale it") from None
    except Exception as error:  # Decoders raise almost every exception type on damaged input.
        if "out of memory" in str(error):
            raise MemoryError from error
        raise UnreadableFileError(
            f"it is truncated or damaged ({error}); copy or download it again"
        ) from None


def _detect_format(data: bytes) -> str:
    if not data:
        raise UnreadableFileError("the file is empty; copy or download it again")
    # The preamble of a DICOM file may be a TIFF header.
    if data[128:132] == b"DICM":
        return "DICOM"
    if data[4:8] == b"ftyp" and data[8:12] in _HEIF_BRANDS:
        return "HEIF"
    for format_name, plugin_name in _PILLOW_PLUGINS.items():
        if format_name not in Image.OPEN:
            import_module(f"PIL.{plugin_name}ImagePlugin")
        _, accepts_prefix = Image.OPEN[format_name]
        if accepts_prefix and accepts_prefix(data[:16]):
            return format_name
    if data[:200].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise UnreadableFileError("it is a web page (HTML), not an image; download it again")
    raise UnreadableFileError("it is not a JPEG, PNG, BMP, TIFF or WebP image, nor DICOM or HEIC; replace it")


def _decode_jpeg(image: Image.Image, data: bytes) -> Raster:
    # Both libraries use libjpeg-turbo. imagecodecs avoids two copies, but does not report a truncated file.
    if image.mode == "RGB" and data.endswith(_JPEG_END_MARKER):
        import imagecodecs

        with suppress(imagecodecs.Jpeg8Error):
            return attach_tags(imagecodecs.jpeg8_decode(data, outcolorspace="RGB"), image)
    return wrap_pillow_image(image)


def _decode_png(image: Image.Image, data: bytes) -> Raster:
    if data.rfind(b"IEND") < 0:
        # Pillow would decode the zero padding of an unfinished download.
        raise EOFError("the IEND chunk is missing")
    if is_numba_loaded():
        from features.image.gray_png import decode_gray_png

        if (samples := decode_gray_png(data)) is not None:
            return Raster(samples)
    raster = wrap_pillow_image(image)
    if data[_PNG_BIT_DEPTH_OFFSET] != 16 or isinstance(raster.samples, np.ndarray):
        return raster
    import imagecodecs

    # Pillow keeps only the high byte of 16-bit color samples.
    return replace(raster, samples=validate_samples(imagecodecs.png_decode(data)))
