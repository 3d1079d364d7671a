"""Discovery of built-in and plug-in feature families.

`features.settings` imports every family through this module, so a family must not import that module.
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from types import ModuleType
from typing import TYPE_CHECKING, Any

from features.errors import Unavailable
from features.plugins import PluginSource, execute_plugin_source, read_plugin_source

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from features.lesion import Lesion
    from features.section import Section

ENTRY_POINT_GROUP = "dermascale.families"
DEFAULT_FAMILIES = ("graph", "abruptness", "fractal", "color", "conventional")

_BUILT_IN_MODULES = {
    "graph": "features.graph",
    "abruptness": "features.abruptness",
    "fractal": "features.fractal",
    "color": "features.color",
    "conventional": "features.conventional",
    "embedding": "features.embedding",
}
_BACKBONE_PATTERN = re.compile(r"embedding_[a-z0-9_]+")
_REQUIRED_ATTRIBUTES = ("VERSION", "Settings", "columns")


@dataclass(frozen=True)
class FeatureFamily:
    """A validated family module, with defaults for its optional attributes.

    Each callable takes an instance of `settings_class` as its last argument. docs/plugins.md describes the
    module protocol.
    """

    name: str
    version: int
    settings_class: type[Section]
    list_columns: Callable[[Any], Sequence[str]]
    """Column names without the family prefix."""
    compute_batch: Callable[[Sequence[Lesion], Any], ArrayLike]
    """One row of values for each lesion."""
    is_batched: bool
    """Whether the module defines ``compute_batch`` and so benefits from several lesions per call."""
    get_identity: Callable[[Any], Mapping[str, Any]]
    """Inputs of the fingerprint other than the settings, such as a hash of weights."""
    location_settings: frozenset[str]
    """Settings that are excluded from the fingerprint."""
    provision: Callable[[Any], Section]
    """Download the required files and return the settings to use."""
    needs_warm_up: bool
    """Whether `features.warm_up` runs the family on a synthetic lesion to compile its kernels."""

    @classmethod
    def from_module(cls, name: str, module: ModuleType) -> FeatureFamily:
        """Convert a module to a family. Raises `Unavailable` if a required attribute is missing."""
        is_batched = hasattr(module, "compute_batch")
        required = _REQUIRED_ATTRIBUTES if is_batched else (*_REQUIRED_ATTRIBUTES, "compute")
        if missing := [attribute for attribute in required if not hasattr(module, attribute)]:
            raise Unavailable(
                f"feature family {name!r} does not define {', '.join(missing)}; add them to {module.__name__}"
            )
        return cls(
            name=name,
            version=module.VERSION,
            settings_class=module.Settings,
            list_columns=module.columns,
            compute_batch=module.compute_batch if is_batched else partial(_compute_each, module.compute),
            is_batched=is_batched,
            get_identity=getattr(module, "identity", lambda section: {}),
            location_settings=frozenset(getattr(module, "LOCATIONS", ())),
            provision=getattr(module, "provision", lambda section: section),
            # Warm-up can precede provisioning, so by default it skips a family that needs provisioning.
            needs_warm_up=getattr(module, "WARM_UP", not hasattr(module, "provision")),
        )


_registered_families: dict[str, tuple[PluginSource, FeatureFamily]] = {}


def _compute_each(
    compute: Callable[[Lesion, Any], Any], lesions: Sequence[Lesion], section: Any
) -> ArrayLike:
    return [compute(lesion, section) for lesion in lesions]


@cache
def _discover_modules() -> dict[str, str]:
    plugins = {entry_point.name: entry_point.module for entry_point in entry_points(group=ENTRY_POINT_GROUP)}
    return _BUILT_IN_MODULES | {name: plugins[name] for name in sorted(plugins.keys() - _BUILT_IN_MODULES)}


def register_family(module: ModuleType | str | os.PathLike[str], name: str | None = None) -> str:
    """Add a feature family from a plain Python module, for this process and its workers.

    Registering an edited file again replaces the family, and makes its stored values stale.

    Parameters
    ----------
    module : module, str or path-like
        An imported module, or the path of its ``.py`` file. docs/plugins.md describes what it defines.
    name : str, optional
        The family's name. The default is the file's name without ``.py``.

    Returns
    -------
    str
        The family's name.

    Raises
    ------
    Unavailable
        If the module cannot be imported or lacks a required attribute, or the name is invalid or taken.

    Examples
    --------
    >>> register_family("redness.py")
    'redness'
    """
    source = read_plugin_source(module, name)
    if source.name in _discover_modules() or is_named_backbone(source.name):
        raise Unavailable(f"feature family name {source.name!r} is taken; rename {source.path}")
    register_source(source)
    return source.name


def register_source(source: PluginSource) -> None:
    """Register a family from its source, unless that source is already registered."""
    if source in list_registered_sources():
        return
    family = FeatureFamily.from_module(source.name, execute_plugin_source(source))
    # A file that is being edited rarely gets a new VERSION.
    code_identity = {"code": source.compute_code_hash()}
    _registered_families[source.name] = (
        source,
        replace(family, get_identity=lambda section: {**family.get_identity(section), **code_identity}),
    )


def list_registered_sources() -> list[PluginSource]:
    """Return the sources that `register_family` has added."""
    return [source for source, _ in _registered_families.values()]


def list_families() -> tuple[str, ...]:
    """Return the names of the built-in families, then those of plug-ins in sorted order."""
    plugin_names = {*_discover_modules(), *_registered_families}.difference(_BUILT_IN_MODULES)
    return (*_BUILT_IN_MODULES, *sorted(plugin_names))


def is_named_backbone(name: str) -> bool:
    """Return whether `name` is a further instance of the embedding family, such as ``embedding_base``."""
    return name not in _discover_modules() and _BACKBONE_PATTERN.fullmatch(name) is not None


def is_embedding_family(name: str) -> bool:
    """Return whether `name` is ``embedding`` or a named backbone."""
    return name == "embedding" or is_named_backbone(name)


def is_family(name: str) -> bool:
    """Return whether `load_family` accepts `name`."""
    return name in list_families() or is_named_backbone(name)


def load_family(name: str) -> FeatureFamily:
    """Import a family. Its kernels are not loaded until it first computes.

    Parameters
    ----------
    name : str
        One of `list_families`, or a named backbone.

    Returns
    -------
    FeatureFamily

    Raises
    ------
    ValueError
        If no family has that name.
    Unavailable
        If the module cannot be imported or lacks a required attribute.
    """
    return _registered_families[name][1] if name in _registered_families else _import_family(name)


@cache
def _import_family(name: str) -> FeatureFamily:
    if is_named_backbone(name):
        return replace(load_family("embedding"), name=name)
    modules = _discover_modules()
    if name not in modules:
        raise ValueError(f"unknown feature family {name!r}; expected one of {', '.join(list_families())}")
    try:
        module = import_module(modules[name])
    except Exception as error:
        raise Unavailable(
            f"feature family {name!r} cannot be imported from {modules[name]} ({error}); "
            "repair or uninstall its package"
        ) from error
    return FeatureFamily.from_module(name, module)


def get_settings_classes() -> dict[str, type[Section]]:
    """Return each installed family's settings class. A broken plug-in is logged and skipped."""
    settings_classes = {}
    for name in _discover_modules():
        try:
            settings_classes[name] = load_family(name).settings_class
        except Unavailable as error:
            logging.getLogger("dermascale.features").warning("%s", error)
    return settings_classes
