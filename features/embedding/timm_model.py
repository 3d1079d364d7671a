"""Reads an image model with the timm library."""

from pathlib import Path

import timm
import torch

from features.embedding.network import Preprocessing, count_used_layers


class _FeatureMapModule(torch.nn.Module):
    """Returns the only feature map of a timm feature extractor, with its channels first."""

    def __init__(self, extractor: torch.nn.Module) -> None:
        super().__init__()
        self._extractor = extractor
        self._is_channels_last = getattr(extractor, "output_fmt", None) == "NHWC"

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        (feature_map,) = self._extractor(pixels)
        return feature_map.permute(0, 3, 1, 2) if self._is_channels_last else feature_map


def read_timm_model(directory: Path, depth: float, resolution: int) -> tuple[torch.nn.Module, Preprocessing]:
    """Return a module that computes the output of the stage or block at `depth`, and its preprocessing."""
    # Without this file, timm would fall back to pickled weights.
    if not (directory / "model.safetensors").is_file():
        raise ValueError("a timm model requires its weights in one file, model.safetensors")
    source = f"local-dir:{directory}"
    # Only the complete model rejects missing tensors and lists all of its stages.
    model = timm.create_model(source, pretrained=True)
    config = model.pretrained_cfg
    stage_index = count_used_layers(depth, len(list(model.feature_info))) - 1
    del model
    size_options = {"img_size": resolution} if config.get("fixed_input_size") else {}
    extractor = timm.create_model(
        source, pretrained=True, features_only=True, out_indices=(stage_index,), **size_options
    )
    return _FeatureMapModule(extractor), Preprocessing(config["mean"], config["std"])
