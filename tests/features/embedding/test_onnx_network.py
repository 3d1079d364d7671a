"""The models that ONNX Runtime executes: DINOv2 from its weights, and a user's ONNX file."""

import json
import os
import sys

import numpy as np
import pytest

from features import embedding
from features.embedding import gpus
from features.embedding.views import extract_view
from features.errors import Unavailable
from tests.features.embedding.models import WIDTH, provision_model, save_numpy_dinov2, save_onnx_encoder


@pytest.fixture(autouse=True)
def _hide_extras(monkeypatch):
    monkeypatch.setattr(gpus, "get_process_gpu_slot", lambda: None)
    for name in ("torch", "transformers", "timm"):
        monkeypatch.setitem(sys.modules, name, None)


def make_weight(patch_size):
    return np.random.default_rng(0).normal(size=(4, 3, patch_size, patch_size)).astype(np.float32)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_dinov2_values_do_not_depend_on_batch_or_order(tmp_path, lesions, precision):
    settings = provision_model(save_numpy_dinov2(tmp_path), precision=precision)
    values = embedding.compute_batch(lesions, settings)
    assert np.unique(values, axis=0).shape == (5, 4 * WIDTH)
    assert np.array_equal(values[:1:-1], embedding.compute_batch(lesions[:1:-1], settings))


def test_int8_approximates_float32(tmp_path, lesions):
    save_numpy_dinov2(tmp_path)
    exact = embedding.compute_batch(lesions, provision_model(tmp_path))
    quantized = embedding.compute_batch(lesions, provision_model(tmp_path, precision="int8"))
    assert 1e-4 < np.abs(quantized - exact).max() < 0.1


def test_missing_runtime_names_the_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(Unavailable, match="pip install onnxruntime"):
        provision_model(save_numpy_dinov2(tmp_path))


def test_telemetry_is_disabled(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    provision_model(save_numpy_dinov2(tmp_path))  # Imports the runtime.
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    provision_model(tmp_path, resolution=28)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@pytest.mark.parametrize(
    ("config", "precision", "message"),
    [
        ({"model_type": "resnet"}, "float32", r'requires torch, transformers.*pip install "\.\[embedding\]"'),
        ({"architecture": "resnet18", "pretrained_cfg": {}}, "float32", r'pip install "\.\[timm\]"'),
        ({"model_type": "resnet"}, "int8", "cannot run with precision='int8'"),
        (5, "float32", r"cannot load .*config\.json"),
    ],
)
def test_unsupported_model_error_gives_remedy(tmp_path, config, precision, message):
    (save_numpy_dinov2(tmp_path) / "config.json").write_text(json.dumps(config))
    with pytest.raises(Unavailable, match=message):
        provision_model(tmp_path, precision=precision)


@pytest.mark.parametrize(("patch_size", "output_shape"), [(14, (1, 4, 4, 4)), (56, (1, 4))])
def test_onnx_file_gives_its_normalized_output(tmp_path, lesions, patch_size, output_shape):
    weight = make_weight(patch_size)
    path = save_onnx_encoder(tmp_path / "encoder.onnx", weight, output_shape)
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_mean": [0.5, 0.4, 0.3], "image_std": [1, 2, 4]}'
    )
    values = embedding.compute_batch(lesions[:1], provision_model(path, views="frame", pools="class"))

    pixels = (extract_view(lesions[0], "frame", 56)[0] / 255 - [0.5, 0.4, 0.3]) / [1, 2, 4]
    patches = pixels.reshape(56 // patch_size, patch_size, -1, patch_size, 3)
    tokens = np.einsum("rycxi,oiyx->rco", patches, weight).reshape(-1, 4)
    tokens = (tokens - tokens.mean(1, keepdims=True)) / np.sqrt(tokens.var(1, keepdims=True) + 1e-5)
    assert values[0] == pytest.approx(tokens.mean(0), abs=1e-4)


def test_onnx_identity_covers_external_weights_but_not_file_name(tmp_path):
    path = save_onnx_encoder(tmp_path / "first.onnx", make_weight(14), (1, 4, 4, 4))
    identity = embedding.identity(provision_model(path))
    path = path.rename(tmp_path / "second.onnx")
    assert embedding.identity(provision_model(path)) == identity
    save_onnx_encoder(path, 2 * make_weight(14), (1, 4, 4, 4))
    assert embedding.identity(provision_model(path)) != identity


def test_unusable_onnx_file_is_rejected(tmp_path, lesions):
    path = save_onnx_encoder(tmp_path / "encoder.onnx", make_weight(14), (1, 4, 4, 4))
    with pytest.raises(Unavailable, match="cannot run at resolution=70"):
        embedding.compute_batch(lesions, provision_model(path).model_copy(update={"resolution": 70}))
    path.write_text("not a model")
    with pytest.raises(Unavailable, match="not a valid ONNX file"):
        provision_model(path)
    with pytest.raises(Unavailable, match="check its path"):
        provision_model(tmp_path / "absent.onnx")
