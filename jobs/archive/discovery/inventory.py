"""Classifies listed files as images, masks and tables by their names."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from jobs.archive import filenames
from jobs.archive.access.listing import Directory
from jobs.archive.catalog import FileRef

_BY_PRODUCT_REASON = "superpixel map, attribute map, overlay or thumbnail"
LABELME_EXPORT_SUFFIX = "_json"
_LABELME_IMAGE_STEM = "img"


class ImageFile(Struct, gc=False):
    stem: str
    key: str
    """The result of `filenames.get_match_key`."""
    file: FileRef
    directory: Directory
    id: str = ""
    """Empty until `assign_ids` sets it."""


class MaskPriority(IntEnum):
    """Of the masks of one image at one location, those with the highest priority are used."""

    POLYGONS = 0
    INSTANCE_MAP = 1
    DETECTED_BY_CONTENT = 2
    NAMED_AS_MASK = 3


class MaskFile(Struct, gc=False):
    stem: str
    target_stems: list[str]
    """The image stems that its affixes or its directory suggest, such as `x` for `x_segmentation`."""
    file: FileRef
    directory: Directory
    priority: MaskPriority = MaskPriority.NAMED_AS_MASK


class TableFile(NamedTuple):
    file: FileRef
    directory: Directory


@dataclass
class Inventory:
    """The files at one or several locations, by role."""

    images: list[ImageFile] = field(default_factory=list)
    masks: list[MaskFile] = field(default_factory=list)
    json_files: list[MaskFile] = field(default_factory=list)
    """Files that are masks if they hold labelme polygons."""
    tables: list[TableFile] = field(default_factory=list)
    unsupported_images: dict[str, str] = field(default_factory=dict)
    """Why each image that cannot be read is omitted, by stem."""
    non_image_urls: set[str] = field(default_factory=set)
    """Rasters that are neither images nor in `masks`."""
    unused: dict[str, str] = field(default_factory=dict)
    """Why each remaining file is not used, by URL."""

    def add_non_image(self, file: FileRef, reason: str) -> None:
        self.non_image_urls.add(file.url)
        self.unused[file.url] = reason


def build_source_inventory(
    directories: Sequence[Directory], mask_directories: Iterable[Directory]
) -> Inventory:
    """Classify the files in the sources.

    Parameters
    ----------
    directories : sequence of Directory
        The directories of all sources. A file that is listed twice is classified once.
    mask_directories : iterable of Directory
        The directories of all `--masks` locations. A file in both belongs to the nearer root.
    """
    # Only directories that are listed twice can have a file in common.
    listing_counts = Counter(directory.files.url_prefix for directory in directories)
    mask_roots = {
        file.url: directory.root
        for directory in mask_directories
        if directory.files.url_prefix in listing_counts
        for _, file in directory.files
    }
    inventory = Inventory()
    seen_urls = set()
    for directory in directories:
        holds_masks = _holds_masks(directory)
        holds_by_products = filenames.is_by_product_directory(directory.path[-1])
        is_labelme_export = _is_labelme_export(directory)
        is_repeated = listing_counts[directory.files.url_prefix] > 1
        for name, file in directory.files:
            if is_repeated:
                if file.url in seen_urls:
                    continue
                seen_urls.add(file.url)
            stem, extension = filenames.split_extension(name)
            if extension not in filenames.IMAGE_EXTENSIONS:
                _add_non_raster(inventory, name, file, directory)
            elif mask_roots and len(mask_roots.get(file.url, "")) > len(directory.root):
                inventory.non_image_urls.add(file.url)
            elif not file.url.isascii() and _escape_surrogates(file.url) != file.url:
                _add_unsupported_image(inventory, stem, file, "path not in UTF-8 (rename it)")
            elif holds_by_products:
                inventory.add_non_image(file, _BY_PRODUCT_REASON)
            elif not holds_masks and filenames.is_isic_id(key := stem.lower()):
                inventory.images.append(ImageFile(stem, key, file, directory))
            elif filenames.is_by_product(stem):
                inventory.add_non_image(file, _BY_PRODUCT_REASON)
            elif holds_masks or filenames.has_mask_suffix(stem) or (is_labelme_export and stem == "label"):
                inventory.masks.append(_build_mask_file(stem, file, directory))
            else:
                inventory.images.append(ImageFile(stem, filenames.get_match_key(stem), file, directory))
    _remove_labelme_copies(inventory)
    return inventory


def build_mask_inventory(directories: Iterable[Directory], source_inventory: Inventory) -> Inventory:
    """Classify the files at a `--masks` location, where every raster that is not a source image is a mask."""
    source_urls = {image.file.url for image in source_inventory.images}
    source_urls.update(table.file.url for table in source_inventory.tables)
    source_urls.update(source_inventory.unused)
    source_masks = {mask.file.url: mask for mask in (*source_inventory.masks, *source_inventory.json_files)}
    inventory = Inventory()
    for directory in directories:
        holds_by_products = filenames.is_by_product_directory(directory.path[-1])
        is_labelme_export = _is_labelme_export(directory)
        for name, file in directory.files:
            stem, extension = filenames.split_extension(name)
            if file.url in source_urls or filenames.is_documentation(name) or filenames.is_container(name):
                continue
            if extension == "json":
                inventory.json_files.append(_build_mask_file(stem, file, directory, MaskPriority.POLYGONS))
            elif extension not in filenames.IMAGE_EXTENSIONS:
                inventory.unused[_escape_surrogates(file.url)] = "not a supported mask format"
            elif (
                holds_by_products or filenames.is_by_product(stem) or (is_labelme_export and stem != "label")
            ):
                inventory.unused[file.url] = _BY_PRODUCT_REASON
            else:
                inventory.masks.append(source_masks.get(file.url) or _build_mask_file(stem, file, directory))
    return inventory


def has_input_files(directory: Directory) -> bool:
    """Return whether any file in `directory` may be an image, a mask or a table."""
    names = directory.files.iter_names()
    return any(filenames.split_extension(name)[1] in filenames.INPUT_EXTENSIONS for name in names)


def _add_non_raster(inventory: Inventory, name: str, file: FileRef, directory: Directory) -> None:
    stem, extension = filenames.split_extension(name)
    if filenames.is_table(name, extension):
        inventory.tables.append(TableFile(file, directory))
    elif extension in filenames.UNSUPPORTED_IMAGE_EXTENSIONS:
        _add_unsupported_image(inventory, stem, file, f".{extension} (save it as JPEG, PNG or TIFF)")
    elif extension == "json":
        inventory.json_files.append(_build_mask_file(stem, file, directory, MaskPriority.POLYGONS))
    elif not (filenames.is_container(name) or filenames.is_documentation(name)):
        inventory.unused[_escape_surrogates(file.url)] = "not a supported image, mask or table format"


def _add_unsupported_image(inventory: Inventory, stem: str, file: FileRef, reason: str) -> None:
    inventory.unsupported_images[_escape_surrogates(stem)] = reason
    inventory.unused[_escape_surrogates(file.url)] = reason


def _build_mask_file(
    stem: str, file: FileRef, directory: Directory, priority: MaskPriority = MaskPriority.NAMED_AS_MASK
) -> MaskFile:
    directory_name = directory.path[-1]
    if case_id := _get_ph2_case_id(directory.path):
        target_stems = [case_id]
    elif stem == "label" and directory_name.endswith(LABELME_EXPORT_SUFFIX):
        target_stems = [directory_name.removesuffix(LABELME_EXPORT_SUFFIX), _LABELME_IMAGE_STEM]
    else:
        target_stems = filenames.list_mask_target_stems(stem)
    if "." in stem:  # As in `x.jpg.png` and `x.jpg_mask.png`.
        stem = filenames.strip_extension(stem)
        target_stems = list(map(filenames.strip_extension, target_stems))
    if directory_name.lower().startswith("segmentationobject"):
        priority = min(priority, MaskPriority.INSTANCE_MAP)
    return MaskFile(stem, target_stems, file, directory, priority)


def _holds_masks(directory: Directory) -> bool:
    if _get_ph2_case_id(directory.path):
        return True
    return filenames.is_mask_directory(directory.relative_path or directory.path[-1:])


@lru_cache(maxsize=1)
def _get_ph2_case_id(path: tuple[str, ...]) -> str | None:
    """Return `IMD003` for the directory `IMD003/IMD003_lesion`, and None for other layouts."""
    *_, parent_name, name = ("", *path[-2:])
    return parent_name if name.lower() == f"{parent_name.lower()}_lesion" else None


def _is_labelme_export(directory: Directory) -> bool:
    """Return whether `directory` is labelme's `<id>_json`, which holds `img.png` and `label.png`."""
    if not directory.path[-1].endswith(LABELME_EXPORT_SUFFIX):
        return False
    return "label.png" in directory.files.iter_names()


def _remove_labelme_copies(inventory: Inventory) -> None:
    """Remove each `<id>_json/img.png` whose original image `<id>` is listed too."""
    copies = [image for image in inventory.images if image.stem == _LABELME_IMAGE_STEM]
    if not copies:
        return
    keys = {image.key for image in inventory.images}
    for image in copies:
        original_stem = image.directory.path[-1].removesuffix(LABELME_EXPORT_SUFFIX)
        if _is_labelme_export(image.directory) and filenames.get_match_key(original_stem) in keys:
            inventory.add_non_image(image.file, "labelme's copy of another image")
    inventory.images = [image for image in inventory.images if image.file.url not in inventory.non_image_urls]


def _escape_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
