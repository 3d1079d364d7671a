"""`FeatureSettings`: the preparation settings and one section for each installed family.

Importing this module imports every family. Code that a family may import uses `features.image.settings`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from pydantic import ConfigDict, Field, create_model, model_validator

from features.image.settings import PreparationSettings
from features.plugins import PluginSource
from features.registry import (
    get_settings_classes,
    is_family,
    list_registered_sources,
    load_family,
    register_source,
)
from features.section import Section


class _ExtensibleSettings(PreparationSettings):
    """Accepts the sections of families whose names are unknown at import time, such as named backbones."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _validate_extra_sections(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        defaults: dict[str, Any] = {source.name: {} for source in list_registered_sources()}
        extra_values = {
            key: value for key, value in {**defaults, **values}.items() if key not in cls.model_fields
        }
        if not extra_values:
            return values
        fields: dict[str, Any] = {
            name: (load_family(name).settings_class, ...) for name in extra_values if is_family(name)
        }
        # A model with only these fields rejects every other key, and reports errors by their dotted key.
        sections_class: Any = create_model(cls.__name__, __base__=Section, **fields)
        return {**values, **dict(sections_class.model_validate(extra_values))}

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle the registered families too, so that a worker needs neither an install nor their files."""
        reduction: Any = super().__reduce_ex__(protocol)
        constructor, arguments, *state = reduction
        return (_register_and_construct, (list_registered_sources(), constructor, arguments), *state)


def _register_and_construct(
    sources: Sequence[PluginSource], constructor: Callable[..., object], arguments: Sequence[object]
) -> object:
    # pickle restores the sections after this call, so their classes exist by then.
    for source in sources:
        register_source(source)
    return constructor(*arguments)


if TYPE_CHECKING:

    class FeatureSettings(_ExtensibleSettings):
        def __getattr__(self, family: str) -> Any: ...

else:
    FeatureSettings = create_model(
        "FeatureSettings",
        __base__=_ExtensibleSettings,
        __module__=__name__,
        __doc__="The preparation settings, and one section for each family under the family's name.",
        **{
            name: (settings_class, Field(default_factory=settings_class, description=settings_class.__doc__))
            for name, settings_class in get_settings_classes().items()
            if name not in PreparationSettings.model_fields
        },
    )
