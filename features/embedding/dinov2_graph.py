"""Builds the ONNX graph of DINOv2 from its safetensors weights, so that it runs without PyTorch."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

from features.embedding.network import count_used_layers

_OPSET_VERSION = 20
_IR_VERSION = 9
_RUNTIME_DOMAIN = "com.microsoft"
# Without VNNI, x86 adds pairs of 8-bit products in 16 bits, which overflows for weights beyond this.
_MAX_QUANTIZED_WEIGHT = 64


def build_dinov2_model(
    directory: Path, config: Mapping[str, Any], depth: float, resolution: int, *, is_quantized: bool
) -> bytes:
    """Return a serialized ONNX model that computes the hidden state at `depth`.

    Parameters
    ----------
    directory : Path
        Contains the safetensors files, with the tensor names of transformers.
    config : mapping
        The contents of ``config.json``.
    depth : float
        Fraction of the layers to include.
    resolution : int
        The input has shape (1, 3, resolution, resolution).
    is_quantized : bool
        Whether the linear layers multiply 8-bit integers.
    """
    builder = _Dinov2Builder(directory, config, is_quantized)
    tokens = builder.embed_patches("pixels", resolution)
    for layer_index in range(count_used_layers(depth, config["num_hidden_layers"])):
        tokens = builder.add_layer(tokens, f"encoder.layer.{layer_index}")
    graph = builder.model.graph
    input_shape = (1, 3, resolution, resolution)
    graph.input.append(helper.make_tensor_value_info("pixels", TensorProto.FLOAT, input_shape))
    graph.output.append(helper.make_tensor_value_info(tokens, TensorProto.FLOAT, None))
    return builder.model.SerializeToString()


class _Dinov2Builder:
    """Appends nodes to `model`. Each method takes and returns the names of values in the graph."""

    def __init__(self, directory: Path, config: Mapping[str, Any], is_quantized: bool) -> None:
        self._config = config
        self._width = config["hidden_size"]
        self._is_quantized = is_quantized
        files = [safe_open(path, "numpy") for path in sorted(directory.glob("model*.safetensors"))]
        # A checkpoint with a classification head has a prefix on the backbone's tensors.
        self._tensor_locations = {
            key.removeprefix("dinov2."): (file, key) for file in files for key in list(file.keys())
        }
        self.model = helper.make_model(
            helper.make_graph([], "dinov2", [], []),
            opset_imports=[helper.make_opsetid("", _OPSET_VERSION), helper.make_opsetid(_RUNTIME_DOMAIN, 1)],
            ir_version=_IR_VERSION,
        )

    def embed_patches(self, pixels: str, resolution: int) -> str:
        weight, bias = self._read_parameters("embeddings.patch_embeddings.projection")
        patch_size = weight.shape[-1]
        patches = self._add_node("Conv", pixels, weight, bias, strides=[patch_size, patch_size])

        positions = self._read_tensor("embeddings.position_embeddings")[0]
        stored_grid_size = math.isqrt(len(positions) - 1)
        stored_grid = positions[1:].T.reshape(1, self._width, stored_grid_size, stored_grid_size)
        grid_shape = np.array([1, self._width, resolution // patch_size, resolution // patch_size], np.int64)
        patch_positions = self._add_node("Resize", stored_grid, "", "", grid_shape, mode="cubic")

        patches = self._reshape(self._add_node("Add", patches, patch_positions), 1, self._width, -1)
        patch_tokens = self._add_node("Transpose", patches, perm=[0, 2, 1])
        class_token = self._read_tensor("embeddings.cls_token") + positions[0]
        return self._add_node("Concat", class_token, patch_tokens, axis=1)

    def add_layer(self, tokens: str, name: str) -> str:
        attended = self._attend(self._normalize(tokens, f"{name}.norm1"), f"{name}.attention.attention")
        scale = self._read_tensor(f"{name}.layer_scale1.lambda1")
        tokens = self._add_node(
            "Add", tokens, self._project(attended, f"{name}.attention.output.dense", scale)
        )

        hidden = self._add_node(
            "Gelu", self._project(self._normalize(tokens, f"{name}.norm2"), f"{name}.mlp.fc1")
        )
        scale = self._read_tensor(f"{name}.layer_scale2.lambda1")
        return self._add_node("Add", tokens, self._project(hidden, f"{name}.mlp.fc2", scale))

    def _attend(self, tokens: str, name: str) -> str:
        head_count = self._config["num_attention_heads"]
        head_width = self._width // head_count

        def project_heads(projection: str, axis_order: list[int], scale: float = 1) -> str:
            projected = self._project(tokens, f"{name}.{projection}", scale)
            heads = self._reshape(projected, 1, -1, head_count, head_width)
            return self._add_node("Transpose", heads, perm=axis_order)

        queries = project_heads("query", [0, 2, 1, 3], scale=head_width**-0.5)
        keys = project_heads("key", [0, 2, 3, 1])
        values = project_heads("value", [0, 2, 1, 3])
        attention = self._add_node("Softmax", self._add_node("MatMul", queries, keys))
        heads = self._add_node("Transpose", self._add_node("MatMul", attention, values), perm=[0, 2, 1, 3])
        return self._reshape(heads, 1, -1, self._width)

    def _project(self, tokens: str, name: str, output_scale: np.ndarray | float = 1) -> str:
        """Add a linear layer, with `output_scale` folded into its parameters."""
        weight, bias = self._read_parameters(name)
        weight = weight.T * output_scale
        bias = bias * output_scale
        if not self._is_quantized:
            return self._add_node("Add", self._add_node("MatMul", tokens, weight), bias)
        steps = np.maximum(np.abs(weight).max(axis=0) / _MAX_QUANTIZED_WEIGHT, np.finfo(np.float32).tiny)
        integers = np.rint(weight / steps).astype(np.int8)
        return self._add_node(
            "DynamicQuantizeMatMul", tokens, integers, steps, "", bias, domain=_RUNTIME_DOMAIN
        )

    def _normalize(self, tokens: str, name: str) -> str:
        epsilon = float(self._config["layer_norm_eps"])
        return self._add_node("LayerNormalization", tokens, *self._read_parameters(name), epsilon=epsilon)

    def _reshape(self, value: str, *shape: int) -> str:
        return self._add_node("Reshape", value, np.array(shape, np.int64))

    def _add_node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Add a node whose inputs are value names or constants. An empty name omits an optional input."""
        graph = self.model.graph
        output_name = f"{operator}_{len(graph.node)}"
        input_names = []
        for index, value in enumerate(inputs):
            if isinstance(value, str):
                input_names.append(value)
            else:
                input_names.append(f"{output_name}_input_{index}")
                graph.initializer.append(numpy_helper.from_array(value, input_names[-1]))
        graph.node.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def _read_parameters(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self._read_tensor(f"{name}.weight"), self._read_tensor(f"{name}.bias")

    def _read_tensor(self, name: str) -> np.ndarray:
        if name not in self._tensor_locations:
            raise ValueError(f"the weights are missing the tensor {name}")
        file, key = self._tensor_locations[name]
        return file.get_tensor(key).astype(np.float32, copy=False)
