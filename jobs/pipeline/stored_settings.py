"""The settings of a run, and the part of them that the store persists."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

import jobs
from features.families import get_columns, provision_families
from jobs.errors import ConfigError, convert_dependency_errors
from jobs.pipeline.options import PipelineOptions
from jobs.settings.loading import load_settings, update_settings
from jobs.settings.model import UNPERSISTED_SETTINGS, Settings, parse_family_names
from jobs.store.commit_log import Store
from jobs.store.fingerprints import Fingerprints
from jobs.store.records import Recipe
from jobs.store.state import State

_RECORDED_LIBRARIES = ("numpy", "numba", "pillow", "zarr", "dask", "distributed")


def load_fingerprints(options: PipelineOptions, store: Store) -> Fingerprints:
    """Resolve the settings of a run and the families that it computes.

    Parameters
    ----------
    options : PipelineOptions
        `options.families` are computed, and are added to the families that the store already has.
    store : Store
        Its persisted settings replace the defaults.

    Returns
    -------
    Fingerprints
        The settings, with one recipe for each family to compute. An ingest run has no recipes.

    Raises
    ------
    ConfigError
        If a setting is invalid, or `size` differs from the size of the stored pixels.
    """
    state = store.state
    settings = load_settings(options.config, options.overrides, state.settings)
    if state.image_count and settings.size != state.settings["size"]:
        raise ConfigError(
            f"{store.url} holds pixels at size={state.settings['size']}, so size={settings.size} cannot be "
            "used with it. Pass a new --store."
        )
    if options.command == "ingest":
        return Fingerprints(settings, ())
    families = parse_family_names(options.families) if options.families else settings.families
    configured_families = settings.families if "families" in settings.model_fields_set else ()
    settings = update_settings(settings, {"families": [*configured_families, *families]})
    if not options.dry_run:
        with convert_dependency_errors():
            settings = provision_families(settings, families)
    return Fingerprints(settings, families)


def dump_persisted_settings(settings: Settings, state: State) -> dict[str, Any]:
    """Return the settings to store. Defaults are included, so that a new default makes no value stale."""
    unset_keys = {"families"} - settings.model_fields_set
    return state.settings | settings.model_dump(mode="json", exclude=UNPERSISTED_SETTINGS | unset_keys)


def build_new_recipes(fingerprints: Fingerprints, state: State) -> dict[str, Recipe]:
    """Return the recipes that `state` lacks, by recipe key."""
    return {
        key: Recipe(
            fingerprints.recipes[family], get_columns(family, fingerprints.settings), get_library_versions()
        )
        for family, key in fingerprints.recipe_keys.items()
        if key not in state.recipes
    }


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions that are recorded with each run and each recipe."""
    import cv2

    versions = {
        "dermascale": jobs.__version__,
        "python": platform.python_version(),
        "opencv": cv2.__version__,
    }
    return versions | {name: version(name) for name in _RECORDED_LIBRARIES}
