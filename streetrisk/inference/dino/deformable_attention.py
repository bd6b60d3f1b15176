"""Multi-scale deformable attention, in which each query samples a few learnt offsets on every level.

A slot is one (head, level, point). `samples` in a shape is the number of slots of one head: levels × points.
"""

import math
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from streetrisk.inference.dino.config import LEVEL_COUNT, DinoConfig
from streetrisk.inference.dino.layers import Linear, apply_in_chunks, is_cpu_inference
from streetrisk.inference.dino.pyramid import LevelShapes
from streetrisk.inference.runtime import is_triton_supported

_MIN_TOKENS_FOR_DEFERRED_PROJECTION = 20_000


class ValueSampler(Protocol):
    """The attention values of one layer, in the form that one implementation samples them from."""

    def attend(self, offsets: Tensor, logits: Tensor, references: Tensor) -> Tensor:
        """Return `[B, Q, heads * channels]`, for `offsets` `[B, Q, slots * 2]` and `logits` `[B, Q, heads, samples]`.

        `references` are relative points `[B, Q, 2]`, or relative cx, cy, w, h boxes `[B, Q, 4]`.
        """


@dataclass(frozen=True)
class EmbeddingBagSampler:
    """The portable sampler. All values are rows of one table, so that bilinear sampling is one `embedding_bag`."""

    table: Tensor
    """`[B * tokens * heads, channels]`"""
    sizes_xy: Tensor
    """`[slots * 2]`: the width and height of the slot's level."""
    origin_rows: Tensor
    """`[B, 1, slots]`: the table row of the slot's pixel (0, 0)."""
    corner_offsets: Tensor
    """`[4, samples]`: the row offsets of the top-left, top-right, bottom-left and bottom-right pixels of a sample."""
    y_strides: Tensor
    """`[slots]`: the row offset between vertically adjacent pixels."""

    @classmethod
    def from_values(cls, values: Tensor, shapes: LevelShapes, point_count: int) -> Self:
        """Build the table from `values` `[B, tokens, heads, channels]`."""
        batch_size, token_count, head_count, channels = values.shape
        heights, widths = values.new_tensor(shapes, dtype=torch.int32).T
        level_starts = (heights * widths).cumsum(0) - heights * widths
        heights = heights.repeat_interleave(point_count)
        widths = widths.repeat_interleave(point_count)
        level_starts = level_starts.repeat_interleave(point_count)
        image_indices = torch.arange(batch_size, device=values.device).view(-1, 1, 1, 1)
        head_indices = torch.arange(head_count, device=values.device).view(-1, 1)
        origin_rows = (image_indices * token_count + level_starts) * head_count + head_indices
        # On a level of one row or column, a pixel is its own neighbour.
        right = (widths > 1) * head_count
        below = (heights > 1) * widths * head_count
        return cls(
            table=values.float().reshape(-1, channels),
            sizes_xy=torch.stack([widths, heights], -1).flatten().repeat(head_count).float(),
            origin_rows=origin_rows.flatten(2).int(),
            corner_offsets=torch.stack([torch.zeros_like(right), right, below, below + right]).int(),
            y_strides=(widths * head_count).repeat(head_count),
        )

    def attend(self, offsets: Tensor, logits: Tensor, references: Tensor) -> Tensor:
        head_count, sample_count = logits.shape[2:]

        def to_pixels(relative_xy: Tensor) -> Tensor:
            pixels_xy = relative_xy.repeat(1, 1, sample_count) * self.sizes_xy[: 2 * sample_count]
            return pixels_xy.repeat(1, 1, head_count)

        # Positions stay in float32 under autocast: bfloat16 can't resolve the pixels of a wide map.
        offsets = offsets.float()
        if references.shape[-1] == 4:
            point_count = sample_count / LEVEL_COUNT
            offsets = offsets * to_pixels(references[..., 2:]) / (2 * point_count)
        return self.sum_samples(to_pixels(references[..., :2]) - 0.5 + offsets, logits.float().softmax(-1))

    def sum_samples(self, pixels_xy: Tensor, weights: Tensor) -> Tensor:
        """Return weighted sums `[B, Q, heads * channels]` of bilinear samples, with zero padding outside a level.

        `pixels_xy` is `[B, Q, slots * 2]`, with pixel centres at integers. `weights` is `[B, Q, heads, samples]`.
        """
        batch_size, query_count, head_count, sample_count = weights.shape
        # Beyond the outermost pixel centres, a sample is the border value, falling linearly to zero over one pixel.
        clamped_xy = pixels_xy.clamp(torch.zeros_like(self.sizes_xy), self.sizes_xy - 1)
        border_factors = (1 - (pixels_xy - clamped_xy).abs_()).relu_().view(*weights.shape, 2)
        weights = weights * border_factors[..., 0] * border_factors[..., 1]

        top_left_xy = clamped_xy.detach().floor().clamp_(max=(self.sizes_xy - 2).relu())
        x_fractions, y_fractions = (clamped_xy - top_left_xy).view(*weights.shape, 2).unbind(-1)
        integer_xy = top_left_xy.int()
        top_left_rows = integer_xy[..., 1::2] * self.y_strides + integer_xy[..., ::2] * head_count + self.origin_rows
        corner_rows = top_left_rows.view(batch_size, query_count, head_count, 1, sample_count) + self.corner_offsets

        bottom = weights * y_fractions
        top = weights - bottom
        top_right = top * x_fractions
        bottom_right = bottom * x_fractions
        corner_weights = torch.cat([top - top_right, top_right, bottom - bottom_right, bottom_right], -1)
        bag_size = 4 * sample_count
        sums = functional.embedding_bag(
            corner_rows.view(-1, bag_size), self.table, mode="sum", per_sample_weights=corner_weights.view(-1, bag_size)
        )
        return sums.view(batch_size, query_count, -1)


@dataclass(frozen=True)
class DeferredProjectionSampler:
    """A sampler that sums unprojected tokens, and projects only the sums. Both steps are linear, so they commute."""

    token_sampler: EmbeddingBagSampler
    coverage_sampler: EmbeddingBagSampler
    """Samples a table of ones, to give the fraction of a sum that lies inside the maps. Only that gets the bias."""
    projection: nn.Linear

    def attend(self, offsets: Tensor, logits: Tensor, references: Tensor) -> Tensor:
        batch_size, query_count, head_count, sample_count = logits.shape
        # Each head needs all input channels, so it is sampled as a separate single-head query.
        single_head_inputs = (
            offsets.reshape(batch_size, query_count * head_count, -1),
            logits.reshape(batch_size, -1, 1, sample_count),
            references.repeat_interleave(head_count, 1),
        )
        sums = self.token_sampler.attend(*single_head_inputs).view(batch_size, query_count, head_count, -1)
        coverage = self.coverage_sampler.attend(*single_head_inputs).view(batch_size, query_count, head_count, -1)
        weight = self.projection.weight.unflatten(0, (head_count, -1))
        bias = self.projection.bias.unflatten(0, (head_count, -1))
        return torch.einsum("bqhi,hoi->bqho", sums, weight).addcmul(coverage, bias).flatten(2)


class DeformableAttention(nn.Module):
    def __init__(self, config: DinoConfig) -> None:
        super().__init__()
        self.head_count = config.heads
        self.point_count = config.points
        slot_count = config.heads * LEVEL_COUNT * config.points
        self.sampling_offsets = Linear(config.width, slot_count * 2)
        self.attention_weights = Linear(config.width, slot_count)
        self.value_proj = Linear(config.width, config.width)
        self.output_proj = Linear(config.width, config.width)
        self._initialise_sampling()

    @torch.no_grad()
    def _initialise_sampling(self) -> None:
        """Give each head a different direction, with equally weighted points one pixel apart along it."""
        angles = torch.arange(self.head_count) * (2 * math.pi / self.head_count)
        directions = functional.normalize(torch.stack([angles.cos(), angles.sin()], -1), p=math.inf)
        distances = torch.arange(1, self.point_count + 1).view(-1, 1)
        offsets = directions.view(-1, 1, 1, 2) * distances
        self.sampling_offsets.bias.copy_(offsets.expand(-1, LEVEL_COUNT, -1, -1).flatten())
        for parameter in (self.sampling_offsets.weight, *self.attention_weights.parameters()):
            parameter.zero_()

    def build_sampler(self, tokens: Tensor, shapes: LevelShapes) -> ValueSampler:
        """Project `tokens` `[B, tokens, width]` to values, for the fastest sampler that the device supports."""
        values = apply_in_chunks(self.value_proj, tokens).unflatten(-1, (self.head_count, -1))
        if not torch.is_grad_enabled() and is_triton_supported(values.device):
            from streetrisk.inference.dino.triton_attention import TritonSampler

            return TritonSampler(values, shapes, self.point_count)
        return EmbeddingBagSampler.from_values(values, shapes, self.point_count)

    def build_sparse_sampler(self, tokens: Tensor, shapes: LevelShapes) -> ValueSampler:
        """Build a sampler for the decoder, whose queries sample only a small fraction of a large map."""
        if not is_cpu_inference(tokens) or tokens.shape[1] < _MIN_TOKENS_FOR_DEFERRED_PROJECTION:
            return self.build_sampler(tokens, shapes)
        ones = tokens.new_ones(*tokens.shape[:2], 1, 1)
        return DeferredProjectionSampler(
            token_sampler=EmbeddingBagSampler.from_values(tokens[:, :, None], shapes, self.point_count),
            coverage_sampler=EmbeddingBagSampler.from_values(ones, shapes, self.point_count),
            projection=self.value_proj,
        )

    def forward(self, queries: Tensor, references: Tensor, sampler: ValueSampler) -> Tensor:
        offsets = self.sampling_offsets(queries)
        logits = self.attention_weights(queries).unflatten(-1, (self.head_count, -1))
        output: Tensor = self.output_proj(sampler.attend(offsets, logits, references))
        return output
