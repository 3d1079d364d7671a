"""Selects the small arrays to merge.

Small arrays are merged with others of similar size, until together they fill a quarter of a batch. They are
then appended to an array that has room. An image that arrives alone is thus rewritten about four times.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from jobs.execution.batching import compute_batch_size, pack_batches
from jobs.settings.model import Settings
from jobs.store.arrays import is_large_image
from jobs.store.records import ImageRow
from jobs.store.rewriting import (
    FeatureSelection,
    PixelSelection,
    Rewrite,
    rewrite_features,
    rewrite_pixels,
)
from jobs.store.state import State
from jobs.store.storage import StorageBackend

Merge = Callable[[StorageBackend], Rewrite]
"""A picklable function that writes one merged array."""
_Recipes = tuple[tuple[str, str], ...]

_MAX_SMALL_ARRAY_COUNT = 3
_BATCHES_PER_FEATURE_ARRAY = 4


def plan_merges(state: State, settings: Settings) -> list[Merge]:
    """Return the merges that are due, which are independent of each other. No row is decoded if none is."""
    batch_size = compute_batch_size(settings.batch_size, 1, settings)
    min_row_count = min(batch_size, max(2, batch_size // 4))
    return [
        *_plan_pixel_merges(state, min_row_count, batch_size),
        *_plan_feature_merges(state, min_row_count, batch_size * _BATCHES_PER_FEATURE_ARRAY),
    ]


def select_arrays(row_counts: Mapping[str, int], min_row_count: int, max_row_count: int) -> list[list[str]]:
    """Return groups of arrays to merge.

    Parameters
    ----------
    row_counts : mapping of str to int
        Row count by name of compatible arrays, oldest first.
    min_row_count : int
        An array with fewer rows is small.
    max_row_count : int
        Limit on the rows of a group.
    """
    small_names = _find_small_arrays(row_counts, min_row_count)
    small_row_count = sum(row_counts[name] for name in small_names)
    if small_row_count >= min_row_count:
        max_host_row_count = max_row_count - small_row_count
        hosts = [name for name, count in row_counts.items() if min_row_count <= count <= max_host_row_count]
        batches = pack_batches(
            ([name] * row_counts[name] for name in hosts[-1:] + small_names), max_row_count
        )
        groups = [list(dict.fromkeys(batch)) for batch in batches]
    else:
        selected_names: list[str] = []
        for name in sorted(small_names, key=row_counts.__getitem__):
            if len(selected_names) < 2 or row_counts[name] <= sum(
                map(row_counts.__getitem__, selected_names)
            ):
                selected_names.append(name)
        groups = [[name for name in small_names if name in selected_names]]
    return [group for group in groups if len(group) > 1]


def _find_small_arrays(row_counts: Mapping[str, int], min_row_count: int) -> list[str]:
    return [name for name, count in row_counts.items() if count < min_row_count]


def _is_merge_due(row_counts: Mapping[str, int], min_row_count: int) -> bool:
    return len(_find_small_arrays(row_counts, min_row_count)) > _MAX_SMALL_ARRAY_COUNT


def _plan_pixel_merges(state: State, min_row_count: int, max_row_count: int) -> Iterator[Merge]:
    columns = state.columns
    row_counts = columns.count_images_by_array()
    if not _is_merge_due(row_counts, min_row_count):
        return
    # Only the newest arrays with room are candidates, so that few rows are held in memory.
    hosts = [name for name, count in row_counts.items() if min_row_count <= count < max_row_count]
    names = hosts[-max_row_count:] + _find_small_arrays(row_counts, min_row_count)
    rows_by_array: dict[str, list[ImageRow]] = {name: [] for name in names}
    array_indices = [index for index, name in enumerate(columns.pixel_arrays) if name in rows_by_array]
    is_candidate = np.isin(columns.images["array"], array_indices) & columns.images["is_stored"]
    for row in state.find_images(columns.get_ids(np.flatnonzero(is_candidate))).values():
        rows_by_array[row.array].append(row)
    # An array is padded to its largest image, so small and large images stay apart.
    counts_by_size: defaultdict[bool, dict[str, int]] = defaultdict(dict)
    for name, rows in rows_by_array.items():
        counts_by_size[any(map(is_large_image, rows))][name] = len(rows)
    for counts in counts_by_size.values():
        for group in select_arrays(counts, min_row_count, max_row_count):
            selections = [PixelSelection(rows_by_array[name], state.arrays[name]) for name in group]
            yield partial(rewrite_pixels, selections=selections)


def _plan_feature_merges(state: State, min_row_count: int, max_row_count: int) -> Iterator[Merge]:
    superseded_names = set(state.find_superseded_blocks())
    counts_by_recipes: defaultdict[_Recipes, dict[str, int]] = defaultdict(dict)
    for entry in state.columns.blocks:
        if entry.array not in superseded_names:
            counts_by_recipes[tuple(entry.recipes.items())][entry.array] = entry.row_count
    groups = [
        group
        for counts in counts_by_recipes.values()
        if _is_merge_due(counts, min_row_count)
        for group in select_arrays(counts, min_row_count, max_row_count)
    ]
    if not groups:
        return
    selections_by_array = _select_newest_values(state, {name for group in groups for name in group})
    for group in groups:
        selections_by_recipes = defaultdict(list)
        for name in group:
            for recipes, selection in selections_by_array[name].items():
                selections_by_recipes[recipes].append(selection)
        for recipes, selections in selections_by_recipes.items():
            yield partial(rewrite_features, selections=selections, recipes=dict(recipes))


def _select_newest_values(state: State, names: set[str]) -> dict[str, dict[_Recipes, FeatureSelection]]:
    """Divide the rows of each named block by the families in which they are an image's newest values.

    A merged block becomes the newest, so any other value in it would hide the one that superseded it.
    """
    columns = state.columns
    value_indices = np.arange(len(columns.values))
    is_newest = {
        family: columns.find_newest_values(family)[columns.values["image"]] == value_indices
        for family in {family for entry in columns.blocks if entry.array in names for family in entry.recipes}
    }
    selections: dict[str, dict[_Recipes, FeatureSelection]] = {}
    stop = 0
    for block in state.iter_blocks():
        start = stop
        stop += len(block.ids)
        if block.array not in names:
            continue
        row_indices = defaultdict(list)
        for index in range(len(block.ids)):
            recipes = tuple(item for item in block.recipes.items() if is_newest[item[0]][start + index])
            row_indices[recipes].append(index)
        selections[block.array] = {
            recipes: FeatureSelection(
                block, state.arrays[block.array], indices, _find_columns(state, block.recipes, dict(recipes))
            )
            for recipes, indices in row_indices.items()
            if recipes
        }
    return selections


def _find_columns(state: State, recipes: dict[str, str], selected: dict[str, str]) -> list[int] | None:
    """Return the columns of `selected` in a block of `recipes`, or None if they are all of its columns."""
    if selected == recipes:
        return None
    families = [family for family, key in recipes.items() for _ in state.recipes[key].columns]
    return [index for index, family in enumerate(families) if family in selected]
