"""Reads an image model with the transformers library."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModel
from transformers.utils import logging as transformers_logging

from features.embedding.network import count_used_layers


class _HiddenStateModule(torch.nn.Module):
    """Returns the hidden state with `layer_index`, or if that is None, the one at a fraction `depth`."""

    def __init__(self, model: torch.nn.Module, layer_index: int | None, depth: float) -> None:
        super().__init__()
        self._model = model
        self._layer_index = layer_index
        self._depth = depth
        self._forward_options = {"output_hidden_states": True}
        if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            self._forward_options["interpolate_pos_encoding"] = True

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        hidden_states = self._model(pixel_values=pixels, **self._forward_options).hidden_states
        last_index = len(hidden_states) - 1
        # Some architectures do not report the state before their first stage.
        return hidden_states[min(self._layer_index or count_used_layers(self._depth, last_index), last_index)]


def read_transformers_model(directory: Path, depth: float, dtype: torch.dtype) -> torch.nn.Module:
    """Return a module that computes the vision model's hidden state at `depth`."""
    with _suppress_transformers_output():
        config = AutoConfig.from_pretrained(directory, trust_remote_code=False, local_files_only=True)
        vision_config = getattr(config, "vision_config", config)
        layer_index = None
        if hasattr(vision_config, "depths"):
            layer_index = count_used_layers(depth, len(vision_config.depths))
        elif hasattr(vision_config, "num_hidden_layers") and hasattr(vision_config, "num_attention_heads"):
            layer_index = count_used_layers(depth, vision_config.num_hidden_layers)
            # Not building the later layers saves their time and memory.
            vision_config.num_hidden_layers = layer_index
        model, loading_info = AutoModel.from_pretrained(
            directory,
            config=config,
            dtype=dtype,
            use_safetensors=True,
            attn_implementation=None,  # A config can name a kernel that would be downloaded and run.
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
    # transformers initializes missing weights randomly. Only the pooler's do not affect the tokens.
    if missing_keys := sorted(key for key in loading_info["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"the weights are missing the tensor {missing_keys[0]}")
    model = getattr(model, "vision_model", model)
    if "pixel_values" not in inspect.signature(model.forward).parameters:
        raise ValueError("the model does not accept images")
    return _HiddenStateModule(model, layer_index, depth)


@contextmanager
def _suppress_transformers_output() -> Iterator[None]:
    """Otherwise every worker prints a progress bar and a list of the unused layers."""
    verbosity = transformers_logging.get_verbosity()
    had_progress_bar = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if had_progress_bar:
            transformers_logging.enable_progress_bar()
