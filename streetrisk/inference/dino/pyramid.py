"""The multi-scale features that a backbone passes to the transformer."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

LevelShapes = list[tuple[int, int]]
"""The height and width of each level, finest first."""


@dataclass(frozen=True)
class FeaturePyramid:
    tokens: Tensor
    """`[B, tokens, width]`: the levels finest first, each in row-major order."""
    shapes: LevelShapes
    visual: Tensor
    """`[B, channels]`: the backbone's last feature map, average-pooled."""

    @classmethod
    def from_levels(cls, levels: list[Tensor], last_map: Tensor) -> Self:
        """Flatten `levels`, each `[B, width, H, W]`, and pool `last_map`, `[B, channels, H, W]`."""
        tokens = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in levels], 1)
        shapes = [(level.shape[2], level.shape[3]) for level in levels]
        return cls(tokens, shapes, last_map.mean((2, 3)))
