"""Classifies files and directories by name."""

import re
from functools import lru_cache

from jobs.schema.cells import normalize_text

IMAGE_EXTENSIONS = frozenset(
    ["jpg", "jpeg", "jpe", "jfif", "png", "bmp", "tif", "tiff", "webp", "dcm", "dicom", "heic", "heif"]
)
ZIP_SUFFIXES = (".zip",)
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
HDF5_SUFFIXES = (".hdf5", ".h5")
CONTAINER_SUFFIXES = (*ZIP_SUFFIXES, *TAR_SUFFIXES, *HDF5_SUFFIXES)
UNSUPPORTED_IMAGE_EXTENSIONS = frozenset(["gif", "avif", "jp2", "dng", "cr2", "nef"])
WORKBOOK_EXTENSIONS = frozenset(["xlsx", "xlsm", "xls", "ods"])
TABLE_EXTENSIONS = frozenset(["csv", "tsv", "tab", "parquet", *WORKBOOK_EXTENSIONS])
INPUT_EXTENSIONS = IMAGE_EXTENSIONS | TABLE_EXTENSIONS

_ALL_IMAGE_EXTENSIONS = IMAGE_EXTENSIONS | UNSUPPORTED_IMAGE_EXTENSIONS
_DOWNSAMPLED_SUFFIX = "_downsampled"
_ISIC_ID = re.compile(r"isic_\d{7}$")
_ROBOFLOW_SUFFIX = re.compile(r"(?:_(?:jpe?g|png|bmp|tiff?|webp)[.-]rf[.-][0-9a-z]{16,})+$")

_LABEL_TABLE_NAME = re.compile(r"label|truth|meta|diagnos|annotation|groupings|ph2|^_classes\.", re.I)
_DOCUMENTATION_NAME = re.compile(
    r"(?:readme|licen[cs]e|attribution|citation|cc-)[^.]*(?:\.(?:txt|md|pdf|cff))?|thumbs\.db|desktop\.ini",
    re.I,
)
_BY_PRODUCT_SUFFIX = re.compile(r"(?:[_.-](?:superpixels|attribute_\w+|thumb(?:nail)?(?:_\d+)?)|^label_viz)$")
_BY_PRODUCT_DIRECTORY = re.compile(r"segmentation(?:class|object)visuali[sz]ation")
_SKIPPED_DIRECTORY = re.compile(
    r"\..*|__macosx|@eadir|\$recycle\.bin|(?:.*[ _-])?thumb(?:nail)?s|imd\d+_roi|.*\.zarr"
)

# These names identify a mask on their own.
_MASK_SUFFIX = re.compile(r"[ _.-](?:segmentation|mask|seg|gt)$")
_VOC_MASK_DIRECTORY = r"segmentation(?:class|object)(?:png|raw|aug)?"
_MASK_DIRECTORY = re.compile(
    rf"(?:.*[ _-])?(?:masks?|segmentations|ground[ _-]?truth)|segmentation|gt|masks_.*|{_VOC_MASK_DIRECTORY}"
)
_IMAGE_DIRECTORY = re.compile(r"(?:.*[ _-])?(?:(?:jpeg)?images?|imgs?|photos?|input)(?:[ _-].*)?")

# These words suggest a mask, but a photograph may have them too.
_MASK_WORD = r"masks?|segmentations?|segs?|ground[ _-]?truths?|gt|labels?|annotations?|lesion|binary|roi"
_MASK_WORD_PATTERN = re.compile(rf"(?<![a-z])(?:{_MASK_WORD})(?![a-z])")
_MASK_WORD_SUFFIX = re.compile(rf"[ _.-](?:{_MASK_WORD})$", re.I)
_MASK_WORD_PREFIX = re.compile(rf"(?:{_MASK_WORD})[ _.-]", re.I)
_ROLE_WORD = re.compile(
    rf"(?:^|[ _-])(?:(?:jpeg)?images?|imgs?|dermoscopic|{_MASK_WORD}|{_VOC_MASK_DIRECTORY})(?=$|[ _-])"
)


def split_extension(name: str) -> tuple[str, str]:
    """Return the stem and the lowercase extension, which has no dot and may be empty."""
    stem, dot, extension = name.rpartition(".")
    return (stem, extension.lower()) if dot else (name, "")


def strip_extension(name: str) -> str:
    """Remove the extension from `name` if it is that of an image format."""
    stem, extension = split_extension(name)
    return stem if extension in _ALL_IMAGE_EXTENSIONS else name


def get_match_key(stem: str) -> str:
    """Return the key that an image has in common with its masks and its table rows."""
    key = stem.lower() if stem.isascii() else normalize_text(stem)
    return key.removesuffix(_DOWNSAMPLED_SUFFIX) if key.startswith("isic_") else key


def is_isic_id(key: str) -> bool:
    """Return whether a match key is an ISIC ID, which identifies one image in any directory."""
    return _ISIC_ID.match(key) is not None


def strip_roboflow_suffix(key: str) -> str | None:
    """Return `x` for the match key `x_jpg.rf.<hash>`, or None if the key has no such suffix."""
    suffix = _ROBOFLOW_SUFFIX.search(key)
    return key[: suffix.start()] if suffix else None


def is_container(name: str) -> bool:
    """Return whether a file is a zip, a tar or an HDF5 file, whose members are listed like a directory's."""
    return name[-8:].lower().endswith(CONTAINER_SUFFIXES)


def is_dicom(name: str) -> bool:
    return name[-6:].lower().endswith((".dcm", ".dicom"))


def normalize_member_name(name: str) -> str:
    """Return the name of a container's member as a relative path with forward slashes."""
    return name.replace("\\", "/").removeprefix("./").lstrip("/")


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$"))


def is_skipped_directory(name: str) -> bool:
    return bool(_SKIPPED_DIRECTORY.fullmatch(name.lower()))


def is_documentation(name: str) -> bool:
    """Return whether a file is a README, a license or a system file, which no user expects to be read."""
    return bool(_DOCUMENTATION_NAME.fullmatch(name))


def has_label_table_name(name: str) -> bool:
    return bool(_LABEL_TABLE_NAME.search(name))


def is_table(name: str, extension: str) -> bool:
    """Return whether a file is a table. A text file is one only if its name suggests labels."""
    if extension == "txt":
        return has_label_table_name(name)
    return extension in TABLE_EXTENSIONS or name == "HAM10000_metadata"


def is_by_product(stem: str) -> bool:
    """Return whether a file is a superpixel map, an attribute map, an overlay or a thumbnail."""
    return bool(_BY_PRODUCT_SUFFIX.search(stem.lower()))


def is_by_product_directory(name: str) -> bool:
    return bool(_BY_PRODUCT_DIRECTORY.fullmatch(name.lower()))


def is_mask_directory(path: tuple[str, ...]) -> bool:
    """Return whether the rasters at `path` are masks. The innermost name that states its content decides."""
    for name in map(str.lower, reversed(path)):
        if _IMAGE_DIRECTORY.fullmatch(name):
            return name in ("mask_images", "image_masks")
        if _MASK_DIRECTORY.fullmatch(name):
            return True
    return False


def has_mask_suffix(stem: str) -> bool:
    """Return whether a stem such as `x_segmentation` identifies a mask in any directory."""
    return bool(_MASK_SUFFIX.search(stem.lower()))


def contains_mask_word(name: str) -> bool:
    """Return whether a name contains a word such as `labels` or `seg`, which suggests a mask."""
    return bool(_MASK_WORD_PATTERN.search(name.lower()))


def is_mask_word(stem: str) -> bool:
    return bool(_MASK_WORD_PATTERN.fullmatch(stem.lower()))


def list_mask_target_stems(stem: str) -> list[str]:
    """Return the image stems that a mask's stem may refer to, with fewer affixes removed first.

    `x_lesion_mask` gives `x_lesion` and `x`, `mask_x` gives `x`, and `x` gives nothing.
    """
    target_stems = []
    while suffix := _MASK_WORD_SUFFIX.search(stem):
        stem = stem[: suffix.start()]
        target_stems.append(stem)
    if prefix := _MASK_WORD_PREFIX.match(stem):
        target_stems.append(stem[prefix.end() :])
    return target_stems


@lru_cache(maxsize=1 << 16)
def normalize_directory_names(path: tuple[str, ...]) -> tuple[str, ...]:
    """Remove the words for a directory's content, so that `train_masks` equals `train/images`."""
    names = (_ROLE_WORD.sub("", normalize_text(name)).strip(" _-") for name in path)
    return tuple(name for name in names if name not in ("", ".", ".."))
