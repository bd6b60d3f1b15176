"""The compact detector's backbone: frozen DINOv2 features, and a small trained adapter that builds their pyramid."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from streetrisk.inference.dino.dinov2 import FEATURE_CHANNELS, load_pretrained_dinov2
from streetrisk.inference.dino.pyramid import FeaturePyramid

_DETAIL_CHANNELS = 48


def _build_conv_norm(in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1) -> nn.Sequential:
    padding = (kernel_size - stride + 1) // 2
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.change = nn.Sequential(
            _build_conv_norm(channels, hidden_channels),
            nn.ReLU(inplace=True),
            _build_conv_norm(hidden_channels, hidden_channels, 3),
            nn.ReLU(inplace=True),
            _build_conv_norm(hidden_channels, channels),
        )

    def forward(self, maps: Tensor) -> Tensor:
        output: Tensor = maps + self.change(maps)
        return output


def _upsample_2x(maps: Tensor) -> Tensor:
    output: Tensor = functional.interpolate(maps, scale_factor=2)
    return output


class Dinov2Backbone(nn.Module):
    """A backbone with levels at strides 7, 14, 28 and 56. An image's sides must be multiples of 56."""

    visual_channels = FEATURE_CHANNELS

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(
            nn.Dropout2d(0.1), _build_conv_norm(FEATURE_CHANNELS, 2 * width), nn.ReLU(inplace=True)
        )
        self.stride14 = nn.Sequential(_build_conv_norm(2 * width, width), _ResidualBlock(width, 3 * width // 4))
        self.stride28 = nn.Sequential(_build_conv_norm(width, width, 3, 2), _ResidualBlock(width, width))
        self.stride56 = nn.Sequential(
            _build_conv_norm(width, width, 3, 2), _ResidualBlock(width, width), _ResidualBlock(width, width)
        )
        self.merge28 = _ResidualBlock(width, width)
        self.merge14 = _ResidualBlock(width, 3 * width // 4)
        # A distant sign is smaller than a DINOv2 patch, so the finest level also takes the pixels as input.
        self.detail = nn.Sequential(_build_conv_norm(3, _DETAIL_CHANNELS, 7, 7), nn.ReLU(inplace=True))
        # A sub-pixel convolution, which predicts features for the four quarters of each patch.
        self.quarters = nn.Conv2d(2 * width, 4 * _DETAIL_CHANNELS, 1)
        self.stride7 = nn.Sequential(
            _build_conv_norm(_DETAIL_CHANNELS, _DETAIL_CHANNELS, 3),
            nn.ReLU(inplace=True),
            _build_conv_norm(_DETAIL_CHANNELS, width),
        )

    def forward(self, images: Tensor) -> FeaturePyramid:
        encoder = load_pretrained_dinov2(images.device)
        # The attention maps of one image fit the CPU cache.
        chunk_size = 1 if images.is_cpu else len(images)
        features = torch.cat([encoder(chunk) for chunk in images.split(chunk_size)])
        return self.adapt_features(images, features)

    def adapt_features(self, images: Tensor, features: Tensor) -> FeaturePyramid:
        """Run only the trained layers, on the precomputed DINOv2 `features` of `images`."""
        projected = self.project(features)
        level14 = self.stride14(projected)
        level28 = self.stride28(level14)
        level56 = self.stride56(level28)
        level28 = self.merge28(level28 + _upsample_2x(level56))
        level14 = self.merge14(level14 + _upsample_2x(level28))
        pixel_features = self.detail(images.contiguous(memory_format=torch.channels_last))
        subpatch_features = functional.pixel_shuffle(self.quarters(projected), 2)
        level7 = self.stride7(pixel_features + subpatch_features) + _upsample_2x(level14)
        return FeaturePyramid.from_levels([level7, level14, level28, level56], features)
