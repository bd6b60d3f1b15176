"""Context Mining and Augmented Context Mining (Shah et al., 2018), as torchvision RoI poolers.

An RoI pooling bin is a maximum over cells of the feature map, and mining takes the maximum of that bin over all
contexts. One maximum over the union of those cells is therefore equivalent to pooling 17 or 289 boxes.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import MultiScaleRoIAlign, box_area, roi_pool

BINS_PER_SIDE = 7
_FEATURE_STRIDE_PX = 16
# Contexts are mined only for regions up to this fraction of the image area.
_MAX_MINED_AREA_FRACTION = 0.01


class RegionPooler(MultiScaleRoIAlign):  # type: ignore[misc]
    """Plain RoI max pooling. torchvision's Faster R-CNN accepts only subclasses of `MultiScaleRoIAlign`."""

    def __init__(self) -> None:
        super().__init__(["0"], BINS_PER_SIDE, sampling_ratio=0)

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Tensor:
        """Pool each image's `boxes` from the non-negative feature map `x["0"]`, to `[regions, C, 7, 7]`."""
        return torch.cat(
            [
                self.pool_regions(features, regions.float(), height * width)
                for features, regions, (height, width) in zip(x["0"].float(), boxes, image_shapes, strict=True)
            ]
        )

    def pool_regions(self, features: Tensor, boxes: Tensor, image_area_px: int) -> Tensor:
        """Pool the xyxy `boxes` of one image from its `features` `[C, H, W]`."""
        pooled: Tensor = roi_pool(features[None], [boxes], BINS_PER_SIDE, 1 / _FEATURE_STRIDE_PX)
        return pooled


class ContextMining(RegionPooler):
    """A pooler that adds `context_count` boxes to a small region, each `step_px` larger on all sides than the last."""

    def __init__(self, context_count: int, step_px: int) -> None:
        super().__init__()
        self.margins_px = [step * step_px for step in range(context_count + 1)]

    def pool_regions(self, features: Tensor, boxes: Tensor, image_area_px: int) -> Tensor:
        is_small = box_area(boxes) <= _MAX_MINED_AREA_FRACTION * image_area_px
        pooled = features.new_empty(len(boxes), len(features), BINS_PER_SIDE, BINS_PER_SIDE)
        pooled[~is_small] = super().pool_regions(features, boxes[~is_small], image_area_px)
        if is_small.any():
            pooled[is_small] = self._pool_contexts(features, boxes[is_small])
        return pooled

    def combine_masks(self, row_masks: Tensor, column_masks: Tensor) -> Tensor:
        """Combine two axes' masks `[N, contexts, 7, cells]` into each bin's cell mask `[N, 7, 7, rows, columns]`."""
        return torch.einsum("nciy,ncjx->nijyx", row_masks.float(), column_masks.float()) > 0

    def _pool_contexts(self, features: Tensor, boxes: Tensor) -> Tensor:
        channel_count, height, width = features.shape
        margins_px = boxes.new_tensor(self.margins_px)
        first_rows, row_masks = _compute_bin_masks(boxes[:, 1], boxes[:, 3], margins_px, height)
        first_columns, column_masks = _compute_bin_masks(boxes[:, 0], boxes[:, 2], margins_px, width)
        bin_indices, rows, columns = self.combine_masks(row_masks, column_masks).flatten(0, 2).nonzero(as_tuple=True)
        region_indices = bin_indices // BINS_PER_SIDE**2
        cell_indices = (first_rows[region_indices] + rows) * width + first_columns[region_indices] + columns
        all_bins = torch.arange(len(boxes) * BINS_PER_SIDE**2, device=bin_indices.device)
        bin_offsets = torch.searchsorted(bin_indices.contiguous(), all_bins)
        maxima = functional.embedding_bag(cell_indices, features.flatten(1).T.contiguous(), bin_offsets, mode="max")
        return maxima.view(-1, BINS_PER_SIDE, BINS_PER_SIDE, channel_count).permute(0, 3, 1, 2)


class AugmentedContextMining(ContextMining):
    """A pooler that grows and shrinks width and height independently, by up to `step_count` steps.

    A context that shrinks to an empty box is omitted.
    """

    def __init__(self, step_count: int, step_px: int) -> None:
        super().__init__(step_count, step_px)
        self.margins_px = [step * step_px for step in range(-step_count, step_count + 1)]

    def combine_masks(self, row_masks: Tensor, column_masks: Tensor) -> Tensor:
        return row_masks.any(1)[:, :, None, :, None] & column_masks.any(1)[:, None, :, None, :]


def _compute_bin_masks(low_px: Tensor, high_px: Tensor, margins_px: Tensor, cell_count: int) -> tuple[Tensor, Tensor]:
    """For one axis, return each region's first cell `[N]`, and a mask `[N, contexts, 7, cells]` from that cell on."""
    device = low_px.device
    low_px = low_px[:, None] - margins_px
    high_px = high_px[:, None] + margins_px
    first_cells = _round_half_away_from_zero(low_px / _FEATURE_STRIDE_PX)[..., None]
    last_cells = _round_half_away_from_zero(high_px / _FEATURE_STRIDE_PX)[..., None]
    lengths = (last_cells - first_cells + 1).clamp(min=1).long()
    # A lookup table from the CPU, because division on a GPU rounds differently from `roi_pool`.
    bin_sizes = (torch.arange(int(lengths.max()) + 1) / BINS_PER_SIDE).to(device)[lengths]
    bin_edges = torch.arange(BINS_PER_SIDE + 1, device=device) * bin_sizes
    bin_starts = (first_cells + bin_edges[..., :-1].floor()).clamp(0, cell_count)
    bin_ends = (first_cells + bin_edges[..., 1:].ceil()).clamp(0, cell_count)
    origins = bin_starts.amin((1, 2))
    max_extent = int((bin_ends.amax((1, 2)) - origins).max())
    cells = (origins[:, None] + torch.arange(max_extent, device=device))[:, None, None]
    is_valid_context = ((high_px > low_px) | (margins_px == 0))[..., None, None]
    return origins.long(), (cells >= bin_starts[..., None]) & (cells < bin_ends[..., None]) & is_valid_context


def _round_half_away_from_zero(values: Tensor) -> Tensor:
    """Round as `roi_pool` does. `torch.round` rounds half to even."""
    return values.sign() * (values.abs() + 0.5).floor()
