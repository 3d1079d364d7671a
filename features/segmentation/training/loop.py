"""The U-Net's loss function and training loop."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from features.segmentation.network_input import INPUT_SIZE, normalize_images
from features.segmentation.training.augment import augment_example
from features.segmentation.training.export import export_onnx
from features.segmentation.training.network import UNet

_BATCH_SIZE = 16
# The first stages detect only edges and colors, and training them would double the cost of a step.
_FROZEN_STAGE_COUNT = 2
_ENCODER_LEARNING_RATE = 1e-3
_DECODER_LEARNING_RATE = 3e-3

logger = logging.getLogger("dermascale.segmenter")


class Example(NamedTuple):
    """A training image and its ground truth."""

    rgb: np.ndarray
    """uint8 of shape (height, width, 3)."""
    mask: np.ndarray
    """uint8 of shape (height, width), with 255 on the lesion."""


def compute_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return cross-entropy plus per-image soft Jaccard loss, which weights all lesion sizes equally."""
    logits = functional.interpolate(logits, size=(INPUT_SIZE, INPUT_SIZE), mode="bilinear")[:, 0]
    probabilities = logits.sigmoid()
    intersection = (probabilities * targets).sum((1, 2))
    union = (probabilities + targets).sum((1, 2)) - intersection
    soft_jaccard = ((intersection + 1) / (union + 1)).mean()
    return functional.binary_cross_entropy_with_logits(logits, targets) + 1 - soft_jaccard


def train_network(examples: Sequence[Example], output_path: Path, epoch_count: int, seed: int) -> None:
    """Fine-tune a U-Net from ImageNet weights.

    Parameters
    ----------
    examples : sequence of Example
        At least one batch of 16.
    output_path : Path
        The ONNX file, which is rewritten after each epoch.
    epoch_count : int
    seed : int
        Seeds the initialization, the shuffling and the augmentation.
    """
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network = UNet()
    network.load_pretrained_encoder()
    network.to(memory_format=torch.channels_last)
    frozen_layers = torch.nn.ModuleList([network.stem, *network.stages[:_FROZEN_STAGE_COUNT]])
    frozen_layers.requires_grad_(False)
    encoder_parameters = list(network.stages[_FROZEN_STAGE_COUNT:].parameters())
    decoder_parameters = [
        parameter for name, parameter in network.named_parameters() if not name.startswith(("stem", "stages"))
    ]
    optimizer = torch.optim.AdamW(
        [{"params": encoder_parameters}, {"params": decoder_parameters}], weight_decay=0.05, fused=True
    )
    batch_count = len(examples) // _BATCH_SIZE
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        [_ENCODER_LEARNING_RATE, _DECODER_LEARNING_RATE],
        total_steps=epoch_count * batch_count,
        pct_start=0.05,
    )
    for epoch in range(1, epoch_count + 1):
        network.train()
        frozen_layers.eval()
        total_loss = 0.0
        order = rng.permutation(len(examples))[: batch_count * _BATCH_SIZE]
        for batch in order.reshape(batch_count, _BATCH_SIZE):
            images, targets = zip(
                *(augment_example(*examples[index], rng=rng) for index in batch), strict=True
            )
            logits = network(torch.from_numpy(normalize_images(np.stack(images))))
            loss = compute_loss(logits, torch.from_numpy(np.stack(targets)))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            total_loss += loss.item()
        export_onnx(network.eval(), output_path)
        logger.info(
            "epoch %d of %d: loss %.4f, %.0f CPU seconds",
            epoch,
            epoch_count,
            total_loss / batch_count,
            time.process_time(),
        )
