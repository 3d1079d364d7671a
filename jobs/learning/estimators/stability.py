"""Makes the distance between two rows insensitive to the way that their images were acquired.

The shipped table describes how the columns move under `features.perturbations`. `benchmarks.stability`
measures it on CC-0 images, without their labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from features.registry import is_embedding_family
from jobs.learning.scorers import Chain, Scorer, ShrinkDirections, Stretch

TABLE_PATH = Path(__file__).with_name("stability.npz")
NO_ENTRY = -1

_DEPTH_SEPARATOR = "@"
_MAX_DEVIATION_RATIO = 3.0
"""Limits the movement attributed to a column that varies far less in training than in the table's images."""
_INSTABILITY_OFFSET = 0.25
"""A column with this instability has half the weight, in squared distances, of a column that never moves."""

Recipes = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class StabilityTable:
    """The movement of each column between an image and a perturbed copy of it.

    Attributes
    ----------
    names : str ndarray of shape (entry_count,)
        As returned by `get_entry_names`.
    deviations : ndarray of shape (entry_count,)
        Each column's robust standard deviation between images. It is the unit of the other arrays.
    instabilities : ndarray of shape (entry_count,)
        Half the mean squared movement: 0 for a column that never moves, and about 1 for a column in which a
        copy differs from its original as much as an unrelated image does.
    loadings : ndarray of shape (rank, entry_count)
        `loadings.T @ loadings` is a low-rank approximation of the second moments of the movements.
    """

    names: np.ndarray
    deviations: np.ndarray
    instabilities: np.ndarray
    loadings: np.ndarray


@cache
def load_stability_table() -> StabilityTable:
    """Return the shipped table."""
    with np.load(TABLE_PATH) as arrays:
        return StabilityTable(**arrays)


def get_entry_names(columns: Sequence[str], recipes: Recipes) -> list[str]:
    """Return each column's name in the table. An embedding's column is named after its weights and layer."""
    prefixes = {
        family: f"{recipe['identity']['weights']}{_DEPTH_SEPARATOR}{recipe['settings']['depth']}"
        for family, recipe in recipes.items()
        if is_embedding_family(family)
    }
    parts = (column.partition(".") for column in columns)
    return [f"{prefixes.get(family, family)}.{feature}" for family, _, feature in parts]


def find_table_indices(columns: Sequence[str], recipes: Recipes) -> NDArray[np.intp]:
    """Return each column's index in the shipped table, or `NO_ENTRY`."""
    indices = {name: index for index, name in enumerate(load_stability_table().names.tolist())}
    return np.array([indices.get(name, NO_ENTRY) for name in get_entry_names(columns, recipes)], np.intp)


def build_stabilizer(
    table: StabilityTable, table_indices: np.ndarray, scaling_factors: np.ndarray, strength: float
) -> Scorer:
    """Return a linear map that down-weights unstable columns and shrinks the directions in which they move.

    Parameters
    ----------
    table : StabilityTable
    table_indices : int ndarray of shape (column_count,)
        Each column's index in `table`. A column with `NO_ENTRY` is left unchanged.
    scaling_factors : ndarray of shape (column_count,)
        The factor by which each column has been scaled.
    strength : float
        The map whitens the identity matrix plus `strength` times the second moments of the movements.
        With 0, it changes nothing.

    Returns
    -------
    Scorer
        Maps scaled rows to rows with the same columns.
    """
    has_entry = table_indices != NO_ENTRY
    if not strength or not has_entry.any():
        return Chain(())
    unit_ratios = np.minimum(table.deviations[table_indices] * scaling_factors, _MAX_DEVIATION_RATIO)
    # An embedding transfers best, so its columns keep their weight and only its directions are shrunk.
    is_handcrafted = has_entry & (np.strings.count(table.names[table_indices], _DEPTH_SEPARATOR) == 0)
    weights = 1 / np.sqrt(1 + is_handcrafted * table.instabilities[table_indices] / _INSTABILITY_OFFSET)
    loadings = table.loadings[:, table_indices].astype(np.float64) * (has_entry * unit_ratios * weights)
    _, singular_values, directions = np.linalg.svd(loadings, full_matrices=False)
    factors = 1 / np.sqrt(1 + strength * singular_values**2)
    return Chain((Stretch(weights.astype(np.float32)), ShrinkDirections(directions, factors)))
