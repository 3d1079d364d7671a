"""Export of a trained network to the ONNX file that the package ships."""

import io
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from features.segmentation.network_input import INPUT_SIZE


def export_onnx(network: torch.nn.Module, path: Path) -> None:
    """Write the network with float16 convolution weights, which halves the file. Loading casts them back."""
    buffer = io.BytesIO()
    example_input = (torch.zeros(1, 3, INPUT_SIZE, INPUT_SIZE),)
    torch.onnx.export(network, example_input, buffer, opset_version=13, dynamo=False)
    model = onnx.load_from_string(buffer.getvalue())
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 4:
            name = tensor.name
            half_name = f"{name}.half"
            half_weights = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(half_weights, half_name))
            model.graph.node.insert(
                0, helper.make_node("Cast", [half_name], [name], to=onnx.TensorProto.FLOAT)
            )
    onnx.save(model, path)
