"""Sinusoidal position encodings of tokens and boxes, and each token's prior box."""

import math

import torch
from torch import Tensor

from streetrisk.inference.dino.pyramid import LevelShapes

_GRID_TEMPERATURE = 20
_BOX_TEMPERATURE = 10_000
_FINEST_PRIOR_SIZE = 0.05


def _encode_sinusoidal(values: Tensor, channels: int, temperature: float) -> Tensor:
    """Encode `[...]` as `[..., channels]`, with sines and cosines interleaved."""
    periods = temperature ** (torch.arange(0, channels, 2, device=values.device) / channels)
    angles = values[..., None] * (2 * math.pi) / periods
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)


def _encode_axis(size: int, channels: int, device: torch.device) -> Tensor:
    positions = torch.arange(1, size + 1, device=device) / (size + 1e-6)
    return _encode_sinusoidal(positions, channels, _GRID_TEMPERATURE)


def encode_token_positions(shapes: LevelShapes, level_embeddings: Tensor) -> Tensor:
    """Encode each token's row, column and level, as `[1, tokens, width]`."""
    axis_channels = level_embeddings.shape[1] // 2
    encodings = []
    for (height, width), level_embedding in zip(shapes, level_embeddings, strict=True):
        rows = _encode_axis(height, axis_channels, level_embedding.device)
        columns = _encode_axis(width, axis_channels, level_embedding.device)
        grid = torch.cat([rows[:, None].expand(-1, width, -1), columns.expand(height, -1, -1)], -1)
        encodings.append(grid.add_(level_embedding).flatten(0, 1))
    return torch.cat(encodings)[None]


def encode_boxes(boxes: Tensor, width: int) -> Tensor:
    """Encode cx, cy, w, h boxes `[..., 4]` as `[..., 2 * width]`, in the order cy, cx, w, h."""
    return _encode_sinusoidal(boxes[..., [1, 0, 2, 3]], width // 2, _BOX_TEMPERATURE).flatten(-2)


def build_token_boxes(shapes: LevelShapes, device: torch.device) -> Tensor:
    """Return relative cx, cy, w, h priors `[1, tokens, 4]`, centred on the tokens. Their size doubles at each level."""
    boxes = []
    for level, (height, width) in enumerate(shapes):
        rows, columns = ((torch.arange(size, device=device) + 0.5) / size for size in (height, width))
        centres = torch.cartesian_prod(rows, columns).flip(-1)
        sizes = torch.full_like(centres, _FINEST_PRIOR_SIZE * 2**level)
        boxes.append(torch.cat([centres, sizes], -1))
    return torch.cat(boxes)[None]


def compute_clamped_logit(fractions: Tensor) -> Tensor:
    """Return the inverse sigmoid, limited to ±log(1000)."""
    return torch.log(fractions.clamp(min=1e-3) / (1 - fractions).clamp(min=1e-3))
