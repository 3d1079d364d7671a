"""Tests that require the `timm` extra. They use timm's smallest architectures with random weights."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from features import embedding
from features.embedding.loading import load_network
from features.errors import Unavailable
from tests.features.embedding.models import provision_model

timm = pytest.importorskip("timm")
torch = pytest.importorskip("torch")


def save_model(directory, architecture, **model_args):
    model = timm.create_model(architecture, **model_args).eval()
    model.pretrained_cfg |= {"mean": (0.1, 0.2, 0.3), "std": (1, 2, 4)}
    timm.models._hub.save_for_hf(model, directory, model_args=model_args, safe_serialization=True)
    return model


@pytest.mark.parametrize(
    ("architecture", "resolution", "model_args"),
    [
        ("test_convnext", 64, {}),
        ("test_efficientnet", 64, {}),
        ("test_vit", 160, {}),
        ("swin_tiny_patch4_window7_224", 224, {"embed_dim": 6, "depths": [1, 1, 1, 1]}),
    ],
)
def test_tokens_match_intermediate_feature_map(tmp_path, architecture, resolution, model_args):
    model = save_model(tmp_path, architecture, **model_args)
    settings = provision_model(tmp_path, resolution=resolution, depth=0.5)
    images = np.random.default_rng(0).integers(0, 256, (1, resolution, resolution, 3), np.uint8)
    _, patch_tokens = load_network(settings, settings.pin.weights).compute_tokens(images)

    pixels = torch.tensor((images / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4]).float().permute(0, 3, 1, 2)
    feature_maps = model.forward_intermediates(pixels, intermediates_only=True)
    expected = feature_maps[round(len(feature_maps) / 2) - 1].permute(0, 2, 3, 1)
    expected = torch.nn.functional.layer_norm(expected, expected.shape[-1:]).detach().numpy()
    assert patch_tokens == pytest.approx(expected, abs=1e-3)


def test_transformer_runs_at_another_resolution(tmp_path, lesions):
    save_model(tmp_path, "test_vit")
    settings = provision_model(tmp_path, resolution=64)
    assert embedding.compute_batch(lesions, settings).shape == (5, len(embedding.columns(settings)))


def test_missing_tensors_are_rejected(tmp_path):
    save_model(tmp_path, "test_efficientnet")
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["conv_stem.weight"]
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(Unavailable, match="cannot load"):
        provision_model(tmp_path)
