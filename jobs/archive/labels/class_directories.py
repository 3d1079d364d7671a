"""Labels images by the directories that contain them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from jobs.archive import filenames
from jobs.archive.access.listing import Directory
from jobs.archive.discovery.inventory import ImageFile
from jobs.archive.labels import diagnoses
from jobs.archive.labels.diagnoses import BENIGN, MALIGNANT, MELANOMA, UNKNOWN, Diagnosis
from jobs.archive.labels.merging import AnnotationMerger, SourcedAnnotation
from jobs.schema.annotation import Annotation
from jobs.schema.cells import is_unknown_label, normalize_label, parse_code
from jobs.settings.archive import LabelSettings

_Path = tuple[str, ...]

_UNAMBIGUOUS_NAMES = frozenset(
    ["melanoma", "melanomas", "benign", "malignant", "nevus", "nevi", "naevus", "naevi"]
)
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")
_BRACKETED = re.compile(r"[(\[]([^)\]]*)[)\]]")
_NUMBERING = re.compile(r"^(?:class)?[\d\W_]+|[\W_]*(?:n ?= ?)?(?<![\d.,])\d[\d.,]*k?[\W_]*$")
_SEVERAL_CLASSES = re.compile(r"melanoma.*\b(?:benign|na?ev(?:us|i)|moles?)\b")
_CLASS_CODE = re.compile(r"\d|(?:class|label) ?\w|yes|no|true|false|pos(?:itive)?|neg(?:ative)?")
_MAX_CLASS_COUNT = 10
_UNRECOGNIZED_REASON = (
    "directory name is not a known diagnosis, so its images are unlabelled; "
    "list it in labels.positive, labels.negative or labels.unknown"
)


@dataclass
class DirectoryLabels:
    annotations: list[tuple[str, SourcedAnnotation]] = field(default_factory=list)
    """Pairs of image ID and annotation."""
    unused: dict[str, str] = field(default_factory=dict)
    """Apparent class directories whose meaning is unknown, with the reason."""


class _DirectoryTree:
    """The directories that contain images, and their ancestors up to the source roots."""

    def __init__(self, images: Iterable[ImageFile]) -> None:
        self.images_by_directory: defaultdict[Directory, list[ImageFile]] = defaultdict(list)
        for image in images:
            self.images_by_directory[image.directory].append(image)
        self.descendants: defaultdict[_Path, list[Directory]] = defaultdict(list)
        for directory in self.images_by_directory:
            for path in directory.iter_ancestor_paths():
                self.descendants[path].append(directory)
        children = defaultdict(list)
        for path in sorted(self.descendants, key=len):
            children[path[:-1]].append(path)
        self.sibling_groups: list[list[_Path]] = list(children.values())
        """The outermost groups come first."""

    def iter_image_ids(self, paths: Iterable[_Path]) -> Iterator[str]:
        for path in paths:
            for directory in self.descendants[path]:
                yield from (image.id for image in self.images_by_directory[directory])


def label_by_directory(
    images: list[ImageFile], merger: AnnotationMerger, settings: LabelSettings
) -> DirectoryLabels:
    """Label the images in class directories.

    A whole project may be named `melanoma`. A name therefore counts only beside a directory of another
    class, or if it is unambiguous, is inside the source and directly contains the images. Other names,
    such as `0` and `1`, count if the settings list them and no table labels their images.

    Parameters
    ----------
    images : list of ImageFile
        The listed images, with their IDs assigned.
    merger : AnnotationMerger
        The annotations from all tables.
    settings : LabelSettings
        The positive, negative and unknown values.
    """
    if merger.has_configured_table:
        # The values describe that table. Its `1` must not label the directory of patient 1.
        settings = LabelSettings(unknown=settings.unknown)
    tree = _DirectoryTree(images)
    class_paths = _find_named_class_paths(tree)
    classes = {path: _get_named_class(path[-1], settings) for path in set(class_paths.values())}

    result = DirectoryLabels()
    for siblings in tree.sibling_groups:
        has_named_class = any(path in classes for path in siblings)
        paths = [path for path in siblings if class_paths.keys().isdisjoint(tree.descendants[path])]
        if len(paths) > _MAX_CLASS_COUNT and not has_named_class:
            continue
        configured = _apply_settings(paths, settings)
        is_usable = has_named_class or (len(configured) == len(paths) and MELANOMA in configured.values())
        if not (is_usable or _are_class_codes(paths)) or any(
            map(merger.has_label, tree.iter_image_ids(paths))
        ):
            continue
        for path in paths:
            if is_usable and path in configured:
                classes[path] = configured[path]
                class_paths.update(dict.fromkeys(tree.descendants[path], path))
            elif configured.get(path) != UNKNOWN:
                result.unused["/".join(path)] = _UNRECOGNIZED_REASON

    for directory, path in class_paths.items():
        if classes[path] != UNKNOWN:
            sourced = ("/".join(path), Annotation(*classes[path], metadata={"class_folder": path[-1]}))
            result.annotations += [(image.id, sourced) for image in tree.images_by_directory[directory]]
    return result


def _find_named_class_paths(tree: _DirectoryTree) -> dict[Directory, _Path]:
    """Return the innermost ancestor that names a class, for each image directory that has one."""
    named_paths: set[_Path] = set()
    for siblings in tree.sibling_groups:
        matches = {path: diagnosis for path in siblings if (diagnosis := _match_name(path[-1]))}
        if len(set(matches.values())) > 1:
            named_paths.update(matches)
    class_paths = {}
    for directory in tree.images_by_directory:
        if directory.relative_path and directory.path[-1].lower() in _UNAMBIGUOUS_NAMES:
            class_paths[directory] = directory.path
        elif path := next(filter(named_paths.__contains__, directory.iter_ancestor_paths()), None):
            class_paths[directory] = path
    return class_paths


@lru_cache(maxsize=1 << 12)
def _match_name(name: str) -> Diagnosis | None:
    """Return the diagnosis in a name such as `1_nevus_images` or `4. Basal Cell Carcinoma (BCC) 3323`."""
    for spelling in dict.fromkeys([name, _CAMEL_CASE_BOUNDARY.sub(" ", name)]):
        text = "".join(filenames.normalize_directory_names((spelling,)))
        words = _NUMBERING.sub("", _BRACKETED.sub(" ", text).strip())
        diagnosis = diagnoses.match_diagnosis(words)
        if diagnosis == MELANOMA and _SEVERAL_CLASSES.search(normalize_label(words)):
            return None
        # Upper case distinguishes an abbreviation in brackets from a remark.
        abbreviations = [part for part in _BRACKETED.findall(spelling) if part.isupper()]
        if matches := {diagnosis, *map(diagnoses.match_diagnosis, abbreviations)} - {None}:
            return matches.pop() if len(matches) == 1 else None
    return None


def _get_named_class(name: str, settings: LabelSettings) -> Diagnosis:
    diagnosis = _match_name(name) or UNKNOWN
    is_positive = normalize_label(name) in map(normalize_label, settings.positive)
    return MELANOMA if diagnosis == MALIGNANT and is_positive else diagnosis


def _apply_settings(siblings: list[_Path], settings: LabelSettings) -> dict[_Path, Diagnosis]:
    """Return the diagnosis of each directory whose name the settings list, or whose name means unknown."""
    listed_labels = {
        **dict.fromkeys(map(normalize_label, settings.unknown), UNKNOWN),
        **dict.fromkeys(map(normalize_label, settings.negative), BENIGN),
        **dict.fromkeys(map(normalize_label, settings.positive), MELANOMA),
    }
    classes = {}
    unlisted_paths = []
    for path in siblings:
        if (label := normalize_label(path[-1])) in listed_labels:
            classes[path] = listed_labels[label]
        elif is_unknown_label(path[-1]):
            classes[path] = UNKNOWN
        else:
            unlisted_paths.append(path)
    if len(unlisted_paths) == 1 and list(classes.values()) == [MELANOMA] and not settings.negative:
        # The only sibling of a positive directory is negative, unless they may be patients 1 and 2.
        [path] = unlisted_paths
        if not parse_code(path[-1]) or "0" in listed_labels:
            classes[path] = BENIGN
    return classes


def _are_class_codes(siblings: list[_Path]) -> bool:
    """Return whether sibling directories have names such as `0` and `1`, or `yes` and `no`."""
    return len(siblings) > 1 and all(_CLASS_CODE.fullmatch(normalize_label(path[-1])) for path in siblings)
