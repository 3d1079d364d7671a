"""Generates small sources, scans them, and summarizes the resulting catalog."""

import io
import os
import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from jobs.archive.images.loading import load_images
from jobs.archive.scan import analyze_listing
from jobs.archive.source_listing import list_sources
from jobs.settings.archive import ArchiveSettings, LabelSettings

WIDTH = 64
HEIGHT = 48
A, B, C, D, E, F = (f"ISIC_000000{number}" for number in range(1, 7))


def make_lesion_mask(width=WIDTH, height=HEIGHT):
    """Return an off-center ellipse, which every rotation and reflection changes."""
    rows, columns = np.ogrid[:height, :width]
    return np.hypot((rows / height - 0.38) / 0.25, (columns / width - 0.35) / 0.22) < 1


def make_lesion_image(seed=0, width=WIDTH, height=HEIGHT):
    noise = np.random.default_rng(seed).integers(0, 12, (height, width, 3))
    colors = np.where(make_lesion_mask(width, height)[..., None], (90, 55, 40), (215, 175, 150))
    return (colors + noise).astype(np.uint8)


def encode_image(pixels, format="PNG", **options):
    stream = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(stream, format, **options)
    return stream.getvalue()


def build_content(name, value):
    """Return the bytes of a file from bytes, text or pixels. None gives an image that is unique to `name`."""
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    image_format = Image.registered_extensions()[Path(name).suffix.lower()]
    if value is not None:
        return encode_image(value, image_format)
    seed = zlib.crc32(name.encode())
    return encode_image(make_lesion_image(seed), image_format) + bytes(seed % 997)


def _iter_contents(files):
    for name, value in (files if isinstance(files, dict) else dict.fromkeys(files)).items():
        yield name, build_content(name, value)


def write_files(root, files):
    for name, data in _iter_contents(files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def rewrite_with_same_version(path, content):
    """Replace a file's content by other content of equal size, and keep its modification time."""
    status = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in _iter_contents(files):
            archive.writestr(name, data)
    return path


def scan_locations(*sources, masks=(), labels=(), columns=None, archive_settings=None, **options):
    """Build a catalog. `columns` holds the `labels.*` settings."""
    locations = ([str(location) for location in group] for group in (sources, masks, labels))
    archive_settings = archive_settings or ArchiveSettings()
    listing = list_sources(*locations, archive_settings)
    return analyze_listing(listing, archive_settings, LabelSettings(**columns or {}), **options)


def get_stored_state(catalog):
    """Return the keyword arguments that a store of this catalog passes to the next scan."""
    return {
        "stored_files": [(entry.image.url, entry.image.file_version, entry.id) for entry in catalog.entries],
        "previous_tables": catalog.tables,
        "previous_exclusions": catalog.exclusions,
    }


def get_ids(catalog):
    return sorted(entry.id for entry in catalog.entries)


def get_melanoma_labels(catalog):
    return {image_id: annotation.melanoma for image_id, annotation in catalog.annotations.items()}


def get_diagnoses(catalog):
    return {
        image_id: (annotation.melanoma, annotation.malignant)
        for image_id, annotation in catalog.annotations.items()
    }


def get_mask_paths(catalog, root):
    return {entry.id: entry.mask and entry.mask.url.removeprefix(f"{root}/") for entry in catalog.entries}


def get_unused(catalog, root):
    return {url.removeprefix(f"{root}/"): reason for url, reason in catalog.unused.items()}


def load_catalog_images(catalog, archive_settings=None, size=WIDTH):
    return {
        image.id: image for image in load_images(catalog.entries, size, archive_settings or ArchiveSettings())
    }
