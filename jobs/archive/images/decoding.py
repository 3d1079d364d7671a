"""Decode the files of one image and its masks to working-size pixels."""

import hashlib
from dataclasses import dataclass

import numpy as np

from features.errors import InvalidImageError
from features.image.loading import WorkingMask, add_source_to_errors, read_image, read_mask
from features.image.resample import WorkingImage
from jobs.settings.archive import ArchiveSettings


@dataclass(frozen=True)
class FileContent:
    """The bytes of a fetched file."""

    url: str
    data: bytes


@dataclass(frozen=True)
class DecodedImage:
    """An image and its given mask at the working size."""

    id: str
    rgb: np.ndarray
    """sRGB uint8, shape (rows, columns, 3)."""
    unenlarged_rgb: np.ndarray
    """The file's own pixels if `rgb` is an enlargement of them, and otherwise `rgb`."""
    mask: np.ndarray | None
    """bool, shape (rows, columns)."""
    width: int
    """Of the file's stored pixels, before any EXIF rotation."""
    height: int
    orientation: int
    content_hash: str
    """Of `rgb`, so that a lossless copy of the file, or one with other tags, is the same image."""
    mask_hash: str
    """Empty without a mask, as the store records it."""


def decode_image(
    image_id: str,
    image_file: FileContent,
    mask_files: list[FileContent],
    size: int,
    archive_settings: ArchiveSettings,
) -> DecodedImage:
    """Decode an image and select its mask.

    Parameters
    ----------
    image_id : str
    image_file : FileContent
    mask_files : list of FileContent
        Candidate masks, as images or labelme JSON. May be empty.
    size : int
        Longer side of the result in pixels.
    archive_settings : ArchiveSettings
        Supplies `max_megapixels`.

    Raises
    ------
    InvalidImageError
        With the URL of the file at fault.
    """
    with add_source_to_errors(image_file.url):
        image = read_image(image_file.data, size, archive_settings.max_megapixels)
    mask = _select_mask(mask_files, image, archive_settings.max_megapixels) if mask_files else None
    return DecodedImage(
        id=image_id,
        rgb=image.rgb,
        unenlarged_rgb=image.unenlarged_rgb,
        mask=mask,
        width=image.original_size[0],
        height=image.original_size[1],
        orientation=image.orientation,
        content_hash=_compute_digest(image.rgb, image.original_size),
        mask_hash="" if mask is None else _compute_digest(np.packbits(mask), mask.shape),
    )


def _select_mask(files: list[FileContent], image: WorkingImage, max_megapixels: float) -> np.ndarray:
    """Return the mask that is closest to the image in size. Equally close masks must be identical."""
    masks: dict[str, WorkingMask] = {}
    errors = []
    for file in files:
        try:
            with add_source_to_errors(file.url):
                mask = read_mask(file.data, image, max_megapixels)
                if not mask.lesion.any():
                    raise InvalidImageError(
                        "the mask is empty; draw it again, or remove it to use automatic segmentation"
                    )
            masks[file.url] = mask
        except InvalidImageError as error:
            errors.append(error)
    pixel_count = image.original_size[0] * image.original_size[1]
    size_errors = {url: abs(mask.original_pixel_count - pixel_count) for url, mask in masks.items()}
    # An unreadable candidate might have been the best one, unless another has exactly the image's size.
    if errors and 0 not in size_errors.values():
        raise errors[0]
    best_url, *tied_urls = (url for url in masks if size_errors[url] == min(size_errors.values()))
    for url in tied_urls:
        if not np.array_equal(masks[best_url].lesion, masks[url].lesion):
            raise InvalidImageError(f"{best_url} and {url} are different masks of one image; remove one")
    return masks[best_url].lesion


def _compute_digest(values: np.ndarray, shape: tuple[int, ...]) -> str:
    digest = hashlib.sha256(repr(shape).encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()[:32]
