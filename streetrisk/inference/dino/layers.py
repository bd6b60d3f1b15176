"""Layers and CPU optimisations that the backbones, the transformer and the collision module share."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_MIN_ROWS_FOR_CONVOLUTION = 256
_TOKENS_PER_CHUNK = 1024
# The logit of a 1% score.
_INITIAL_CLASS_BIAS = -4.6


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Compute `functional.linear`, as a 1×1 convolution if it is large, float32 and on a CPU.

    torch dispatches convolutions to oneDNN, which is twice as fast as MKL on AMD processors with AVX-512.
    """
    row_count = inputs.numel() // inputs.shape[-1]
    if not inputs.is_cpu or row_count < _MIN_ROWS_FOR_CONVOLUTION or torch.is_autocast_enabled("cpu"):
        return functional.linear(inputs, weight, bias)
    maps = inputs.reshape(1, row_count, 1, -1).permute(0, 3, 1, 2)
    output = functional.conv2d(maps, weight[:, :, None, None], bias)
    return output.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


class Linear(nn.Linear):
    """`nn.Linear` with the fast CPU path of `apply_linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return apply_linear(input, self.weight, self.bias)


class MLP(nn.Module):
    """Linear layers of the given widths, with ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Linear(in_width, out_width) for in_width, out_width in pairwise(widths))

    def forward(self, values: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            values = layer(values.relu() if index else values)
        return values


def is_cpu_inference(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.is_grad_enabled()


def allocate_large_tensor(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Allocate an uninitialised CPU tensor through NumPy, which unlike torch asks Linux for huge pages.

    With small pages, one panorama causes two million page faults.
    """
    buffer = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    return torch.from_numpy(buffer).view(dtype).view(shape)


def apply_in_chunks(function: Callable[..., Tensor], *inputs: Tensor, output: Tensor | None = None) -> Tensor:
    """Apply a per-token `function` to `inputs` of shape `[B, tokens, ...]`, in chunks during CPU inference.

    A panorama has 224,000 tokens, and chunks keep the intermediate tensors in the CPU cache. The results may be written
    to `output`, which may be one of `inputs`.
    """
    if not is_cpu_inference(inputs[0]):
        return function(*inputs)
    token_count = inputs[0].shape[1]
    for start in range(0, token_count, _TOKENS_PER_CHUNK):
        chunk = slice(start, start + _TOKENS_PER_CHUNK)
        result = function(*(tensor[:, chunk] for tensor in inputs))
        if output is None:
            output = allocate_large_tensor(len(result), token_count, *result.shape[2:], dtype=result.dtype)
        output[:, chunk] = result
    assert output is not None
    return output


def build_class_head(width: int, logit_count: int) -> Linear:
    """Build a classifier whose scores start at 1%, so that background doesn't dominate the first training steps."""
    head = Linear(width, logit_count)
    nn.init.constant_(head.bias, _INITIAL_CLASS_BIAS)
    return head


def build_box_head(width: int) -> MLP:
    """Build a box regressor whose offsets start at zero."""
    head = MLP(width, width, width, 4)
    for parameter in head.layers[-1].parameters():
        nn.init.zeros_(parameter)
    return head
