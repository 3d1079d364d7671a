"""A network that ONNX Runtime executes on the CPU."""

from pathlib import Path

import numpy as np

from features.embedding.network import TOKEN_NORM_EPSILON, Network, Preprocessing, convert_to_tokens
from features.embedding.onnx_session import create_session


class OnnxNetwork(Network):
    """An ONNX model with one input, of shape (1, 3, resolution, resolution). Its first output is used."""

    def __init__(self, model: bytes | Path, preprocessing: Preprocessing) -> None:
        self._session = create_session(model)
        self._input_name = self._session.get_inputs()[0].name
        self._output_name = self._session.get_outputs()[0].name
        self._mean = np.array(preprocessing.mean, np.float32).reshape(-1, 1, 1)
        self._std = np.array(preprocessing.std, np.float32).reshape(-1, 1, 1)
        self._is_bgr = preprocessing.is_bgr

    def run_model(self, images: np.ndarray) -> np.ndarray:
        images = images[..., ::-1] if self._is_bgr else images
        pixels = (
            np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) / 255 - self._mean
        ) / self._std
        (output,) = self._session.run([self._output_name], {self._input_name: pixels})
        tokens = convert_to_tokens(output).astype(np.float32)
        tokens -= tokens.mean(axis=-1, keepdims=True)
        return tokens / np.sqrt(np.square(tokens).mean(axis=-1, keepdims=True) + TOKEN_NORM_EPSILON)
