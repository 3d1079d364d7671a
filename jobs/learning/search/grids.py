"""Expansion of the settings and the default grids into candidates."""

import re
from collections.abc import Sequence
from fnmatch import translate
from numbers import Real
from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid

from jobs.errors import ConfigError
from jobs.learning.covariates import COVARIATE_FAMILY
from jobs.learning.estimators.candidate import Candidate
from jobs.learning.estimators.custom import load_estimator
from jobs.learning.estimators.stability import Recipes, find_table_indices
from jobs.settings.loading import PRESET_DIRECTORY, read_config
from jobs.settings.training import TrainSettings
from jobs.table.feature_table import get_column_families

_DEFAULT_SUBSETS = {"all": ("*",)}


def load_grid(model_name: str, settings: TrainSettings) -> dict[str, list[Any]]:
    """Return the values to try for each parameter: the model's default grid, updated by `train.grids`."""
    default_grid = {}
    if model_name not in settings.estimators:
        default_grid = read_config(PRESET_DIRECTORY / "grids" / f"{model_name}.toml")["train"]["grids"][
            model_name
        ]
    grid = {}
    for parameter, values in (default_grid | settings.grids.get(model_name, {})).items():
        grid[parameter] = list(values) if isinstance(values, list | tuple | range | np.ndarray) else [values]
        if not grid[parameter]:
            raise ConfigError(
                f"train.grids.{model_name}.{parameter} is empty. Give a value, or a list of values."
            )
    return grid


def build_candidates(
    columns: Sequence[str], settings: TrainSettings, recipes: Recipes | None = None
) -> dict[str, list[Candidate]]:
    """Return each model's candidates: every point of its grid on every subset of `columns`.

    Without the families' `recipes`, the columns of an embedding are not found in the stability table.
    """
    families = np.unique(get_column_families(columns), return_inverse=True)[1]
    subsets = {
        name: _match_columns(columns, name, patterns)
        for name, patterns in (settings.subsets or _DEFAULT_SUBSETS).items()
    }
    covariate_indices = np.flatnonzero(get_column_families(columns) == COVARIATE_FAMILY)
    if not any(np.isin(covariate_indices, indices).any() for indices in subsets.values()):
        subsets = {name: np.append(indices, covariate_indices) for name, indices in subsets.items()}
    estimators = {name: load_estimator(name, estimator) for name, estimator in settings.estimators.items()}
    table_indices = find_table_indices(columns, recipes or {})
    stability_indices = {name: table_indices[indices] for name, indices in subsets.items()}
    return {
        model_name: [
            Candidate(
                model_name,
                parameters,
                subset_name,
                indices,
                families[indices],
                settings.seed,
                settings.kernel_rows,
                stability_indices[subset_name],
                estimators.get(model_name),
            )
            for subset_name, indices in subsets.items()
            for parameters in ParameterGrid(load_grid(model_name, settings))
        ]
        for model_name in settings.model_names
    }


def list_prunable_models(settings: TrainSettings) -> list[str]:
    """Return the models whose candidates may stop early. A grid or subsets that the user gives never do."""
    if not settings.prune or settings.subsets:
        return []
    return [name for name in settings.models if not settings.grids.get(name)]


def find_grid_edges(candidate: Candidate, settings: TrainSettings) -> dict[str, list[Any]]:
    """Return the sorted grid values of each numeric parameter for which `candidate` has an extreme value."""
    edges = {}
    for parameter, values in load_grid(candidate.model_name, settings).items():
        numbers = sorted(
            {value for value in values if isinstance(value, Real) and not isinstance(value, bool)}
        )
        if len(numbers) > 1 and candidate.parameters[parameter] in (numbers[0], numbers[-1]):
            edges[parameter] = numbers
    return edges


def _match_columns(columns: Sequence[str], subset_name: str, patterns: Sequence[str]) -> np.ndarray:
    if not patterns:
        raise ConfigError(f"train.subsets.{subset_name} is empty. Give column patterns, such as 'color.*'.")
    indices: set[int] = set()
    for pattern in patterns:
        regex = re.compile(translate(pattern))
        matching_indices = {index for index, column in enumerate(columns) if regex.match(column)}
        if not matching_indices:
            raise ConfigError(
                f"No column matches {pattern!r} in the subset {subset_name!r}. The families in use are "
                f"{', '.join(dict.fromkeys(get_column_families(columns)))}; jobs.export writes their columns."
            )
        indices |= matching_indices
    return np.array(sorted(indices))
