import cv2
import numpy as np
import pytest

from features.segmentation.network_input import INPUT_SIZE, normalize_images
from features.segmentation.training.augment import augment_example
from tests.features.drawn_lesions import draw_lesion


def test_augmentation_keeps_mask_aligned_with_image():
    rgb, mask = draw_lesion((192, 256), center=(0.35, 0.6), radius=0.2)
    rng = np.random.default_rng(0)
    correlations = []
    for _ in range(40):
        image, target = augment_example(rgb, mask.astype(np.uint8) * 255, rng=rng)
        if target.any():
            correlations.append(np.corrcoef(image[..., 2].ravel(), target.ravel())[0, 1])
    assert np.median(correlations) < -0.95


@pytest.mark.slow
def test_exported_weights_give_same_output_in_opencv(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnx")
    from features.segmentation.training import loop

    network = loop.UNet()
    initial_weights = network.head.weight.detach().clone()
    monkeypatch.setattr(network, "load_pretrained_encoder", lambda: None)
    monkeypatch.setattr(loop, "UNet", lambda: network)
    rgb, mask = draw_lesion((192, 256))
    examples = [loop.Example(rgb, mask.astype(np.uint8) * 255)] * 48
    loop.train_network(examples, tmp_path / "unet.onnx", epoch_count=1, seed=0)

    batch = np.ascontiguousarray(normalize_images(cv2.resize(rgb, (INPUT_SIZE, INPUT_SIZE))[None]))
    exported_network = cv2.dnn.readNetFromONNX(str(tmp_path / "unet.onnx"))
    exported_network.setInput(batch)
    assert not torch.equal(network.head.weight, initial_weights)
    np.testing.assert_allclose(
        exported_network.forward(), network(torch.from_numpy(batch)).detach(), atol=0.01
    )
