"""STRIDE's backbone: ResNet-50 with frozen batch norm, under torchvision's tensor names."""

import math
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from streetrisk.inference.dino.layers import allocate_large_tensor, apply_in_chunks, apply_linear, is_cpu_inference
from streetrisk.inference.dino.pyramid import FeaturePyramid
from streetrisk.inference.dino.winograd import convolve_3x3
from streetrisk.inference.runtime import disable_tf32_convolutions

# The receptive field of `layer1` has a radius of 17 pixels. Both sizes must be multiples of its stride, 4.
_TILE_PX = 600
_TILE_MARGIN_PX = 20
_MIN_WINOGRAD_CHANNELS = 128


class FrozenBatchNorm(nn.Module):
    """Batch norm with fixed statistics. It is folded into the preceding convolution, to save a pass over the maps."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        for name, value in (("weight", 1.0), ("bias", 0.0), ("running_mean", 0.0), ("running_var", 1.0)):
            self.register_buffer(name, torch.full((channels,), value))

    def fold_into(self, conv: nn.Conv2d) -> tuple[Tensor, Tensor]:
        """Return the weight and bias of one convolution that equals `conv` followed by this norm."""
        scale = self.weight * (self.running_var + 1e-5).rsqrt()
        return conv.weight * scale.view(-1, 1, 1, 1), self.bias - self.running_mean * scale

    def forward(self, conv: nn.Conv2d, maps: Tensor) -> Tensor:
        return functional.conv2d(maps, *self.fold_into(conv), conv.stride, conv.padding)


def _build_conv_norm(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> tuple[nn.Conv2d, FrozenBatchNorm]:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return conv, FrozenBatchNorm(out_channels)


class Bottleneck(nn.Module):
    def __init__(self, in_channels: int, hidden_channels: int, stride: int) -> None:
        super().__init__()
        out_channels = 4 * hidden_channels
        self.conv1, self.bn1 = _build_conv_norm(in_channels, hidden_channels, 1)
        self.conv2, self.bn2 = _build_conv_norm(hidden_channels, hidden_channels, 3, stride)
        self.conv3, self.bn3 = _build_conv_norm(hidden_channels, out_channels, 1)
        self.downsample = nn.ModuleList()
        if in_channels != out_channels:
            self.downsample.extend(_build_conv_norm(in_channels, out_channels, 1, stride))

    def forward(self, maps: Tensor) -> Tensor:
        hidden = self._apply_3x3(_apply_1x1(*self.bn1.fold_into(self.conv1), maps))
        if self.downsample:
            conv, norm = self.downsample
            maps = norm(conv, maps)
        return _apply_1x1(*self.bn3.fold_into(self.conv3), hidden, shortcut=maps)

    def _apply_3x3(self, maps: Tensor) -> Tensor:
        suits_winograd = self.conv2.stride == (1, 1) and maps.shape[1] >= _MIN_WINOGRAD_CHANNELS
        if suits_winograd and is_cpu_inference(maps) and maps.dtype == torch.float32:
            return convolve_3x3(maps.permute(0, 2, 3, 1), *self.bn2.fold_into(self.conv2)).relu_().permute(0, 3, 1, 2)
        output: Tensor = self.bn2(self.conv2, maps)
        return output.relu_()


def _apply_1x1(weight: Tensor, bias: Tensor, maps: Tensor, shortcut: Tensor | None = None) -> Tensor:
    """Apply a 1×1 convolution, add `shortcut`, and apply ReLU. CPU inference overwrites `shortcut`."""
    matrix = weight.flatten(1)

    def transform_tokens(tokens: Tensor, residual: Tensor | None = None) -> Tensor:
        output = apply_linear(tokens, matrix, bias)
        return (output if residual is None else output.add_(residual)).relu_()

    if shortcut is None:
        tokens = apply_in_chunks(transform_tokens, _to_tokens(maps))
    else:
        residual = _to_tokens(shortcut)
        tokens = apply_in_chunks(transform_tokens, _to_tokens(maps), residual, output=residual)
    return tokens.view(len(maps), *maps.shape[2:], -1).permute(0, 3, 1, 2)


def _to_tokens(maps: Tensor) -> Tensor:
    """Reshape `[B, C, H, W]` to `[B, H * W, C]`."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


def _build_stage(in_channels: int, hidden_channels: int, block_count: int, stride: int) -> nn.Sequential:
    blocks = [Bottleneck(in_channels, hidden_channels, stride)]
    blocks += [Bottleneck(4 * hidden_channels, hidden_channels, 1) for _ in range(block_count - 1)]
    return nn.Sequential(*blocks)


class ResNetBackbone(nn.Module):
    """A backbone with levels at strides 8, 16, 32 and 64."""

    visual_channels = 2048

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _build_conv_norm(3, 64, 7, 2)
        self.layer1 = _build_stage(64, 64, block_count=3, stride=1)
        self.layer2 = _build_stage(256, 128, block_count=4, stride=2)
        self.layer3 = _build_stage(512, 256, block_count=6, stride=2)
        self.layer4 = _build_stage(1024, 512, block_count=3, stride=2)
        projections = [nn.Conv2d(channels, width, 1) for channels in (512, 1024, 2048)]
        projections.append(nn.Conv2d(2048, width, 3, stride=2, padding=1))
        self.input_proj = nn.ModuleList(nn.Sequential(conv, nn.GroupNorm(32, width)) for conv in projections)

    @disable_tf32_convolutions()
    def forward(self, images: Tensor) -> FeaturePyramid:
        run_first_stage = self._run_first_stage_in_tiles if is_cpu_inference(images) else self._run_first_stage
        stride8 = self.layer2(run_first_stage(images))
        stride16 = self.layer3(stride8)
        stride32 = self.layer4(stride16)
        inputs = (stride8, stride16, stride32, stride32)
        levels = [project(maps) for project, maps in zip(self.input_proj, inputs, strict=True)]
        return FeaturePyramid.from_levels(levels, stride32)

    def _run_first_stage(self, images: Tensor) -> Tensor:
        """Run the stem and `layer1`, to give maps at stride 4."""
        images = images.contiguous(memory_format=torch.channels_last)
        maps = functional.max_pool2d(self.bn1(self.conv1, images), 3, stride=2, padding=1).relu_()
        output: Tensor = self.layer1(maps)
        return output

    def _run_first_stage_in_tiles(self, images: Tensor) -> Tensor:
        """Compute `_run_first_stage` tile by tile. Untiled, each intermediate map of a panorama takes 700 MB."""
        batch_size, _, height, width = images.shape
        output = allocate_large_tensor(batch_size, math.ceil(height / 4), math.ceil(width / 4), 256).permute(0, 3, 1, 2)
        for top, left in product(range(0, height, _TILE_PX), range(0, width, _TILE_PX)):
            bottom = top + _TILE_PX
            right = left + _TILE_PX
            padded_top = max(top - _TILE_MARGIN_PX, 0)
            padded_left = max(left - _TILE_MARGIN_PX, 0)
            padded_tile = images[..., padded_top : bottom + _TILE_MARGIN_PX, padded_left : right + _TILE_MARGIN_PX]
            padded_maps = self._run_first_stage(padded_tile)
            rows = slice((top - padded_top) // 4, (bottom - padded_top) // 4)
            columns = slice((left - padded_left) // 4, (right - padded_left) // 4)
            output[..., top // 4 : bottom // 4, left // 4 : right // 4] = padded_maps[..., rows, columns]
        return output
