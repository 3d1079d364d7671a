"""Fingerprints, which decide whether stored feature values are current.

A value's fingerprint has two parts: the input key (the image's content hash, and the mask's hash or the
segmenter's identity) and the key of its family's recipe. Labels, paths and timestamps are in neither.
"""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from features.families import build_recipe
from jobs.errors import convert_dependency_errors
from jobs.settings.model import Settings
from jobs.store.columns import NO_MASK, NO_VALUES, compute_digest, compute_input_digests
from jobs.store.records import ExtractionFailure, ImageRow
from jobs.store.state import State


def compute_fingerprint(description: dict[str, Any]) -> str:
    """Return a 16-digit hexadecimal hash of a JSON-compatible mapping."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:16]


def get_content_hash(input_key: str) -> str:
    """Return the image's content hash from a key made by `Fingerprints.compute_input_key`."""
    return input_key.partition("/")[0]


class Fingerprints:
    """The fingerprints that feature values are expected to have.

    Parameters
    ----------
    settings : Settings
    families : sequence of str

    Attributes
    ----------
    recipes : dict
        Everything that the values depend on, by family.
    recipe_keys : dict of str to str
        Hash of each recipe, by family.
    """

    def __init__(self, settings: Settings, families: Sequence[str]) -> None:
        self.settings = settings
        with convert_dependency_errors():
            self.recipes = {family: build_recipe(family, settings) for family in families}
        self.recipe_keys = {
            family: compute_fingerprint({family: recipe}) for family, recipe in self.recipes.items()
        }

    def compute_input_key(self, row: ImageRow) -> str:
        """Return the key of the image and of the mask that extraction would use for it."""
        uses_given_mask = row.mask_hash and not self.settings.segment_all
        return f"{row.content_hash}/{row.mask_hash if uses_given_mask else self._segmenter_key}"

    def compute_mask_digests(
        self, images: NDArray[np.void], is_needed: NDArray[np.bool_]
    ) -> NDArray[np.uint64]:
        """Return the digest of the mask in the input key of each needed element of `ColumnIndex.images`."""
        digests = images["mask"].copy()
        is_segmented = is_needed & ((digests == NO_MASK) | self.settings.segment_all)
        if is_segmented.any():
            digests[is_segmented] = compute_digest(self._segmenter_key)
        return digests

    @cached_property
    def _segmenter_key(self) -> str:
        from features.segmentation import get_segmenter_identity

        segmenter = self.settings.segmenter
        return compute_fingerprint({segmenter: get_segmenter_identity(segmenter)})


class FeatureIndex:
    """The stored feature values and failures that match the expected fingerprints.

    Parameters
    ----------
    state : State
    expected : Fingerprints

    Attributes
    ----------
    columns : ColumnIndex
        The index that image indices and value indices refer to.
    included : ndarray of int
        The image indices of the rows that are not excluded.
    current : dict of str to ndarray
        By family, the value index of each image's current values, or `NO_VALUES`.
    failed : dict of str to ExtractionFailure
        Failures that still apply, by image ID.
    """

    def __init__(self, state: State, expected: Fingerprints) -> None:
        self.columns = state.columns
        self.included = state.find_included_images()
        self._recipe_keys = expected.recipe_keys
        self._is_included = np.zeros(len(self.columns.ids), bool)
        self._is_included[self.included] = True
        self._mask_digests = expected.compute_mask_digests(self.columns.images, self._is_included)
        has_expected_input = self._has_input(
            self.columns.values["image"], self.columns.values["content"], self.columns.values["mask"]
        )
        self.current = {
            family: self._find_current_values(family, has_expected_input) for family in self._recipe_keys
        }
        self.failed = {
            image_id: state.extraction_failures[image_id]
            for image_id, image_index in self.columns.find_image_indices(state.extraction_failures).items()
            if self._is_failure_current(state.extraction_failures[image_id], image_index)
        }

    def get_missing_families(self, image_index: int | np.intp) -> tuple[str, ...]:
        """Return the families of which an image has no current values."""
        return tuple(family for family, indices in self.current.items() if indices[image_index] == NO_VALUES)

    def find_incomplete_images(self) -> NDArray[np.intp]:
        """Return the included images that lack current values of some family, whether stale or failed."""
        is_incomplete = np.zeros_like(self._is_included)
        for value_indices in self.current.values():
            is_incomplete |= value_indices == NO_VALUES
        return np.flatnonzero(is_incomplete & self._is_included)

    def find_stale_images(self) -> NDArray[np.intp]:
        """Return the incomplete images that have not failed."""
        failed_indices = list(self.columns.find_image_indices(self.failed).values())
        incomplete_indices = self.find_incomplete_images()
        return incomplete_indices[~np.isin(incomplete_indices, failed_indices)]

    def _has_input(self, image_indices: Any, content_digests: Any, mask_digests: Any) -> Any:
        return (
            self._is_included[image_indices]
            & (self.columns.images["content"][image_indices] == content_digests)
            & (self._mask_digests[image_indices] == mask_digests)
        )

    def _find_current_values(self, family: str, has_expected_input: NDArray[np.bool_]) -> NDArray[np.intp]:
        recipe_key = self._recipe_keys[family]
        has_recipe = np.array(
            [block.recipes.get(family) == recipe_key for block in self.columns.blocks], bool
        )
        # The last element answers for `NO_VALUES`.
        is_current = np.append(has_expected_input & has_recipe[self.columns.block_indices], False)
        # Only the newest values count, because superseded blocks are about to be deleted.
        newest = self.columns.find_newest_values(family)
        return np.where(is_current[newest], newest, NO_VALUES)

    def _is_failure_current(self, failure: ExtractionFailure, image_index: int) -> bool:
        return self._has_input(image_index, *compute_input_digests(failure.input)) and any(
            failure.recipes.get(family) == self._recipe_keys[family]
            for family in self.get_missing_families(image_index)
        )
