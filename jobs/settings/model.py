"""The root settings class."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, field_validator

from cluster.settings import ClusterSettings
from features.registry import DEFAULT_FAMILIES, is_family, list_families
from features.section import CommaSeparated, split_items
from features.settings import FeatureSettings
from jobs.errors import ConfigError
from jobs.settings.archive import ArchiveSettings, LabelSettings
from jobs.settings.training import TrainSettings

# These describe one run. A cluster and plug-ins also name code to run, so no store or model may supply them.
UNPERSISTED_SETTINGS = {"cluster", "plugins", "train", "batch_size"}


class Settings(FeatureSettings):
    """All settings. Use `jobs.settings.loading.load_settings` to build an instance."""

    families: CommaSeparated[str] = Field(DEFAULT_FAMILIES, min_length=1)
    """The feature families to compute and use."""
    plugins: CommaSeparated[str] = ()
    """Python files that each define a feature family. A store or a model never saves this setting."""
    task: Literal["melanoma", "malignant", "diagnosis"] = "melanoma"
    """What to predict: one positive class, or the diagnosis class. Changing it recomputes no features."""
    batch_size: int = Field(64, ge=1, le=64)
    """Maximum number of images in one Dask task and in one stored array."""
    archive: ArchiveSettings = ArchiveSettings()
    labels: LabelSettings = LabelSettings()
    cluster: ClusterSettings = ClusterSettings()
    train: TrainSettings = TrainSettings()

    @field_validator("families")
    @classmethod
    def _validate_families(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return _sort_families(names)


def parse_family_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """Validate family names, given as a sequence or with commas, and return them in registry order."""
    try:
        return _sort_families(split_items(names))
    except ValueError as error:
        raise ConfigError(f"Invalid --families: {error}.") from None


def _sort_families(names: Sequence[str]) -> tuple[str, ...]:
    known_names = list_families()
    unknown_names = [name for name in names if not is_family(name)]
    if unknown_names:
        raise ValueError(
            f"there is no feature family named {unknown_names[0]!r}; choose from {', '.join(known_names)}, "
            "or embedding_NAME for a further backbone, or load a plug-in with --set plugins=FILE.py"
        )
    return (*(name for name in known_names if name in names), *sorted(set(names).difference(known_names)))
