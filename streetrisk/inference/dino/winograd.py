"""A 3×3 convolution by Winograd's F(4×4, 3×3) algorithm, which needs a quarter of the multiplications.

It is faster on a CPU when there are many channels, since the cost of its transforms is only linear in their number.
"""

import math

import torch
from torch import Tensor

from streetrisk.inference.dino.layers import allocate_large_tensor

_OUTPUT_TILE_PX = 4
_INPUT_TILE_PX = 6
# The sixth point is at infinity. Small points keep the float32 rounding error near that of a direct convolution.
_INTERPOLATION_POINTS = (0, 1, -1, 0.5, -2)
_TILES_PER_CHUNK = 128


def _build_vandermonde(term_count: int) -> Tensor:
    """Return the matrix that maps a polynomial's coefficients to its values at the interpolation points."""
    rows = [[point**power for power in range(term_count)] for point in _INTERPOLATION_POINTS]
    infinity_row = [0] * (term_count - 1) + [1]
    return torch.tensor([*rows, infinity_row], dtype=torch.float64)


def _to_2d_transform(matrix: Tensor) -> Tensor:
    return torch.kron(matrix.contiguous(), matrix.contiguous()).float()


_WEIGHT_TRANSFORM = _to_2d_transform(_build_vandermonde(3))
_INPUT_TRANSFORM = _to_2d_transform(_build_vandermonde(_INPUT_TILE_PX).inverse().T)
_OUTPUT_TRANSFORM = _to_2d_transform(_build_vandermonde(_OUTPUT_TILE_PX).T)


def convolve_3x3(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Compute `conv2d` with a padding of 1, for float32 maps `[B, H, W, C]` on the CPU."""
    batch_size, height, width, channels = maps.shape
    row_count = math.ceil(height / _OUTPUT_TILE_PX)
    column_count = math.ceil(width / _OUTPUT_TILE_PX)
    tile_area = _INPUT_TILE_PX**2

    padded_shape = (batch_size, row_count * _OUTPUT_TILE_PX + 2, column_count * _OUTPUT_TILE_PX + 2, channels)
    padded = allocate_large_tensor(*padded_shape).zero_()
    padded[:, 1 : 1 + height, 1 : 1 + width] = maps
    tiles = padded.unfold(1, _INPUT_TILE_PX, _OUTPUT_TILE_PX).unfold(2, _INPUT_TILE_PX, _OUTPUT_TILE_PX)
    transformed_weight = (_WEIGHT_TRANSFORM @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(tile_area, channels, -1)
    output = allocate_large_tensor(batch_size, row_count, _OUTPUT_TILE_PX, column_count, _OUTPUT_TILE_PX, len(weight))

    rows_per_chunk = math.ceil(_TILES_PER_CHUNK / column_count)
    for input_chunk, output_chunk in zip(tiles.split(rows_per_chunk, 1), output.split(rows_per_chunk, 1), strict=True):
        transformed_input = _INPUT_TRANSFORM @ input_chunk.permute(4, 5, 0, 1, 2, 3).reshape(tile_area, -1)
        products = transformed_input.view(tile_area, -1, channels) @ transformed_weight
        sums = _OUTPUT_TRANSFORM @ products.flatten(1)
        destination = output_chunk.permute(2, 4, 0, 1, 3, 5)
        torch.add(sums.view(destination.shape), bias, out=destination)
    return output.flatten(3, 4).flatten(1, 2)[:, :height, :width]
