"""What a saved model needs to score images from files: its feature settings and their metadata."""

from collections.abc import Mapping

import pandas as pd

from features.families import provision_families
from jobs.errors import convert_dependency_errors
from jobs.learning.compatibility import check_features
from jobs.learning.model import Model
from jobs.schema.annotation import Annotation
from jobs.settings.model import Settings

_RENAMED_COLUMN_PREFIX = "meta_"


def provision_model(model: Model, settings: Settings) -> Settings:
    """Fetch what the families need. Raises `ModelError` unless the features will be the model's."""
    with convert_dependency_errors():
        settings = provision_families(settings, settings.families)
    check_features(model, settings, "this run", "Leave those settings unchanged, or train the model again.")
    return settings


def build_source_metadata(annotations: Mapping[str, Annotation], model: Model) -> pd.DataFrame:
    """Return the text of the label tables, indexed by image ID, with an empty string for a missing value."""
    records = [annotation.metadata for annotation in annotations.values()]
    metadata = pd.DataFrame(records, list(annotations), dtype=str).fillna("")
    # A store renames a column such as `area`, and the model knows the covariate by that name.
    stored_names = {
        covariate.name.removeprefix(_RENAMED_COLUMN_PREFIX): covariate.name
        for covariate in model.covariates
        if covariate.name not in metadata
    }
    return metadata.rename(columns=stored_names)
