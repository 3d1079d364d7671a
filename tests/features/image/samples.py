"""Generated images, masks, files and color profiles."""

import io
import struct
import zlib

import cv2
import numpy as np
import tifffile
from PIL import Image

from features.image.loading import load_working_image

WIDTH = 160
HEIGHT = 120
ROWS, COLUMNS = np.mgrid[:HEIGHT, :WIDTH]
LESION_COLOR = (110, 70, 50)
SKIN_COLOR = (215, 175, 150)


def make_ellipse(row_radius, column_radius, center=(54, 70)):
    return np.hypot((ROWS - center[0]) / row_radius, (COLUMNS - center[1]) / column_radius) < 1


def paint_mask(mask, inside, outside):
    return np.where(mask[..., None], inside, outside).astype(np.uint8)


def make_image(mask, lesion_color=LESION_COLOR, skin_color=SKIN_COLOR):
    noise = np.random.default_rng(0).integers(0, 12, (*mask.shape, 3), np.uint8)
    return paint_mask(mask, lesion_color, skin_color) + noise


def make_band(mask, width):
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * width + 1, 2 * width + 1))
    return (cv2.dilate(mask.astype(np.uint8), kernel) > 0) & ~mask


MASK = make_ellipse(32, 42)
RGB = make_image(MASK)


def encode_image(pixels, format_name="PNG", **options):
    stream = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(stream, format_name, **options)
    return stream.getvalue()


def encode_tiff(samples, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, samples, **options)
    return stream.getvalue()


def encode_png16(rgb):
    return cv2.imencode(".png", rgb[..., ::-1].astype(np.uint16))[1].tobytes()


def encode_oriented(pixels, format_name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode_image(pixels, format_name, exif=exif)


def encode_png_header(width, height):
    """Return a small PNG whose header claims another size."""
    data = encode_image(RGB)
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]


def load_rgb(source):
    return load_working_image(source, None, None)[0]


def load_mask(source, rgb=RGB):
    return load_working_image(rgb, source, None)[1]


def compute_jaccard(first, second):
    return (first & second).sum() / (first | second).sum()
