"""DINO's contrastive denoising: extra queries whose anchors are ground-truth boxes with noise.

A positive query has little noise, and must reconstruct its box. A negative one has more, and must predict background.
"""

import torch
from torch import Tensor

from streetrisk.inference.dino.decoder import Queries
from streetrisk.inference.dino.model import Dino
from streetrisk.training.detector.matching import Matches
from streetrisk.training.detector.targets import Targets, to_xyxy

_LABEL_NOISE_RATIO = 0.5
_BOX_NOISE_SCALE = 1.0


def add_denoising_queries(
    model: Dino, queries: Queries, targets: Targets, pair_count: int
) -> tuple[Queries, Matches, Tensor]:
    """Prepend about `pair_count` positive and as many negative queries to `queries`.

    Return all queries, the object of each positive query, and a mask `[B, added queries]` that is false for padding.
    """
    batch_size, object_count = targets.is_valid.shape
    group_count = max(pair_count // object_count, 1)
    group_size = 2 * object_count
    device = targets.boxes.device
    # The third axis is positive, negative.
    shape = (batch_size, group_count, 2, object_count)

    label_ids = targets.label_ids[:, None, None].expand(shape)
    is_relabelled = torch.rand(shape, device=device) < _LABEL_NOISE_RATIO / 2
    label_ids = torch.where(is_relabelled, torch.randint(model.config.logits, shape, device=device), label_ids)

    # A positive query's corners move by up to 0.5 times the box's size, and a negative one's by 0.5 to 1 times.
    boxes = targets.boxes[:, None, None]
    magnitudes = torch.rand(*shape, 4, device=device) + torch.arange(2, device=device).view(2, 1, 1)
    signs = torch.randint(2, magnitudes.shape, device=device) * 2 - 1
    noise = magnitudes * (signs * boxes[..., 2:].tile(2) / 2 * _BOX_NOISE_SCALE)
    corner1, corner2 = (to_xyxy(boxes) + noise).clamp(0, 1).chunk(2, -1)
    anchors = torch.cat([(corner1 + corner2) / 2, (corner2 - corner1).abs()], -1).flatten(1, 3)

    # The model's regular queries form the last group. Attending to another denoising group would leak the targets.
    query_count = anchors.shape[1] + queries.anchors.shape[1]
    group_ids = (torch.arange(query_count, device=device) // group_size).clamp(max=group_count)
    attention_mask = (group_ids[:, None] != group_ids) & (group_ids < group_count)
    content = torch.cat([model.label_content(label_ids.flatten(1)), queries.content], 1)
    all_queries = Queries(content, torch.cat([anchors, queries.anchors], 1), attention_mask)

    is_valid = targets.is_valid[:, None, None].expand(shape)
    image_indices, group_indices, object_indices = is_valid[:, :, 0].nonzero().T
    matches = Matches(image_indices, group_indices * group_size + object_indices, object_indices)
    return all_queries, matches, is_valid.flatten(1)
