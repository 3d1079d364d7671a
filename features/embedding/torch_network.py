"""A network that PyTorch executes, on the CPU or on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from features.embedding.network import TOKEN_NORM_EPSILON, Network, Preprocessing, convert_to_tokens

_MAX_GPU_BATCH_SIZE = 32
_MAX_GPU_BATCH_PIXELS = 32 * 224**2


class TorchNetwork(Network):
    """A PyTorch module from normalized pixels of shape (count, 3, resolution, resolution) to one tensor."""

    def __init__(
        self,
        module: torch.nn.Module,
        preprocessing: Preprocessing,
        precision: str,
        resolution: int,
        gpu_index: int | None,
    ) -> None:
        self._dtype = getattr(torch, precision)
        self._device = torch.device("cpu" if gpu_index is None else f"cuda:{gpu_index}")
        self._module = module.to(self._device).eval()
        self._mean = torch.tensor(preprocessing.mean, device=self._device)
        self._std = torch.tensor(preprocessing.std, device=self._device)
        self._is_bgr = preprocessing.is_bgr
        if gpu_index is not None:
            self.batch_size = max(1, min(_MAX_GPU_BATCH_SIZE, _MAX_GPU_BATCH_PIXELS // resolution**2))

    def run_model(self, images: np.ndarray) -> np.ndarray:
        # The batch size selects the GPU's kernels and hence the rounding, so all batches have one size.
        batch = np.zeros((self.batch_size, *images.shape[1:]), np.uint8)
        batch[: len(images)] = images[..., ::-1] if self._is_bgr else images
        with torch.inference_mode(), _use_reproducible_arithmetic():
            pixels = (torch.from_numpy(batch).to(self._device) / 255 - self._mean) / self._std
            output = self._module(pixels.permute(0, 3, 1, 2).to(self._dtype).contiguous())
            tokens = torch.as_tensor(convert_to_tokens(output[: len(images)])).float()
            tokens = torch.nn.functional.layer_norm(tokens, tokens.shape[-1:], eps=TOKEN_NORM_EPSILON)
            return tokens.cpu().numpy()


@contextmanager
def _use_reproducible_arithmetic() -> Iterator[None]:
    """The rounding of sums depends on the thread count, and cuDNN by default rounds its inputs to TF32."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_num_threads(thread_count)
