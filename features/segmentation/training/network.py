"""A U-Net whose encoder is the first six stages of MobileNetV2 (Sandler et al. 2018)."""

from typing import NamedTuple

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

_PRETRAINED_MODEL = "timm/mobilenetv2_100.ra_in1k"
_PRETRAINED_REVISION = "5afa12513b048c79b9147a5d210e9bdc50035481"


class _EncoderStage(NamedTuple):
    channels: int
    block_count: int
    stride: int


class _DecoderStage(NamedTuple):
    skip_index: int
    """The encoder stage whose output is added."""
    channels: int


_STEM_CHANNELS = 32
_EXPANSION = 6
_ENCODER_STAGES = (
    _EncoderStage(16, 1, 1),
    _EncoderStage(24, 2, 2),
    _EncoderStage(32, 3, 2),
    _EncoderStage(64, 4, 2),
    _EncoderStage(96, 3, 1),
    _EncoderStage(160, 2, 2),  # Two of the original three blocks, to keep the weights under 3 MB.
)
_DECODER_STAGES = (_DecoderStage(4, 48), _DecoderStage(2, 32), _DecoderStage(1, 16))


def _make_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU6(inplace=True))


class _InvertedResidual(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int, expansion: int) -> None:
        super().__init__()
        hidden_channels = in_channels * expansion
        expand = _make_conv_block(in_channels, hidden_channels) if expansion > 1 else nn.Sequential()
        depthwise = _make_conv_block(hidden_channels, hidden_channels, 3, stride, groups=hidden_channels)
        # The projection has no activation.
        project = _make_conv_block(hidden_channels, out_channels)[:2]
        self.layers = expand + depthwise + project
        self.has_residual = stride == 1 and in_channels == out_channels

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x) if self.has_residual else self.layers(x)


class UNet(nn.Module):
    """Maps normalized RGB of shape (count, 3, size, size) to logits of shape (count, 1, size/4, size/4)."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _make_conv_block(3, _STEM_CHANNELS, 3, 2)
        self.stages = nn.ModuleList()
        channels = _STEM_CHANNELS
        for index, stage in enumerate(_ENCODER_STAGES):
            blocks = [_InvertedResidual(channels, stage.channels, stage.stride, _EXPANSION if index else 1)]
            channels = stage.channels
            blocks += [
                _InvertedResidual(channels, channels, 1, _EXPANSION) for _ in range(stage.block_count - 1)
            ]
            self.stages.append(nn.Sequential(*blocks))
        self.context = nn.Conv2d(channels, channels, 1)
        self.reductions = nn.ModuleList()
        self.laterals = nn.ModuleList()
        self.fusions = nn.ModuleList()
        for skip_index, out_channels in _DECODER_STAGES:
            self.reductions.append(_make_conv_block(channels, out_channels))
            self.laterals.append(_make_conv_block(_ENCODER_STAGES[skip_index].channels, out_channels))
            self.fusions.append(_make_conv_block(out_channels, out_channels, 3))
            channels = out_channels
        self.head = nn.Conv2d(channels, 1, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        skips = []
        for stage in self.stages:
            x = stage(x)
            skips.append(x)
        # Gating by the global average distinguishes a lesion that fills the frame from bare skin.
        x = x * torch.sigmoid(self.context(functional.adaptive_avg_pool2d(x, 1)))
        for stage, reduction, lateral, fusion in zip(
            _DECODER_STAGES, self.reductions, self.laterals, self.fusions, strict=True
        ):
            x = fusion(
                functional.interpolate(reduction(x), scale_factor=2.0) + lateral(skips[stage.skip_index])
            )
        return self.head(x)

    def load_pretrained_encoder(self) -> None:
        """Download the ImageNet weights and copy them into the encoder, whose layer order matches timm's."""
        path = hf_hub_download(_PRETRAINED_MODEL, "model.safetensors", revision=_PRETRAINED_REVISION)
        weights = load_file(path)
        timm_names: dict[nn.Module, list[str]] = {self.stem: ["conv_stem", "bn1"]}
        for stage_index, stage in enumerate(self.stages):
            if stage_index == 0:
                names = ["conv_dw", "bn1", "conv_pw", "bn2"]
            else:
                names = ["conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3"]
            for block_index, block in enumerate(stage.children()):
                timm_names[block] = [f"blocks.{stage_index}.{block_index}.{name}" for name in names]
        with torch.no_grad():
            for block, names in timm_names.items():
                layers = [layer for layer in block.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
                for layer, name in zip(layers, names, strict=True):
                    layer.load_state_dict({key: weights[f"{name}.{key}"] for key in layer.state_dict()})
