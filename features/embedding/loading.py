"""Selects the library and the device for a model, and loads it once in each process."""

import json
import logging
import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np

from features.embedding import encoders, gpus, weights
from features.embedding.network import Network, Preprocessing
from features.embedding.onnx_network import OnnxNetwork
from features.embedding.settings import Settings
from features.errors import Unavailable

ModelFormat = Literal["dinov2", "transformers", "timm", "onnx", "encoder"]

_MAX_CACHED_NETWORKS = 8
_EXTRAS = {"transformers": "embedding", "timm": "timm"}
_loading_lock = threading.Lock()


@dataclass(frozen=True)
class _NetworkKey:
    model: str
    weights_id: str
    depth: float
    resolution: int
    precision: str
    gpu_index: int | None = None

    @classmethod
    def from_settings(cls, settings: Settings, weights_id: str) -> "_NetworkKey":
        return cls(settings.model, weights_id, settings.depth, settings.resolution, settings.precision)


def load_network(settings: Settings, weights_id: str) -> Network:
    """Return the network with the pinned weights, on this process's GPU if it has one.

    Raises `Unavailable` if the network cannot be loaded or does not run at ``settings.resolution``.
    """
    key = _NetworkKey.from_settings(settings, weights_id)
    with _loading_lock:
        is_cpu_only = settings.precision == "int8" or weights.is_onnx_file(settings.model)
        if not is_cpu_only and (slot := gpus.get_process_gpu_slot()):
            key = replace(key, gpu_index=slot.gpu_index)
        return _load_cached_network(key)


def probe_token_width(settings: Settings, weights_id: str) -> int:
    """Return the token width. Raises `Unavailable` unless the network runs and is deterministic."""
    # The client probes on the CPU, so that it occupies no GPU slot.
    with _loading_lock:
        network = _load_cached_network(_NetworkKey.from_settings(settings, weights_id))
    images = _make_probe_images(settings.resolution)
    if not np.allclose(network.run_model(images), network.run_model(images), atol=1e-3):
        raise Unavailable(
            f"the embedding model {settings.model!r} returns different tokens for the same image, "
            "as masked autoencoders do; choose a deterministic model"
        )
    return network.token_width


def check_model_supported(settings: Settings, weights_id: str) -> None:
    """Raise `Unavailable` unless the installed packages can run the model at ``settings.precision``."""
    _select_format(_NetworkKey.from_settings(settings, weights_id))


@lru_cache(maxsize=_MAX_CACHED_NETWORKS)
def _load_cached_network(key: _NetworkKey) -> Network:
    try:
        return _load_checked_network(key)
    except Unavailable as error:
        if key.gpu_index is None:
            raise
        reason = weights.summarize_error(error.__cause__ or error)
    # Other programs may hold the GPU's memory. An error that is not the GPU's recurs on the CPU.
    network = _load_checked_network(replace(key, gpu_index=None))
    logging.getLogger("dermascale.features").warning(
        "The embedding model %s runs on the CPU, because it failed on GPU %d: %s",
        key.model,
        key.gpu_index,
        reason,
    )
    return network


def _load_checked_network(key: _NetworkKey) -> Network:
    model_format = _select_format(key)
    try:
        network = _read_network(key, model_format)
    except Unavailable:
        raise
    except Exception as error:
        raise Unavailable(
            f"cannot load the embedding model {key.model!r} ({weights.summarize_error(error)}); "
            "use an undamaged image model that runs without remote code"
        ) from error
    try:
        network.token_width = network.run_model(_make_probe_images(key.resolution)).shape[-1]
    except Exception as error:
        raise Unavailable(
            f"the embedding model {key.model!r} cannot run at resolution={key.resolution} "
            f"({weights.summarize_error(error)}); change the model or the resolution"
        ) from error
    return network


def _select_format(key: _NetworkKey) -> ModelFormat:
    model_format = _detect_format(key)
    precisions = {"dinov2": ("float32", "int8"), "onnx": ("float32",)}.get(
        model_format, ("float32", "bfloat16")
    )
    if key.precision not in precisions:
        raise Unavailable(
            f"the embedding model {key.model!r} cannot run with precision={key.precision!r}; "
            f"use {' or '.join(precisions)}"
        )
    if model_format in _EXTRAS and (
        missing := [name for name in ("torch", model_format) if not find_spec(name)]
    ):
        raise Unavailable(
            f"the embedding model {key.model!r} with precision={key.precision!r} "
            f"requires {', '.join(missing)}; "
            f'in the Dermascale source directory, run: pip install ".[{_EXTRAS[model_format]}]"'
        )
    return model_format


def _detect_format(key: _NetworkKey) -> ModelFormat:
    if encoders.is_encoder(key.model):
        return "encoder"
    if weights.is_onnx_file(key.model):
        return "onnx"
    config = _read_config(weights.locate_model(key.model, key.weights_id))
    if "architecture" in config and "pretrained_cfg" in config:
        return "timm"
    needs_torch = key.precision == "bfloat16" or key.gpu_index is not None
    return "dinov2" if _is_standard_dinov2(config) and not needs_torch else "transformers"


def _is_standard_dinov2(config: dict[str, Any]) -> bool:
    """Return whether `features.embedding.dinov2_graph` implements the configured architecture."""
    expected = {"model_type": "dinov2", "hidden_act": "gelu", "qkv_bias": True, "use_swiglu_ffn": False}
    return expected.items() <= config.items()


def _read_config(directory: Path) -> dict[str, Any]:
    path = directory / "config.json"
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise Unavailable(f"cannot load {path} ({error}); restore it from the original model") from error


def _read_network(key: _NetworkKey, model_format: ModelFormat) -> Network:
    if model_format == "onnx":
        path = weights.locate_model(key.model, key.weights_id)
        return OnnxNetwork(path, Preprocessing.from_directory(path.parent))
    if model_format == "dinov2":
        from features.embedding.dinov2_graph import build_dinov2_model

        directory = weights.locate_model(key.model, key.weights_id)
        model = build_dinov2_model(
            directory,
            _read_config(directory),
            key.depth,
            key.resolution,
            is_quantized=key.precision == "int8",
        )
        return OnnxNetwork(model, Preprocessing.from_directory(directory))
    from features.embedding.torch_network import TorchNetwork

    module, preprocessing = _read_torch_module(key, model_format)
    return TorchNetwork(module, preprocessing, key.precision, key.resolution, key.gpu_index)


def _read_torch_module(key: _NetworkKey, model_format: ModelFormat) -> tuple[Any, Preprocessing]:
    import torch

    dtype = getattr(torch, key.precision)
    if model_format == "encoder":
        return encoders.load_pinned_encoder(key.model, key.weights_id).to(dtype), Preprocessing()
    directory = weights.locate_model(key.model, key.weights_id)
    if model_format == "timm":
        from features.embedding.timm_model import read_timm_model

        module, preprocessing = read_timm_model(directory, key.depth, key.resolution)
        return module.to(dtype), preprocessing
    from features.embedding.transformers_model import read_transformers_model

    return read_transformers_model(directory, key.depth, dtype), Preprocessing.from_directory(directory)


def _make_probe_images(resolution: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (1, resolution, resolution, 3), np.uint8)
