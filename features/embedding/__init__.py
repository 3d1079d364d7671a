"""The ``embedding`` family: pooled tokens of a pretrained image network.

Only `provision` and `compute_batch` require the model's files.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from features.embedding import weights
from features.embedding.settings import Pin, Settings
from features.errors import Unavailable

if TYPE_CHECKING:
    import numpy as np

    from features.lesion import Lesion

__all__ = ["LOCATIONS", "VERSION", "WARM_UP", "Settings", "columns", "compute_batch", "identity", "provision"]

VERSION = 1
LOCATIONS = frozenset({"model", "revision", "pin"})
"""These settings only locate the weights. `identity` puts the weights' hash in the fingerprint instead."""
WARM_UP = False
"""The family has no kernels to compile."""


def columns(settings: Settings) -> list[str]:
    """Return the column names, ordered by view, then pool, then token dimension."""
    width = _get_valid_pin(settings).width
    return [
        f"{view}_{pool}_{dimension:03}"
        for view in settings.views
        for pool in settings.pools
        for dimension in range(width)
    ]


def identity(settings: Settings) -> dict[str, str]:
    """Return the commit or hash of the pinned weights."""
    return {"weights": _get_valid_pin(settings).weights}


def provision(settings: Settings) -> Settings:
    """Download the model unless it is cached, and return settings that pin its weights and token width.

    Raises `Unavailable` if the model cannot be obtained or run, or requires an extra that is not installed.
    """
    from features.embedding import encoders, loading

    pin = settings.pin
    model = settings.model
    if encoders.is_encoder(model):
        weights_id = encoders.hash_encoder(model)
    elif weights.is_local_model(model):
        path = Path(model).expanduser().absolute()
        model = str(path)
        weights_id = weights.hash_local_model(path)
    else:
        is_pinned = pin.model == model and pin.revision == settings.revision
        revision = pin.weights if is_pinned else settings.revision or "main"
        weights_id = weights.download_model(model, revision).name
    settings = settings.model_copy(update={"model": model})
    if weights_id == pin.weights and settings.depth == pin.depth:
        loading.check_model_supported(settings, weights_id)
        width = pin.width
    else:
        width = loading.probe_token_width(settings, weights_id)
    pin = Pin(model=model, revision=settings.revision, depth=settings.depth, weights=weights_id, width=width)
    return settings.model_copy(update={"pin": pin})


def compute_batch(lesions: Sequence[Lesion], settings: Settings) -> np.ndarray:
    """Return the embeddings, with shape (lesion_count, column_count)."""
    from features.embedding.loading import load_network
    from features.embedding.views import embed_lesions

    return embed_lesions(lesions, load_network(settings, _get_valid_pin(settings).weights), settings)


def _get_valid_pin(settings: Settings) -> Pin:
    pin = settings.pin
    if (pin.model, pin.revision, pin.depth) != (settings.model, settings.revision, settings.depth):
        raise Unavailable(
            f"the embedding model {settings.model!r} has not been downloaded with "
            f"revision={settings.revision!r} and depth={settings.depth}; "
            "run `python -m jobs.extract` with these settings first"
        )
    return pin
