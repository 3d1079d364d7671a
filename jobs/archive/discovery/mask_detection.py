"""Detects masks whose names do not identify them, by reading a sample of the candidates.

A raster is a candidate only if its name refers to another image, so an ordinary source is never read.
"""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from jobs.archive import filenames
from jobs.archive.access.errors import SourceUnavailableError
from jobs.archive.access.fetch import fetch_bytes
from jobs.archive.access.listing import Directory, parse_file_size
from jobs.archive.access.read_log import ReadLog
from jobs.archive.catalog import FileRef
from jobs.archive.discovery.inventory import ImageFile, Inventory, MaskFile, MaskPriority
from jobs.settings.archive import ArchiveSettings

_SAMPLE_SIZE = 5
_MAX_JSON_BYTES = 1 << 27
_THUMBNAIL_SIZE = (96, 96)
_MAX_MASK_COLORS = 8
_MIN_FLAT_FRACTION = 0.9
_JPEG_TOLERANCE = 24
_LOSSY_EXTENSIONS = frozenset(["jpg", "jpeg", "jpe", "jfif"])
# A mask is at least this many times smaller than its image in the same format.
_MIN_PNG_SIZE_RATIO = 5
_MIN_UNCOMPRESSED_SIZE_RATIO = 2.5

_SUFFIX = re.compile(r"(.+)([ _.-][^\W\d_]+\d?)")
_PREFIX = re.compile(r"([^\W\d_]+[ _.-])(.+)")
_OTHER_STRUCTURE = re.compile(
    r"(?<![a-z])(?:hair|ruler|ink|bubble|arti?e?fact|globule|dot|streak|network|milia|vessel|veil|skin"
    r"|background|superpixel|attribute|pred|predicted|prediction|output|contour|outline|border|edge)s?(?![a-z])"
)
_OTHER_STRUCTURE_REASON = "mask whose name suggests hair, a dermoscopic structure, an outline or a prediction"


class _Naming(NamedTuple):
    """What the files of one series of masks have in common."""

    directory: Directory
    extension: str
    prefix: str = ""
    suffix: str = ""

    def get_target_stem(self, stem: str) -> str | None:
        """Return `stem` without the affixes, or None if it does not have them."""
        if not (stem.startswith(self.prefix) and stem.endswith(self.suffix)):
            return None
        return stem.removeprefix(self.prefix).removesuffix(self.suffix)


def separate_masks(inventory: Inventory, read_log: ReadLog) -> Inventory:
    """Return `inventory` with the rasters that are masks of other images moved out of `images`.

    This covers directories with any name (`labels/a.png`), any affix (`a_label.png`, `mask_a.png`),
    `a.png` beside `a.jpg`, and `mask.png` beside the only image of a directory.
    """
    candidates_by_naming = _find_candidates(inventory.images)
    if not candidates_by_naming:
        return inventory
    images_by_directory: defaultdict[Directory, list[ImageFile]] = defaultdict(list)
    for image in inventory.images:
        images_by_directory[image.directory].append(image)

    def select_masks(images: list[ImageFile]) -> list[ImageFile]:
        files = [image.file for image in images]
        urls = _select_by_content(
            files, lambda data: _is_mask_raster(data, read_log.archive_settings), read_log
        )
        return [image for image in images if image.file.url in urls]

    detected: dict[str, tuple[ImageFile, _Naming]] = {}
    for naming, candidates in candidates_by_naming.items():
        confirmed = select_masks(candidates)
        if not confirmed:
            continue
        # The series may also have masks of absent images.
        candidate_urls = {image.file.url for image in candidates}
        remaining = [
            image
            for image in images_by_directory[naming.directory]
            if image.file.url not in candidate_urls
            and _get_extension(image) == naming.extension
            and naming.get_target_stem(image.stem) is not None
        ]
        for image in confirmed + select_masks(remaining):
            detected.setdefault(image.file.url, (image, naming))
    images = [image for image in inventory.images if image.file.url not in detected]
    # Masks need images: if every raster has flat colors, they are drawings.
    if not detected or not images:
        return inventory

    result = replace(
        inventory,
        images=images,
        masks=list(inventory.masks),
        non_image_urls=set(inventory.non_image_urls),
        unused=dict(inventory.unused),
    )
    for image, naming in detected.values():
        siblings = images_by_directory[image.directory]
        if _describes_other_structure(naming):
            result.add_non_image(image.file, _OTHER_STRUCTURE_REASON)
        else:
            target_stems = _list_target_stems(image, naming, siblings)
            priority = MaskPriority.DETECTED_BY_CONTENT
            result.masks.append(MaskFile(image.stem, target_stems, image.file, image.directory, priority))
    return result


def select_polygon_masks(
    json_files: Iterable[MaskFile], has_image: Callable[[str], bool], read_log: ReadLog
) -> list[MaskFile]:
    """Return the JSON files that hold labelme polygons, from the directories in which one names an image."""
    files_by_directory: defaultdict[Directory, list[MaskFile]] = defaultdict(list)
    for json_file in json_files:
        if parse_file_size(json_file.file.file_version) <= _MAX_JSON_BYTES:
            files_by_directory[json_file.directory].append(json_file)
    masks = []
    for candidates in files_by_directory.values():
        if any(has_image(stem) for mask in candidates for stem in (mask.stem, *mask.target_stems)):
            files = [mask.file for mask in candidates]
            urls = _select_by_content(files, lambda data: b'"shapes"' in data, read_log)
            masks += [mask for mask in candidates if mask.file.url in urls]
    return masks


def _find_candidates(images: list[ImageFile]) -> dict[_Naming, list[ImageFile]]:
    """Group the rasters whose names refer to another raster into series."""
    key_counts = Counter(image.key for image in images)
    sizes_by_key: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for image in images:
        if key_counts[image.key] > 1:
            max_sizes = sizes_by_key[image.key]
            extension = _get_extension(image)
            max_sizes[extension] = max(max_sizes.get(extension, 0), parse_file_size(image.file.file_version))

    candidates: defaultdict[_Naming, list[ImageFile]] = defaultdict(list)
    for image in images:
        affixes = None if filenames.is_isic_id(image.key) else _find_affixes(image, key_counts)
        if affixes is not None:
            naming = _Naming(image.directory, _get_extension(image), *affixes)
            if naming.extension not in _LOSSY_EXTENSIONS or _has_mask_word(naming):
                candidates[naming].append(image)
        elif image.key in sizes_by_key:
            naming = _Naming(image.directory, _get_extension(image))
            if _has_mask_word(naming) or _has_mask_format(image, sizes_by_key[image.key]):
                candidates[naming].append(image)
    return candidates


def _find_affixes(image: ImageFile, keys: Counter[str]) -> tuple[str, str] | None:
    """Return the prefix and the suffix without which the stem names another raster, or None."""
    if (match := _SUFFIX.fullmatch(image.stem)) and _get_target_key(match[1]) in keys:
        return "", match[2]
    if (match := _PREFIX.fullmatch(image.stem)) and _get_target_key(match[2]) in keys:
        return match[1], ""
    if filenames.is_mask_word(image.stem):
        return "", image.stem
    return None


def _get_target_key(stem: str) -> str:
    return filenames.get_match_key(filenames.strip_extension(stem))


def _get_extension(image: ImageFile) -> str:
    return filenames.split_extension(image.file.url)[1]


def _has_mask_word(naming: _Naming) -> bool:
    names = (*naming.directory.relative_path, naming.prefix, naming.suffix)
    return any(map(filenames.contains_mask_word, names))


def _has_mask_format(image: ImageFile, max_sizes: dict[str, int]) -> bool:
    """Return whether a raster is lossless, and differs in format or is much smaller than one of its name."""
    extension = _get_extension(image)
    if extension in _LOSSY_EXTENSIONS:
        return False
    min_ratio = _MIN_PNG_SIZE_RATIO if extension == "png" else _MIN_UNCOMPRESSED_SIZE_RATIO
    return len(max_sizes) > 1 or parse_file_size(image.file.file_version) * min_ratio < max_sizes[extension]


def _describes_other_structure(naming: _Naming) -> bool:
    # In the directory of the images, the directory's name says nothing about the masks.
    names = (
        (naming.prefix, naming.suffix)
        if naming.prefix or naming.suffix
        else naming.directory.relative_path[-1:]
    )
    return any(_OTHER_STRUCTURE.search(name.lower()) for name in names)


def _list_target_stems(mask: ImageFile, naming: _Naming, siblings: list[ImageFile]) -> list[str]:
    if target_stem := naming.get_target_stem(mask.stem):
        return [] if target_stem == mask.stem else [filenames.strip_extension(target_stem)]
    # A file named only `mask` belongs to the one other raster of its directory.
    other_stems = [image.stem for image in siblings if not filenames.is_mask_word(image.stem)]
    return other_stems if len(other_stems) == 1 else []


def _select_by_content(
    files: Sequence[FileRef], classify: Callable[[bytes], bool | None], read_log: ReadLog
) -> set[str]:
    """Return the URLs of the files whose content `classify` accepts.

    If an evenly spaced sample is unanimous, it decides for all files. `classify` returns None for content
    that is compatible with either class; such a file is selected if any other is.
    """

    def classify_file(file: FileRef) -> bool | None:
        try:
            return classify(read_log.read_file(fetch_bytes, file))
        except SourceUnavailableError:
            return None

    results = {file.url: classify_file(file) for file in files[:: len(files) // _SAMPLE_SIZE or 1]}
    if True not in results.values():
        return set()
    if False in results.values():
        results.update((file.url, classify_file(file)) for file in files if file.url not in results)
    return {file.url for file in files if results.get(file.url) is not False}


def _is_mask_raster(data: bytes, archive_settings: ArchiveSettings) -> bool | None:
    """Return whether a raster consists of a few flat colors, or None if it is uniform or unreadable."""
    import numpy as np
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data)) as image:
            if image.width * image.height > archive_settings.max_megapixels * 1e6:
                return None
            thumbnail = np.asarray(image.resize(_THUMBNAIL_SIZE, Image.Resampling.NEAREST), np.float32)
    except Exception:  # Pillow raises many types for a damaged file. Ingest reports it.
        return None
    pixels = thumbnail.reshape(thumbnail.shape[0] * thumbnail.shape[1], -1)
    color_counts = np.sort(np.unique(pixels, axis=0, return_counts=True)[1])
    if len(color_counts) == 1:
        return None
    # JPEG compression scatters the values of a mask around black and white.
    is_black = (pixels <= _JPEG_TOLERANCE).all(axis=1)
    is_white = (pixels >= 255 - _JPEG_TOLERANCE).all(axis=1)
    binary_count = (is_black | is_white).sum() if is_black.any() and is_white.any() else 0
    flat_count = max(color_counts[-_MAX_MASK_COLORS:].sum(), binary_count)
    return bool(flat_count >= _MIN_FLAT_FRACTION * len(pixels))
