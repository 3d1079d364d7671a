"""The interface of an image network, independent of the runtime that executes it."""

import json
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np

TOKEN_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class Preprocessing:
    """The conversion of RGB values in [0, 1] to a network's input. The defaults are those of ImageNet."""

    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    is_bgr: bool = False

    @classmethod
    def from_directory(cls, directory: Path) -> "Preprocessing":
        """Read the directory's ``preprocessor_config.json``, if it has one."""
        path = directory / "preprocessor_config.json"
        config = json.loads(path.read_bytes()) if path.exists() else {}
        if config.get("do_flip_channel_order"):  # MobileViT, which has no normalization.
            return cls(mean=(0, 0, 0), std=(1, 1, 1), is_bgr=True)
        std = config.get("image_std", cls.std)
        if config.get("include_top"):  # EfficientNet divides by the standard deviation twice.
            std = [value**2 for value in std]
        return cls(config.get("image_mean", cls.mean), std)


class Network(ABC):
    """A pretrained network that converts square images to tokens.

    Attributes
    ----------
    batch_size : int
        Maximum number of images in one call. It is 1 on a CPU, where batching is no faster and where the
        rounding of matrix products depends on the batch size.
    token_width : int
        Set by `features.embedding.loading.load_network`.
    """

    batch_size = 1
    token_width: int

    @abstractmethod
    def run_model(self, images: np.ndarray) -> np.ndarray:
        """Return tokens with mean 0 and variance 1, in an array of shape (count, token_count, width)."""

    def compute_tokens(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run the network and separate its class token from its patch tokens.

        Parameters
        ----------
        images : ndarray of shape (count, resolution, resolution, 3), uint8
            RGB images.

        Returns
        -------
        class_tokens : ndarray of shape (count, token_width), float32
            The mean patch token if the network has no class token.
        patch_tokens : ndarray of shape (count, grid_size, grid_size, token_width), float32
        """
        tokens = self.run_model(images)
        # The class token and any register tokens precede the square grid of patch tokens.
        grid_size = math.isqrt(tokens.shape[1])
        patch_count = grid_size**2
        class_tokens = tokens[:, 0] if tokens.shape[1] > patch_count else tokens.mean(axis=1)
        return class_tokens, tokens[:, -patch_count:].reshape(len(tokens), grid_size, grid_size, -1)


def convert_to_tokens(output: np.ndarray) -> np.ndarray:
    """Convert tokens, a channels-first feature map or one vector per image to (count, token_count, width).

    A PyTorch tensor is also accepted.
    """
    if output.ndim == 3:
        return output
    if output.ndim not in (2, 4):
        raise ValueError(f"the output has shape {tuple(output.shape)}; expected 2, 3 or 4 dimensions")
    return output.reshape(*output.shape[:2], -1).swapaxes(1, 2)


def count_used_layers(depth: float, layer_count: int) -> int:
    """Return the number of layers or stages that the `depth` setting selects."""
    return max(1, round(depth * layer_count))
