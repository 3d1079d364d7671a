"""model.skops: one file of plain data and a fixed list of this package's own classes.

The string keys in this module are the saved format, which docs/saved-model.md describes.
"""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jobs.errors import ModelError
from jobs.io.types import Location
from jobs.learning.covariates import Covariate
from jobs.learning.model import Calibration, Classifier, Model
from jobs.schema.targets import TARGETS, Target
from jobs.table.grouping_keys import GroupingKeys

FORMAT_VERSION = 2
MODEL_FILENAME = "model.skops"
TRUSTED_TYPES_VARIABLE = "DERMASCALE_TRUSTED_TYPES"
TRUSTED_TYPES = [
    f"jobs.learning.scorers.{name}"
    for name in (
        "Chain",
        "Columns",
        "EstimatorScorer",
        "Kernel",
        "Linear",
        "Margin",
        "Neighbours",
        "Scaling",
        "ShrinkDirections",
        "SideBySide",
        "Stretch",
        "Trees",
        "WeightedSum",
    )
]


def save_model(model: Model, path: Path) -> None:
    """Write a model to the file `path`."""
    import_skops().dump(_encode_model(model), path)


def list_untrusted_types(value: object) -> list[str]:
    """Return the types in `value` that `load_model` would refuse by default."""
    skops = import_skops()
    return sorted(set(skops.get_untrusted_types(data=skops.dumps(value))) - set(TRUSTED_TYPES))


def load_model(location: Location, trusted: Sequence[str] = ()) -> Model:
    """Read a model without running code from its file.

    Parameters
    ----------
    location : str or path-like
        A model file, or the directory that holds model.skops.
    trusted : sequence of str
        Further types to allow, such as the class of a user's estimator. The environment variable
        DERMASCALE_TRUSTED_TYPES adds to them, with commas between the names.

    Returns
    -------
    Model

    Raises
    ------
    ModelError
        If the file is missing or damaged, has a later format, or holds an untrusted type.
    """
    path = find_model_file(location)
    if not path.is_file():
        raise ModelError(
            f"--model {location} holds no {MODEL_FILENAME}. Name the --out directory of jobs.train."
        )
    skops = import_skops()
    trusted_types = [
        *TRUSTED_TYPES,
        *trusted,
        *os.environ.get(TRUSTED_TYPES_VARIABLE, "").replace(",", " ").split(),
    ]
    try:
        content = skops.load(path, trusted=trusted_types)
        if content["format"] <= FORMAT_VERSION:
            return _decode_model(content)
    except skops.exceptions.UntrustedTypesFoundException:
        untrusted_types = sorted(set(skops.get_untrusted_types(file=path)) - set(trusted_types))
        raise ModelError(
            f"{path} was not loaded, because it holds types that are not trusted: "
            f"{', '.join(untrusted_types)}. If a later release of Dermascale wrote it, upgrade. If they "
            f"belong to your own estimator and you trust the file, list them in {TRUSTED_TYPES_VARIABLE}."
        ) from None
    except Exception as error:
        raise ModelError(
            f"{path} is damaged or is not a Dermascale model ({error!r}). Copy or train it again."
        ) from error
    raise ModelError(f"{path} has format {content['format']}, from a later release. Upgrade Dermascale.")


def find_model_file(location: Location) -> Path:
    """Return the file that `--model` refers to, which need not exist."""
    path = Path(location).expanduser()
    return path if path.is_file() else path / MODEL_FILENAME


def _encode_model(model: Model) -> dict[str, Any]:
    classifier = model.classifier
    calibration = classifier.calibration
    keys = model.training_keys
    manifest = {
        "columns": model.columns,
        "settings": model.extraction_settings,
        "recipes": model.recipes,
        "about": model.training_summary,
        "classes": model.target.class_names,
        "class_priors": classifier.class_priors.tolist(),
        "calibration": [calibration.slope, calibration.intercepts.tolist(), classifier.threshold],
        "operating_thresholds": list(classifier.operating_thresholds.items()),
        "covariates": {covariate.name: covariate.level_frequencies for covariate in model.covariates},
    }
    return {
        "format": FORMAT_VERSION,
        "manifest": json.dumps(manifest),
        "scorer": classifier.scorer,
        "identities": {
            "owners": keys.key_rows,
            "keys": keys.keys,
            "of_patient": keys.is_patient_key,
            "hashes": keys.hashes,
            "thumbnails": keys.thumbnails,
            "keypoints": keys.keypoints,
        },
        "alias_sources": keys.alias_sources,
        "extras": model.extras,
    }


def _decode_model(content: dict[str, Any]) -> Model:
    manifest = json.loads(content["manifest"])
    if content["format"] == 1:
        manifest = _upgrade_manifest(manifest)
    slope, intercepts, threshold = manifest["calibration"]
    calibration = Calibration(slope, np.array(intercepts))
    identities = content["identities"]
    return Model(
        classifier=Classifier(
            content["scorer"],
            calibration,
            threshold,
            np.array(manifest["class_priors"]),
            dict(manifest["operating_thresholds"]),
        ),
        target=Target(manifest["settings"]["task"], tuple(manifest["classes"])),
        columns=manifest["columns"],
        extraction_settings=manifest["settings"],
        recipes=manifest["recipes"],
        training_summary=manifest["about"],
        training_keys=GroupingKeys(
            key_rows=identities["owners"],
            keys=identities["keys"],
            is_patient_key=identities["of_patient"],
            hashes=identities["hashes"],
            thumbnails=identities["thumbnails"],
            alias_sources=content.get("alias_sources", []),
            keypoints=identities.get("keypoints", {}),
        ),
        covariates=tuple(Covariate(*item) for item in manifest["covariates"].items()),
        extras=content.get("extras", {}),
    )


def _upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Convert the manifest of format 1, which has two classes and no covariates."""
    slope, intercept, threshold = manifest["calibration"]
    counts = manifest["about"]["cv"]
    prevalence = counts["positives"] / counts["images"]
    return manifest | {
        "classes": TARGETS[manifest["settings"]["task"]].class_names,
        "class_priors": [1 - prevalence, prevalence],
        "calibration": [slope, [0.0, intercept], threshold],
        "operating_thresholds": [],
        "covariates": {},
    }


def import_skops() -> ModuleType:
    """Import skops.io without scikit-learn's torch, dask and cupy adapters, which take two seconds."""
    adapters = (f"sklearn.externals.array_api_compat.{library}" for library in ("torch", "dask", "cupy"))
    blocked_modules = [name for name in adapters if name not in sys.modules]
    sys.modules.update(dict.fromkeys(blocked_modules))  # type: ignore[arg-type]
    try:
        import skops.io
    finally:
        for name in blocked_modules:
            del sys.modules[name]
    return skops.io
