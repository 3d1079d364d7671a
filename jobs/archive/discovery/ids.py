"""Assigns image IDs: the file's stem, or a path if several different images have that stem."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

from jobs.archive import filenames
from jobs.archive.access.errors import SourceUnavailableError
from jobs.archive.access.fetch import fetch_bytes
from jobs.archive.access.listing import Directory, parse_file_size
from jobs.archive.access.read_log import ReadLog
from jobs.archive.catalog import FileRef, StoredFile
from jobs.archive.discovery.inventory import ImageFile
from jobs.io.urls import API_PREFIX, is_local
from jobs.schema.cells import normalize_text

_SMALL_FILE_BYTES = 1 << 14
_UNCOMPRESSED_EXTENSIONS = ("bmp", "tif", "tiff")

_Copies = list[ImageFile]
"""Files that appear to hold the same image."""


def apply_stored_ids(images: list[ImageFile], stored_files: Iterable[StoredFile]) -> list[ImageFile]:
    """Set `id` on each of `images` that is stored, and return the stored images that are not among them.

    Labels and masks may still match the latter. Of stored files with one URL, the last applies.
    """
    images_by_url = {image.file.url: image for image in images}
    unlisted_files = {}
    for url, file_version, image_id in stored_files:
        if image := images_by_url.get(url):
            image.id = image.stem if image_id == image.stem else image_id  # Shares the string.
        else:
            unlisted_files[url] = file_version, image_id
    directories: dict[str, Directory] = {}
    unlisted_images = []
    for url in sorted(unlisted_files):
        file_version, image_id = unlisted_files.pop(url)
        parent, _, name = url.removeprefix(API_PREFIX).rpartition("/")
        if parent not in directories:
            directories[parent] = Directory(parent, parent)
        stem = filenames.strip_extension(name)
        file = FileRef(url, file_version)
        key = filenames.get_match_key(stem)
        unlisted_images.append(ImageFile(stem, key, file, directories[parent], image_id))
    return unlisted_images


def assign_ids(
    images: list[ImageFile],
    unlisted_images: list[ImageFile],
    stored_ids: Iterable[str],
    read_log: ReadLog,
) -> list[str]:
    """Set `id` on the `images` that lack one. Apparent copies share an ID, and ingest compares their pixels.

    Parameters
    ----------
    images : list of ImageFile
        The listed images.
    unlisted_images : list of ImageFile
        The result of `apply_stored_ids`. A moved file takes over the ID of its former location.
    stored_ids : iterable of str
        The IDs of all stored files.
    read_log : ReadLog
        Reads local files of equal size for comparison.

    Returns
    -------
    list of str
        `Catalog.disambiguated_urls`.
    """
    new_images = [image for image in images if not image.id]
    if not new_images:
        return []
    key_counts = Counter(image.key for image in chain(unlisted_images, images))
    used_ids = set(stored_ids)
    for image in new_images:
        if key_counts[image.key] == 1 and image.stem not in used_ids:
            image.id = image.stem
    ambiguous_images = [image for image in new_images if not image.id]
    if not ambiguous_images:
        return []
    ambiguous_keys = {image.key for image in ambiguous_images}
    images_by_key: defaultdict[str, list[ImageFile]] = defaultdict(list)
    for image in chain(unlisted_images, images):
        if image.key in ambiguous_keys:
            images_by_key[image.key].append(image)
    unlisted_urls = {image.file.url for image in unlisted_images}
    for key, group in images_by_key.items():
        if filenames.is_isic_id(key):
            first = min(group, key=lambda image: (not image.id, len(image.stem)))
            for image in group:
                image.id = image.id or first.id or first.stem
        else:
            used_ids |= _disambiguate_ids(_group_copies(group, unlisted_urls, read_log), used_ids)
    return [image.file.url for image in ambiguous_images]


def find_resized_copies(images: list[ImageFile]) -> set[str]:
    """Return the URLs of files that are the other version, full or `_downsampled`, of their ID's image."""
    return {
        image.file.url
        for image in images
        if len(image.stem) != len(image.id) and filenames.is_isic_id(image.key) and "/" not in image.id
    }


def count_common_suffix(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    """Return the number of trailing components that two paths have in common."""
    count = 0
    for first_name, second_name in zip(reversed(first), reversed(second), strict=False):
        if first_name != second_name:
            break
        count += 1
    return count


def _group_copies(images: list[ImageFile], unlisted_urls: set[str], read_log: ReadLog) -> list[_Copies]:
    """Partition files with the same key into apparent copies of one image."""
    groups: list[_Copies] = []
    group_by_path: dict[tuple[str, str], _Copies] = {}
    groups_by_size: defaultdict[int, list[_Copies]] = defaultdict(list)
    for image in sorted(images, key=lambda image: not image.id):
        size = parse_file_size(image.file.file_version)
        group = None
        if not image.id:
            # Size 0 means that the size is unknown.
            candidates = [
                copies
                for copies in groups_by_size[size] + groups_by_size[0]
                if _may_be_copy(image, copies, unlisted_urls)
                and not _has_different_bytes(image.file, copies[0].file, unlisted_urls, read_log)
            ]
            group = group_by_path.get((image.directory.url, image.stem)) or max(
                candidates,
                key=lambda copies: count_common_suffix(image.directory.path, copies[0].directory.path),
                default=None,
            )
        if group is None:
            group = []
            groups.append(group)
            groups_by_size[size].append(group)
        group.append(image)
        group_by_path[image.directory.url, image.stem] = group
    return groups


def _may_be_copy(image: ImageFile, copies: _Copies, unlisted_urls: set[str]) -> bool:
    """Return whether a file of equal size may be the same image, moved or listed through another source."""
    directory = image.directory
    for other in copies:
        if other.file.url in unlisted_urls:
            continue
        if directory.origin == other.directory.origin:
            return False
        common_depth = min(len(directory.relative_path), len(other.directory.relative_path))
        if count_common_suffix(directory.path, other.directory.path) < common_depth:
            return False
    return normalize_text(image.stem) == normalize_text(copies[0].stem)


def _has_different_bytes(file: FileRef, other: FileRef, unlisted_urls: set[str], read_log: ReadLog) -> bool:
    """Compare local files that are uncompressed or small, since equal size is weak evidence for those."""
    is_uncompressed = filenames.split_extension(file.url)[1] in _UNCOMPRESSED_EXTENSIONS
    is_small = parse_file_size(file.file_version) < _SMALL_FILE_BYTES
    if not ((is_uncompressed or is_small) and is_local(file.url) and is_local(other.url)):
        return False
    try:
        content = read_log.read_file(fetch_bytes, file)
        return content != read_log.read_file(fetch_bytes, other, is_volatile=other.url in unlisted_urls)
    except SourceUnavailableError:
        return False


def _disambiguate_ids(groups: list[_Copies], used_ids: set[str]) -> set[str]:
    """Assign each new image its relative path, extended until it is unique. Return the new IDs."""
    paths = [(*copies[0].directory.path, copies[0].stem) for copies in groups]
    suffix_counts = Counter(path[start:] for path in paths for start in range(len(path)))
    has_several_roots = len({copies[0].directory.root for copies in groups}) > 1
    new_ids: set[str] = set()
    for copies, path in zip(groups, paths, strict=True):
        first = copies[0]
        if not first.id:
            min_length = len(first.directory.relative_path) + 1 if len(groups) > 1 else 1
            suffixes = (path[-length:] for length in range(min_length, len(path) + 1))
            candidates = (
                "/".join(suffix) for suffix in suffixes if not has_several_roots or suffix_counts[suffix] == 1
            )
            free_ids = (name for name in candidates if name not in used_ids and name not in new_ids)
            first.id = next(free_ids, first.file.url)
            new_ids.add(first.id)
        for image in copies:
            image.id = first.id
    return new_ids
