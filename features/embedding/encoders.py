"""Encoders that installed packages provide through an entry point."""

import hashlib
from importlib.metadata import entry_points
from typing import Any

from features.embedding.weights import summarize_error
from features.errors import Unavailable

ENTRY_POINT_GROUP = "dermascale.encoders"
_MODEL_PREFIX = "encoder:"


def is_encoder(model: str) -> bool:
    """Return whether the `model` setting names an entry point, as in ``encoder:panderm``."""
    return model.startswith(_MODEL_PREFIX)


def hash_encoder(model: str) -> str:
    """Return a digest of the encoder's parameters and ``version`` attribute. Raises `Unavailable`."""
    return _load_encoder(model)[1]


def load_pinned_encoder(model: str, weights_id: str) -> Any:
    """Return a new instance of the encoder's ``torch.nn.Module``. Raises `Unavailable`."""
    module, actual_weights_id = _load_encoder(model)
    if actual_weights_id != weights_id:
        raise Unavailable(
            f"the embedding model {model!r} has other parameters than at the start of the run; "
            "install the same weights on every worker, and leave no parameter randomly initialized"
        )
    return module


def _load_encoder(model: str) -> tuple[Any, str]:
    # A store or a saved model can supply `model`, so it selects only among installed entry points.
    name = model.removeprefix(_MODEL_PREFIX)
    encoders = entry_points(group=ENTRY_POINT_GROUP)
    if name not in encoders.names:
        raise Unavailable(
            f"no installed package has an entry point {name!r} in the group {ENTRY_POINT_GROUP} "
            f"(installed: {', '.join(sorted(encoders.names)) or 'none'}); install it on every worker"
        )
    try:
        module = encoders[name].load()()
        return module, _hash_module(module)
    except Exception as error:
        raise Unavailable(
            f"cannot load the embedding model {model!r} ({summarize_error(error)}); "
            "its entry point must be a function without parameters that returns a torch.nn.Module"
        ) from error


def _hash_module(module: Any) -> str:
    import torch

    digest = hashlib.sha256(repr(getattr(module, "version", None)).encode())
    for name, tensor in sorted(module.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.cpu().flatten().contiguous().view(torch.uint8).numpy())
    return f"sha256:{digest.hexdigest()}"
