"""Tiny models that need no PyTorch."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

from features import embedding

WIDTH = 32


def provision_model(model, **overrides):
    return embedding.provision(
        embedding.Settings(model=str(model), **{"resolution": 56, "views": "crop,frame", **overrides})
    )


def save_numpy_dinov2(directory):
    """Save a DINOv2 with one layer and random weights."""
    layer = "encoder.layer.0"
    weight_shapes = {
        "embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14),
        **{f"{layer}.attention.attention.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")},
        **{f"{layer}.{name}": (WIDTH, WIDTH) for name in ("attention.output.dense", "mlp.fc1", "mlp.fc2")},
        **{f"{layer}.norm{index}": (WIDTH,) for index in (1, 2)},
    }
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 26, WIDTH),
        **{f"{layer}.layer_scale{index}.lambda1": (WIDTH,) for index in (1, 2)},
        **{f"{name}.weight": shape for name, shape in weight_shapes.items()},
        **{f"{name}.bias": (WIDTH,) for name in weight_shapes},
    }
    rng = np.random.default_rng(0)
    tensors = {
        name: rng.normal(0, 0.02 if len(shape) == 4 else 0.4, shape).astype("f4")
        for name, shape in shapes.items()
    }
    save_file(tensors, directory / "model.safetensors")
    config = {
        "model_type": "dinov2",
        "hidden_act": "gelu",
        "qkv_bias": True,
        "use_swiglu_ffn": False,
        "hidden_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "layer_norm_eps": 1e-6,
    }
    (directory / "config.json").write_text(json.dumps(config))
    return directory


def save_onnx_encoder(path, weight, output_shape):
    """Save one convolution of a 56 x 56 input, with its weights in an external file."""
    nodes = [
        helper.make_node("Conv", ["image", "weight"], ["map"], strides=weight.shape[2:]),
        helper.make_node("Reshape", ["map", "shape"], ["output"]),
    ]
    graph = helper.make_graph(
        nodes,
        "encoder",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, 56, 56))],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weight, "weight"), numpy_helper.from_array(np.array(output_shape), "shape")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    path.with_name("weights.data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.data")
    return path
