"""Operations on one feature family: column names, provisioning, computation and the recipe."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from features import cleanup
from features.errors import Unavailable
from features.registry import is_named_backbone, load_family

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from features.lesion import Lesion
    from features.section import Section
    from features.settings import FeatureSettings

SettingsT = TypeVar("SettingsT", bound="FeatureSettings")

PREPARATION_VERSION = 1
"""Increment this when a change to resampling or to `Lesion` changes the values of any family."""

_column_cache: dict[tuple[str, type, str], tuple[str, ...]] = {}


def _get_section(name: str, settings: FeatureSettings) -> Section:
    section = getattr(settings, name, None)
    if section is None and is_named_backbone(name):
        raise Unavailable(
            f"feature family {name!r} has no backbone; set {name}.model, for example to facebook/dinov2-base"
        )
    if not isinstance(section, load_family(name).settings_class):
        raise Unavailable(
            f"feature family {name!r} has no settings section; rename it if another setting is named "
            f"{name!r}, and do not import features.settings or jobs at the top of its module"
        )
    return section


def get_columns(name: str, settings: FeatureSettings) -> list[str]:
    """Return the family's column names, each as ``family.feature``."""
    section = _get_section(name, settings)
    # The key is JSON because a plug-in's settings may be unhashable.
    key = (name, type(section), section.model_dump_json())
    if key not in _column_cache:
        _column_cache[key] = tuple(f"{name}.{column}" for column in load_family(name).list_columns(section))
    return list(_column_cache[key])


def provision_families(settings: SettingsT, names: Sequence[str]) -> SettingsT:
    """Download and pin the files that the named families need.

    Parameters
    ----------
    settings : FeatureSettings
    names : sequence of str
        Family names.

    Returns
    -------
    FeatureSettings
        A copy of `settings` with the sections that the families returned.

    Raises
    ------
    Unavailable
        If a package, a file or weights cannot be obtained.
    """
    sections = {}
    for name in names:
        section = _get_section(name, settings)
        provisioned_section = load_family(name).provision(section)
        # An unchanged section must not be marked as set, or a store would persist its defaults.
        if provisioned_section is not section:
            sections[name] = provisioned_section
    return settings.model_copy(update=sections)


def compute_family(lesions: Sequence[Lesion], name: str, settings: FeatureSettings) -> NDArray[np.float32]:
    """Compute one family for several prepared lesions.

    Parameters
    ----------
    lesions : sequence of Lesion
    name : str
        Family name.
    settings : FeatureSettings

    Returns
    -------
    ndarray of shape (lesion_count, column_count), float32
        Values in the order of `get_columns`. Undefined and infinite values are NaN.

    Raises
    ------
    ValueError
        If the family returns an array of another shape.
    """
    import numpy as np

    expected_shape = (len(lesions), len(get_columns(name, settings)))
    if not lesions:
        return np.empty(expected_shape, np.float32)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        rows = load_family(name).compute_batch(lesions, _get_section(name, settings))
        values = np.array(rows, np.float32)
    if values.shape != expected_shape:
        raise ValueError(
            f"feature family {name!r} returned an array of shape {values.shape}; expected {expected_shape}"
        )
    values[~np.isfinite(values)] = np.nan
    return values


def build_recipe(name: str, settings: FeatureSettings) -> dict[str, Any]:
    """Return, as JSON data, everything other than the image and mask that the family's values depend on.

    Stores hash this dictionary, so renaming a key makes every stored value stale.
    """
    family = load_family(name)
    section = _get_section(name, settings)
    return {
        "version": family.version,
        "settings": section.model_dump(mode="json", exclude=set(family.location_settings)),
        "identity": family.get_identity(section),
        "size": settings.size,
        "stretch": settings.stretch,
        "cleanup": settings.cleanup.model_dump(mode="json"),
        "cleanup_version": cleanup.VERSION,
        "preparation_version": PREPARATION_VERSION,
    }
