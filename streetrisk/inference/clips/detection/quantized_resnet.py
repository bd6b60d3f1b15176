"""DETR's ResNet-50 with int8 convolutions, which are more than twice as fast as float32 on an x86 CPU.

Activations are uint8 with a zero point of 0. A `scale` is the real value of one integer unit.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck, ResNet

# The maximum activations in traffic scenes: after the stem, and after each block's three convolutions.
_STEM_RANGE = 5.2
_BLOCK_RANGES = (
    *((1.7, 1.8, 2.8), (1.9, 2.0, 2.8), (1.5, 2.5, 3.1)),
    *((2.6, 1.6, 2.6), (1.1, 1.3, 2.8), (1.4, 1.2, 2.8), (1.4, 1.6, 2.6)),
    *((2.1, 1.5, 2.7), (1.2, 1.5, 2.2), (1.3, 1.2, 2.3), (1.4, 1.3, 2.9), (1.5, 1.5, 2.6), (1.9, 1.9, 2.7)),
    *((2.5, 2.2, 15.0), (1.8, 1.4, 17.0), (1.6, 1.9, 14.0)),
)
_MAX_ACTIVATION = 255
# AVX2 adds two products in 16 bits, which full-range int8 weights could overflow.
_MAX_WEIGHT = 63
_ZERO_POINT = 0


class _ScaledTensor(NamedTuple):
    values: Tensor
    scale: float


class QuantizedResNet:
    def __init__(self, resnet: ResNet) -> None:
        """The batch norms of `resnet` must already be folded into its convolutions."""
        self._stem = nn.Sequential(resnet.conv1, resnet.maxpool, resnet.relu)
        blocks = [module for module in resnet.modules() if isinstance(module, Bottleneck)]
        self._blocks = [
            _QuantizedBottleneck(block, ranges) for block, ranges in zip(blocks, _BLOCK_RANGES, strict=True)
        ]

    def __call__(self, images: Tensor) -> Tensor:
        """Return float32 features `[B, 2048, H/32, W/32]` for normalised images `[B, 3, H, W]`."""
        activations = _quantize_activations(self._stem(images), _STEM_RANGE / _MAX_ACTIVATION)
        for block in self._blocks:
            activations = block(activations)
        return activations.values * activations.scale


class _QuantizedBottleneck:
    def __init__(self, block: Bottleneck, ranges: tuple[float, float, float]) -> None:
        self._conv1 = _QuantizedConv(block.conv1)
        self._conv2 = _QuantizedConv(block.conv2)
        self._conv3 = _QuantizedConv(block.conv3)
        self._downsample = None if block.downsample is None else _QuantizedConv(block.downsample[0])
        self._scales = [activation_range / _MAX_ACTIVATION for activation_range in ranges]

    def __call__(self, inputs: _ScaledTensor) -> _ScaledTensor:
        conv1_scale, conv2_scale, output_scale = self._scales
        hidden = self._conv1.convolve_relu(inputs, conv1_scale)
        hidden = self._conv2.convolve_relu(hidden, conv2_scale)
        if self._downsample is None:
            return self._conv3.convolve_add_relu(hidden, inputs, output_scale)
        # The shortcut has no ReLU, so it can be negative and is added in float32.
        shortcut = self._downsample.convolve_to_float(inputs)
        return _quantize_activations(self._conv3.convolve_add_relu(hidden, shortcut, 1.0).values, output_scale)


class _QuantizedConv:
    """A convolution with per-channel int8 weights, run by oneDNN."""

    def __init__(self, conv: nn.Conv2d) -> None:
        weight_scales = conv.weight.abs().amax((1, 2, 3)).clamp(min=1e-8) / _MAX_WEIGHT
        weights = (conv.weight / weight_scales[:, None, None, None]).round().to(torch.int8).contiguous()
        self._geometry = (conv.stride, conv.padding, conv.dilation, conv.groups)
        packed_weights = torch.ops.onednn.qconv_prepack(weights, weight_scales, 1.0, _ZERO_POINT, *self._geometry, None)
        self._weight_arguments = (packed_weights, weight_scales, torch.zeros_like(weight_scales, dtype=torch.long))
        self._bias = conv.bias

    def convolve_relu(self, inputs: _ScaledTensor, output_scale: float) -> _ScaledTensor:
        return self._convolve(inputs, output_scale, output_dtype=None, activation="relu")

    def convolve_to_float(self, inputs: _ScaledTensor) -> _ScaledTensor:
        return self._convolve(inputs, 1.0, output_dtype=torch.float32, activation="none")

    def convolve_add_relu(self, inputs: _ScaledTensor, residual: _ScaledTensor, output_scale: float) -> _ScaledTensor:
        """Accumulate the convolution into `residual`, in place and in its dtype, and apply ReLU."""
        output_dtype = residual.values.dtype if residual.values.is_floating_point() else None
        values = torch.ops.onednn.qconv2d_pointwise.binary(
            *(inputs.values, inputs.scale, _ZERO_POINT),
            *self._weight_arguments,
            residual.values,
            self._bias,
            *self._geometry,
            *(output_scale, _ZERO_POINT, output_dtype),
            *(residual.scale, _ZERO_POINT),
            *("sum", 1.0),  # The binary operation and its multiplier.
            *("relu", [], ""),  # The activation, its arguments and its algorithm.
        )
        return _ScaledTensor(values, output_scale)

    def _convolve(
        self, inputs: _ScaledTensor, output_scale: float, output_dtype: torch.dtype | None, activation: str
    ) -> _ScaledTensor:
        """Convolve `inputs`. An `output_dtype` of None keeps uint8."""
        values = torch.ops.onednn.qconv2d_pointwise(
            *(inputs.values, inputs.scale, _ZERO_POINT),
            *self._weight_arguments,
            self._bias,
            *self._geometry,
            *(output_scale, _ZERO_POINT, output_dtype),
            *(activation, [], ""),
        )
        return _ScaledTensor(values, output_scale)


def _quantize_activations(values: Tensor, scale: float) -> _ScaledTensor:
    """Quantize non-negative `values`, which are overwritten."""
    return _ScaledTensor(values.div_(scale).round_().clamp_(max=_MAX_ACTIVATION).to(torch.uint8), scale)
