"""The public Python API of Dermascale. Each name is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from jobs import __version__

_COMMAND_NAMES = (
    "audit",
    "compare",
    "demo",
    "erase",
    "evaluate",
    "explain",
    "export",
    "extract",
    "ingest",
    "predict",
    "recalibrate",
    "segment",
    "status",
    "train",
)
_ERROR_NAMES = ("ConfigError", "ModelError", "OverwriteError", "SourceError", "UserError")
_EXPORTS = {
    **{name: f"jobs.{name}:{name}" for name in _COMMAND_NAMES},
    **{name: f"jobs.errors:{name}" for name in _ERROR_NAMES},
    "open_dataset": "jobs.dataset:open_dataset",
    "FeatureExtractor": "jobs.api.transformer:FeatureExtractor",
    "load_model": "jobs.api.trained_model:load_model",
    "TrainedModel": "jobs.api.trained_model:TrainedModel",
    "PredictionWarning": "jobs.api.trained_model:PredictionWarning",
    "read_dataframe": "jobs.api.store_readers:read_dataframe",
    "read_images": "jobs.api.store_readers:read_images",
    "StoredImage": "jobs.api.images:StoredImage",
    "register_family": "features.registry:register_family",
    "extract_features": "features:extract",
    "superpixel_graph": "features:superpixel_graph",
    "warm_up": "features:warm_up",
    "InvalidImageError": "features.errors:InvalidImageError",
    "NoLesion": "features.errors:NoLesion",
    "Unavailable": "features.errors:Unavailable",
    "Lesion": "features.lesion:Lesion",
    "Section": "features.section:Section",
    "kernel": "features.kernels:kernel",
}

__all__ = [
    "ConfigError",
    "FeatureExtractor",
    "InvalidImageError",
    "Lesion",
    "ModelError",
    "NoLesion",
    "OverwriteError",
    "PredictionWarning",
    "Section",
    "SourceError",
    "StoredImage",
    "TrainedModel",
    "Unavailable",
    "UserError",
    "__version__",
    "audit",
    "compare",
    "demo",
    "erase",
    "evaluate",
    "explain",
    "export",
    "extract",
    "extract_features",
    "ingest",
    "kernel",
    "load_model",
    "open_dataset",
    "predict",
    "read_dataframe",
    "read_images",
    "recalibrate",
    "register_family",
    "segment",
    "status",
    "superpixel_graph",
    "train",
    "warm_up",
]

if TYPE_CHECKING:
    from features import extract as extract_features
    from features import superpixel_graph, warm_up
    from features.errors import InvalidImageError, NoLesion, Unavailable
    from features.kernels import kernel
    from features.lesion import Lesion
    from features.registry import register_family
    from features.section import Section
    from jobs.api.images import StoredImage
    from jobs.api.store_readers import read_dataframe, read_images
    from jobs.api.trained_model import PredictionWarning, TrainedModel, load_model
    from jobs.api.transformer import FeatureExtractor
    from jobs.audit import audit
    from jobs.compare import compare
    from jobs.dataset import open_dataset
    from jobs.demo import demo
    from jobs.erase import erase
    from jobs.errors import ConfigError, ModelError, OverwriteError, SourceError, UserError
    from jobs.evaluate import evaluate
    from jobs.explain import explain
    from jobs.export import export
    from jobs.extract import extract
    from jobs.ingest import ingest
    from jobs.predict import predict
    from jobs.recalibrate import recalibrate
    from jobs.segment import segment
    from jobs.status import status
    from jobs.train import train
else:

    def __getattr__(name: str) -> object:
        if name not in _EXPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module_name, _, attribute_name = _EXPORTS[name].partition(":")
        return getattr(import_module(module_name), attribute_name)


def __dir__() -> list[str]:
    return __all__
