"""Checks that a run's settings and features are those that a saved model was trained with."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from features.families import build_recipe, get_columns
from jobs.errors import ConfigError, ModelError, convert_dependency_errors
from jobs.io.types import Config, Location, Overrides
from jobs.learning.model import Model, Recipes
from jobs.settings.loading import load_settings, merge_tables, parse_overrides
from jobs.settings.model import Settings

if TYPE_CHECKING:
    from jobs.table.feature_table import FeatureTable

_SETTINGS_SECTIONS = ("settings", "cleanup")


def load_model_settings(
    model: Model, config: Config, overrides: Overrides, applicable_train_settings: Collection[str] = ()
) -> Settings:
    """Apply `config` and `overrides` to a model's extraction settings.

    Parameters
    ----------
    model : Model
        The saved model.
    config, overrides
        The command's `--config` and `--set`.
    applicable_train_settings : collection of str
        The `train` settings that the command uses.

    Returns
    -------
    Settings

    Raises
    ------
    ConfigError
        If a setting that only training can apply differs from the value that training used.
    """
    settings = load_settings(config, overrides, model.extraction_settings)
    if settings.task != model.target.name:
        raise _build_fixed_setting_error("task", settings.task, model.target.name)
    if set(settings.families) != set(model.families):
        raise _build_fixed_setting_error("families", list(settings.families), model.families)

    summary = model.training_summary
    trained_values = {
        "sensitivity": summary["model"]["target_sensitivity"],
        "folds": summary["cv"]["folds"],
        "repeats": summary["cv"]["repeats"],
        **summary.get("train_settings", {}),
    }
    # A configuration file is often shared with jobs.train, so the search that it describes is not a request.
    # Its sensitivity is one, because it would change the results.
    requested_names = {
        *parse_overrides(overrides).get("train", {}),
        *settings.train.model_fields_set & {"sensitivity"},
    }
    values = settings.train.model_dump(mode="json", fallback=str)
    for name in sorted(requested_names.difference(applicable_train_settings)):
        if values[name] != trained_values.get(name):
            raise _build_fixed_setting_error(f"train.{name}", values[name], trained_values.get(name))
    return settings


def _build_fixed_setting_error(key: str, value: object, trained_value: object) -> ConfigError:
    comparison = "" if trained_value is None else f", which was trained with {key}={trained_value!r}"
    return ConfigError(
        f"{key}={value!r} cannot be applied to a saved model{comparison}. Leave {key} unset, or run "
        "jobs.train again with that value."
    )


def read_compatible_table(
    model: Model, store: Location, where: str | None, config: Config, overrides: Overrides
) -> FeatureTable:
    """Read the model's families from a store. Raises `ModelError` if they were computed differently."""
    # Predicting from image files must not import Zarr.
    from jobs.table.feature_table import read_table

    label_section = {"labels": model.extraction_settings.get("labels", {})}
    store_overrides = merge_tables(label_section, parse_overrides(overrides, {"task": model.target.name}))
    table = read_table(store, model.families, where, config=config, overrides=store_overrides)
    remedy = "Extract a store with the model's settings and leave them unchanged here, or train again."
    check_features(model, table.settings, table.store.url, remedy)
    return table


def check_features(model: Model, settings: Settings, subject: str, remedy: str) -> None:
    """Raise `ModelError`, naming `subject`, unless `settings` give the features that the model needs."""
    with convert_dependency_errors():
        recipes = {family: build_recipe(family, settings) for family in settings.families}
    check_recipes(model.recipes, recipes, subject, remedy)
    columns = [column for family in settings.families for column in get_columns(family, settings)]
    if columns != model.columns:
        raise ModelError(f"The feature columns of {subject} differ from those of the model. {remedy}")


def check_recipes(expected: Recipes, actual: Recipes, subject: str, remedy: str) -> None:
    """Raise `ModelError`, naming `subject` and the first difference, unless the recipes are equivalent."""
    # The round trip turns tuples into lists, as saving a model does.
    expected, actual = json.loads(json.dumps([expected, actual]))
    for family, recipe in expected.items():
        if difference := _find_difference(recipe, actual.get(family), key_path=()):
            raise ModelError(
                f"The {family} features of {subject} are computed differently: {difference}. {remedy}"
            )


def _find_difference(expected: Any, actual: Any, key_path: tuple[str, ...]) -> str | None:
    name = ".".join(key_path)
    if not (isinstance(expected, dict) and isinstance(actual, dict)):
        return (
            None
            if expected == actual
            else f"{name or 'the recipe'} is {actual}, where training had {expected}"
        )
    for key in expected | actual:
        # Another release may add a setting, and raises the family's version if that changes any value.
        if name in _SETTINGS_SECTIONS and not (key in expected and key in actual):
            continue
        if difference := _find_difference(expected.get(key), actual.get(key), (*key_path, key)):
            return difference
    return None
