"""Tests that require the `embedding` extra. They use tiny networks with random weights."""

import json
import shutil

import numpy as np
import pytest

from features import embedding, extract
from features.embedding import Settings, gpus
from features.embedding.loading import load_network
from features.embedding.views import embed_lesions
from features.errors import Unavailable
from tests.features.embedding.models import provision_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TINY_CONFIG = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
COMMIT = "0123456789" * 4


def save_model(directory, config, seed=0):
    torch.manual_seed(seed)
    model = transformers.AutoModel.from_config(config)
    # Initial biases and scales are constants, which would hide their misuse.
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    return directory


def save_dino(directory, seed=0):
    return save_model(directory, transformers.Dinov2Config(**TINY_CONFIG, patch_size=14, image_size=70), seed)


def edit_config(directory, **overrides):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))


@pytest.fixture(autouse=True)
def hub_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.fixture
def model_directory(tmp_path):
    return save_dino(tmp_path / "dino")


def test_tokens_match_full_model_with_its_normalization(model_directory):
    (model_directory / "preprocessor_config.json").write_text(
        '{"image_mean": [0.1, 0.2, 0.3], "image_std": [1, 2, 4]}'
    )
    image = np.random.default_rng(0).integers(0, 256, (56, 56, 3), np.uint8)
    mask = np.zeros((56, 56), bool)
    mask[:14, 14:42] = True
    section = {"model": str(model_directory), "resolution": 56, "views": "frame", "pools": "class,inside"}
    settings = {"size": 56, "cleanup": {"hair": False, "color": "none"}, "embedding": section}
    values = extract(image, mask, families=["embedding"], settings=settings)

    pixels = torch.tensor((image / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4]).float().permute(2, 0, 1)[None]
    hidden_states = transformers.AutoModel.from_pretrained(model_directory)(
        pixels, output_hidden_states=True
    ).hidden_states
    tokens = hidden_states[2][0].detach().numpy()
    tokens = (tokens - tokens.mean(1, keepdims=True)) / np.sqrt(tokens.var(1, keepdims=True) + 1e-5)
    assert list(values.values()) == pytest.approx([*tokens[0], *tokens[2:4].mean(0)], abs=1e-4)


@pytest.mark.parametrize(("resolution", "dtype"), [(28, "float32"), (70, "float16"), (90, "bfloat16")])
def test_onnx_graph_matches_transformers(tmp_path, lesions, resolution, dtype):
    from features.embedding.network import Preprocessing
    from features.embedding.torch_network import TorchNetwork
    from features.embedding.transformers_model import read_transformers_model

    classifier = transformers.Dinov2ForImageClassification.from_pretrained(save_dino(tmp_path / "backbone"))
    classifier.to(getattr(torch, dtype)).save_pretrained(tmp_path / "classifier", max_shard_size="20KB")
    settings = provision_model(tmp_path / "classifier", resolution=resolution, depth=1, pools="class,inside")
    module = read_transformers_model(tmp_path / "classifier", 1, torch.float32)
    expected = embed_lesions(
        lesions, TorchNetwork(module, Preprocessing(), "float32", resolution, None), settings
    )
    assert embedding.compute_batch(lesions, settings) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_values_do_not_depend_on_batch(model_directory, lesions, precision):
    settings = provision_model(model_directory, precision=precision)
    batch_values = embedding.compute_batch(lesions, settings)
    assert len(np.unique(batch_values, axis=0)) == len(lesions)
    assert np.array_equal(
        batch_values, [embedding.compute_batch([lesion], settings)[0] for lesion in lesions]
    )
    assert np.array_equal(batch_values[:1:-1], embedding.compute_batch(lesions[:1:-1], settings))


def test_padded_gpu_batches_give_same_values(tmp_path, lesions, monkeypatch):
    settings = provision_model(save_model(tmp_path, transformers.ViTConfig(**TINY_CONFIG, patch_size=8)))
    expected = embedding.compute_batch(lesions, settings)
    monkeypatch.setattr(load_network(settings, settings.pin.weights), "batch_size", 7)
    assert embedding.compute_batch(lesions, settings) == pytest.approx(expected, abs=1e-4)


def test_unusable_gpu_is_replaced_by_cpu(model_directory, lesions, monkeypatch, caplog):
    settings = provision_model(model_directory)
    expected = embedding.compute_batch(lesions, settings)
    monkeypatch.setattr(gpus, "get_process_gpu_slot", lambda: gpus.GpuSlot(gpu_index=99, lock=None))
    assert embedding.compute_batch(lesions, settings) == pytest.approx(expected, abs=1e-4)
    assert "failed on GPU 99" in caplog.text


def test_network_loads_once_without_output(model_directory, lesions, capfd):
    capfd.readouterr()
    settings = provision_model(model_directory, precision="bfloat16")
    expected = embedding.compute_batch(lesions, settings)
    shutil.rmtree(model_directory)
    assert np.array_equal(embedding.compute_batch(lesions, settings), expected)
    assert capfd.readouterr() == ("", "")


def test_changed_weights_in_directory_are_pinned_and_used(model_directory, lesions):
    before = provision_model(model_directory)
    old_values = embedding.compute_batch(lesions, before)
    assert embedding.provision(before) == before
    save_dino(model_directory, seed=1)
    after = embedding.provision(before)
    assert embedding.identity(after) != embedding.identity(before)
    assert not np.allclose(embedding.compute_batch(lesions, after), old_values)


def test_relative_model_path_becomes_absolute(model_directory, monkeypatch):
    monkeypatch.chdir(model_directory.parent)
    assert provision_model("dino").model == str(model_directory)


def test_hub_model_stays_at_pinned_commit_offline(hub_cache, lesions):
    repository = hub_cache / "models--lab--tiny"
    save_dino(repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    settings = provision_model("lab/tiny")
    assert embedding.identity(settings) == {"weights": COMMIT}
    assert embedding.compute_batch(lesions, settings).shape == (5, len(embedding.columns(settings)))

    save_dino(repository / "snapshots" / ("f" * 40), seed=1)
    (repository / "refs" / "main").write_text("f" * 40)
    assert embedding.provision(settings) == settings
    latest_settings = embedding.provision(settings.model_copy(update={"revision": "main"}))
    assert embedding.identity(latest_settings) == {"weights": "f" * 40}


def test_missing_model_error_gives_remedy(tmp_path):
    with pytest.raises(Unavailable, match=r"cannot download .*facebook/dinov2-small.*HF_HOME"):
        embedding.provision(Settings())
    with pytest.raises(Unavailable, match=r"absent does not contain config\.json"):
        provision_model(tmp_path / "absent")


@pytest.mark.parametrize(
    ("model_type", "options", "width"),
    [
        ("vit", {**TINY_CONFIG, "image_size": 32, "patch_size": 8}, 16),
        ("dinov2_with_registers", {**TINY_CONFIG, "image_size": 56, "patch_size": 14}, 16),
        ("resnet", {"embedding_size": 4, "hidden_sizes": [8, 12, 20], "depths": [1, 1, 1]}, 12),
        ("mobilenet_v2", {"depth_multiplier": 0.1}, 16),
        ("efficientnet", {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}, 16),
        ("mobilevit", {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [4, 4, 4, 4, 12, 4, 4]}, 12),
        (
            "clip",
            {
                "vision_config": {**TINY_CONFIG, "image_size": 56, "patch_size": 14},
                "text_config": TINY_CONFIG,
            },
            16,
        ),
    ],
)
def test_other_architectures_are_supported(tmp_path, lesions, model_type, options, width):
    settings = provision_model(
        save_model(tmp_path, transformers.AutoConfig.for_model(model_type, **options)), pools="class,inside"
    )
    values = embedding.compute_batch(lesions, settings)
    assert values.shape == (5, len(embedding.columns(settings))) == (5, 4 * width)
    assert np.isfinite(values).all()


@pytest.mark.parametrize(
    ("model_type", "options", "message"),
    [
        ("bert", {"vocab_size": 9}, "does not accept images"),
        ("vit_mae", {"patch_size": 8}, "different tokens"),
    ],
)
def test_unsuitable_architectures_are_rejected(tmp_path, model_type, options, message):
    with pytest.raises(Unavailable, match=message):
        provision_model(
            save_model(tmp_path, transformers.AutoConfig.for_model(model_type, **TINY_CONFIG, **options))
        )


def test_missing_tensors_are_rejected(model_directory):
    edit_config(model_directory, num_hidden_layers=4)
    with pytest.raises(Unavailable, match="weights are missing the tensor"):
        provision_model(model_directory, depth=1)


def test_truncated_weights_are_rejected(model_directory):
    weights = model_directory / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(Unavailable, match="cannot load"):
        provision_model(model_directory)


def test_remote_code_is_not_executed(model_directory):
    (model_directory / "custom.py").write_text(f"open({str(model_directory / 'ran')!r}, 'w')")
    edit_config(
        model_directory, model_type="custom", auto_map={"AutoConfig": "custom.C", "AutoModel": "custom.M"}
    )
    with pytest.raises(Unavailable, match="custom code"):
        provision_model(model_directory)
    assert not (model_directory / "ran").exists()


def test_attention_kernel_in_config_is_not_downloaded(model_directory):
    edit_config(model_directory, attn_implementation="lab/attention")
    assert provision_model(model_directory, precision="bfloat16").pin.width == 16


@pytest.mark.parametrize(
    "class_name", ["EfficientNetImageProcessor", "MobileViTImageProcessor", "BitImageProcessor"]
)
def test_preprocessing_matches_image_processor(tmp_path, class_name):
    from features.embedding.network import Preprocessing
    from features.embedding.torch_network import TorchNetwork

    processor = getattr(transformers, f"{class_name}Pil")(do_resize=False, do_center_crop=False)
    processor.save_pretrained(tmp_path)
    image = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    module = torch.nn.Identity()
    inputs = []
    module.register_forward_hook(lambda module, arguments, output: inputs.append(output))
    TorchNetwork(module, Preprocessing.from_directory(tmp_path), "float32", 8, None).run_model(image[None])
    assert inputs[0].numpy() == pytest.approx(np.array(processor(image)["pixel_values"]), abs=1e-5)


def test_installed_encoder_is_pinned_by_its_parameters(tmp_path, monkeypatch, lesions):
    (tmp_path / "lab_encoder.py").write_text(
        "import torch\nSEED = 0\ndef load():\n"
        "    torch.manual_seed(SEED)\n    return torch.nn.Conv2d(3, 5, 8, 8)\n"
    )
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info" / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (tmp_path / "lab-1.dist-info" / "entry_points.txt").write_text(
        "[dermascale.encoders]\nlab = lab_encoder:load\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    settings = provision_model("encoder:lab")
    assert embedding.compute_batch(lesions, settings).shape == (5, 4 * 5)
    assert embedding.provision(settings) == settings

    monkeypatch.setattr("lab_encoder.SEED", 1)
    assert embedding.identity(embedding.provision(settings)) != embedding.identity(settings)
    with pytest.raises(Unavailable, match="other parameters"):
        embedding.compute_batch(lesions, settings.model_copy(update={"resolution": 64}))
    with pytest.raises(Unavailable, match=r"no installed package.*installed: lab"):
        provision_model("encoder:lab_encoder:load")
