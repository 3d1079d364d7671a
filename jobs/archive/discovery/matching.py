"""Resolves the image names in table rows and mask files to image IDs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from jobs.archive import filenames
from jobs.archive.access.listing import Directory
from jobs.archive.discovery.ids import count_common_suffix
from jobs.archive.discovery.inventory import ImageFile
from jobs.schema.cells import normalize_text

_INTEGER = re.compile(r"0*(\d+)(?:[.,]0+)?")
_WORD = re.compile(r"[^\W_]+")
_ROBOFLOW_REPLACED_CHARACTERS = re.compile(r"[^a-z0-9_]+")

_Path = tuple[str, ...]
_Proximity = tuple[int, bool]
"""The depth of the common ancestor directory, and whether the title names the image's directory."""
_NO_PROXIMITY = (0, False)


class ImageReference(Struct, gc=False):
    """How a table row or a mask names an image."""

    stem: str
    directory_names: _Path
    """The directories that it names, as returned by `filenames.normalize_directory_names`."""
    directory: Directory
    """The directory of the table or the mask."""
    title: str
    """The name of the table or of the mask location, which may contain that of the image's directory."""
    hospital: str | None = None


class _MatchScore(NamedTuple):
    """How well a reference matches an image. Scores compare lexicographically, and greater is better."""

    has_same_spelling: bool
    common_directory_count: int
    proximity: _Proximity = _NO_PROXIMITY
    tie_breakers: tuple[bool, ...] = ()

    @property
    def name_score(self) -> tuple[bool, int]:
        return self.has_same_spelling, self.common_directory_count


_Scores = dict[str, _MatchScore]
"""The scores of one reference, by image ID."""


class ImageIndex:
    """An index of images by match key."""

    def __init__(self, images: Iterable[ImageFile]) -> None:
        self._first_image_by_key: dict[str, ImageFile] = {}
        # Most keys have one image, and a list for each would triple the size of the index.
        self._images_by_repeated_key: dict[str, list[ImageFile]] = {}
        directories = set()
        for image in images:
            first_image = self._first_image_by_key.setdefault(image.key, image)
            if first_image is not image:
                self._images_by_repeated_key.setdefault(image.key, [first_image]).append(image)
            directories.add(image.directory)
        self._has_reused_names = any(
            len({image.id for image in group}) > 1 for group in self._images_by_repeated_key.values()
        )
        self._directory_names = {name for directory in directories for name in directory.normalized_path}
        self._ancestor_paths = {
            directory.path[:depth] for directory in directories for depth in range(len(directory.path) + 1)
        }

    def has_stem(self, stem: str) -> bool:
        return filenames.get_match_key(stem) in self._first_image_by_key

    def has_roboflow_copies(self) -> bool:
        return bool(self._roboflow_copies)

    def match_references(
        self, references: Sequence[ImageReference], *, restrict_to_directory: bool
    ) -> list[list[str]]:
        """Find the images that best match the references of one table or one mask location.

        Parameters
        ----------
        references : sequence of ImageReference
            All references together, since the matches of some decide those of others.
        restrict_to_directory : bool
            Match only images in the nearest enclosing directory that has any. ISIC IDs match anywhere.

        Returns
        -------
        list of list of str
            The image IDs of each reference: none, one, or several if it is ambiguous.
        """
        scopes = {
            directory: self._find_scope(directory) if restrict_to_directory else ()
            for directory in {reference.directory for reference in references}
        }
        matches = [self._match_directly(reference, scopes[reference.directory]) for reference in references]
        pending = {
            index: self._score_images(references[index], scopes[references[index].directory])
            for index, image_ids in enumerate(matches)
            if not image_ids
        }
        if not any(pending.values()):
            return matches

        # If some references name the directories of images, those that name others refer to absent images.
        if any(score.common_directory_count for scores in pending.values() for score in scores.values()):
            for index, scores in pending.items():
                if references[index].directory_names:
                    pending[index] = {
                        image_id: score for image_id, score in scores.items() if score.common_directory_count
                    }
        # If proximity decides some references, a name that occurs only farther away is a coincidence.
        min_proximity = min(
            (
                max(scores.values()).proximity
                for scores in pending.values()
                if _is_decided_by_proximity(scores)
            ),
            default=_NO_PROXIMITY,
        )
        best_scores = {index: _select_best(scores, min_proximity) for index, scores in pending.items()}

        # An image belongs to the references that name it most completely.
        best_name_scores = defaultdict(lambda: (False, 0), {ids[0]: (True, 0) for ids in matches if ids})
        for scores in best_scores.values():
            if len(scores) == 1:
                [(image_id, score)] = scores.items()
                best_name_scores[image_id] = max(best_name_scores[image_id], score.name_score)
        for index, scores in best_scores.items():
            matches[index] = [
                image_id
                for image_id, score in scores.items()
                if score.name_score >= best_name_scores[image_id]
            ]
        return matches

    def find_roboflow_copies(self, reference: ImageReference, *, restrict_to_directory: bool) -> list[str]:
        """Return the IDs of the files `<stem>_jpg.rf.<hash>` that Roboflow exported from an original."""
        key = _get_roboflow_key(reference.stem)
        is_restricted = restrict_to_directory and not filenames.is_isic_id(key)
        scope = self._find_scope(reference.directory) if is_restricted else ()
        return [image.id for image in self._roboflow_copies.get(key, ()) if _is_in_scope(image, scope)]

    def _get_images(self, key: str) -> list[ImageFile]:
        first_image = self._first_image_by_key.get(key)
        return self._images_by_repeated_key.get(key, [first_image]) if first_image else []

    def _match_directly(self, reference: ImageReference, scope: _Path) -> list[str]:
        """Fast path for an ISIC ID, and for a bare name when no name is reused."""
        key = filenames.get_match_key(reference.stem)
        image = self._first_image_by_key.get(key)
        if image is None:
            return []
        is_unique = not (self._has_reused_names or reference.directory_names)
        if (is_unique and _is_in_scope(image, scope)) or filenames.is_isic_id(key):
            return [image.id]
        return []

    def _score_images(self, reference: ImageReference, scope: _Path) -> _Scores:
        images = self._get_images(filenames.get_match_key(reference.stem))
        has_same_spelling = bool(images)
        if not images and (number := _INTEGER.fullmatch(reference.stem)):
            images = self._images_by_number.get(number[1], [])  # Spreadsheets drop leading zeros.
        scores: _Scores = {}
        for image in images:
            if _is_in_scope(image, scope) and (
                score := self._score_image(reference, image, has_same_spelling)
            ):
                scores[image.id] = max(score, scores.get(image.id, score))
        return scores

    def _score_image(
        self, reference: ImageReference, image: ImageFile, has_same_spelling: bool
    ) -> _MatchScore | None:
        """Return the score, or None if the reference names the directory of other images."""
        names = reference.directory_names
        image_names = image.directory.normalized_path
        common_count = count_common_suffix(names, image_names)
        if "/" in image.id and names == filenames.normalize_directory_names(tuple(image.id.split("/")[:-1])):
            common_count = len(names)
        if common_count < len(names):
            mismatched_name = names[-common_count - 1]
            if mismatched_name in self._directory_names and mismatched_name not in image_names:
                return None
        if not self._has_reused_names:
            return _MatchScore(has_same_spelling, common_count)
        common_depth = count_common_suffix(image.directory.path[::-1], reference.directory.path[::-1])
        diverging_names = filenames.normalize_directory_names(image.directory.path[common_depth:])
        return _MatchScore(
            has_same_spelling,
            common_count,
            proximity=(common_depth, _contains_any_name(reference.title, diverging_names)),
            tie_breakers=(
                _contains_any_name(reference.hospital, diverging_names),
                image.stem == reference.stem,
                image_names == reference.directory.normalized_path + names,
            ),
        )

    def _find_scope(self, directory: Directory) -> _Path:
        """Return the nearest ancestor of `directory` within its source that contains images."""
        return next((path for path in directory.iter_ancestor_paths() if path in self._ancestor_paths), ())

    @cached_property
    def _images_by_number(self) -> dict[str, list[ImageFile]]:
        images_by_number = defaultdict(list)
        for key in self._first_image_by_key:
            if number := _INTEGER.fullmatch(key):
                images_by_number[number[1]].extend(self._get_images(key))
        return images_by_number

    @cached_property
    def _roboflow_copies(self) -> dict[str, list[ImageFile]]:
        copies = defaultdict(list)
        for key in self._first_image_by_key:
            if ".rf." in key and (original_key := filenames.strip_roboflow_suffix(key)):
                copies[_get_roboflow_key(original_key)].extend(self._get_images(key))
        return copies


def select_ambiguous_ids(image_ids: list[str], stem: str) -> list[str]:
    """Return the IDs that match `stem`, except the one stored under it, which keeps its label and mask."""
    normalized_stem = normalize_text(stem)
    other_ids = [image_id for image_id in image_ids if normalize_text(image_id) != normalized_stem]
    return other_ids or image_ids


def _get_roboflow_key(stem: str) -> str:
    """Return the match key with hyphens for spaces and punctuation, as Roboflow writes names."""
    return _ROBOFLOW_REPLACED_CHARACTERS.sub("-", filenames.get_match_key(stem))


def _is_in_scope(image: ImageFile, scope: _Path) -> bool:
    return image.directory.path[: len(scope)] == scope


def _contains_any_name(text: str | None, names: _Path) -> bool:
    if not text:
        return False
    return any(_join_words(name) in _join_words(text) for name in names)


def _join_words(text: str) -> str:
    """Return the words of `text` between single spaces, so that a substring test compares whole words."""
    return f" {' '.join(_WORD.findall(normalize_text(text)))} "


def _is_decided_by_proximity(scores: _Scores) -> bool:
    if len(scores) < 2:
        return False
    second, first = sorted(scores.values())[-2:]
    return first.name_score == second.name_score and first.proximity > second.proximity


def _select_best(scores: _Scores, min_proximity: _Proximity) -> _Scores:
    best = max(scores.values(), default=None)
    if best is None or (best.proximity < min_proximity and not best.common_directory_count):
        return {}
    return {image_id: score for image_id, score in scores.items() if score == best}
