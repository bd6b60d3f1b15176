"""Assignment of predictions to ground-truth objects, for the loss."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import softplus
from torchvision.ops import generalized_box_iou

from streetrisk.inference.dino.query_selection import Prediction, is_valid_prior
from streetrisk.training.detector.targets import Targets, compute_aligned_iou, to_xyxy

FOCAL_ALPHA = 0.25
_CLASS_COST_WEIGHT = 2
_L1_COST_WEIGHT = 5
_GIOU_COST_WEIGHT = 2
_TOKENS_PER_OBJECT = 4
_CANDIDATES_PER_OBJECT = 48


class Matches(NamedTuple):
    """Index vectors with one element for each matched pair."""

    image_indices: Tensor
    prediction_indices: Tensor
    object_indices: Tensor


@torch.no_grad()
def match_one_to_one(prediction: Prediction, targets: Targets) -> Matches:
    """Return the Hungarian assignment of minimum total cost in each image."""
    logits = prediction.logits.take_along_dim(targets.label_ids[:, None], 2)
    scores = logits.sigmoid()
    positive_costs = FOCAL_ALPHA * (1 - scores) ** 2 * softplus(-logits)
    negative_costs = (1 - FOCAL_ALPHA) * scores**2 * softplus(logits)
    costs = (
        _CLASS_COST_WEIGHT * (positive_costs - negative_costs)
        + _L1_COST_WEIGHT * torch.cdist(prediction.boxes, targets.boxes, p=1)
        - _GIOU_COST_WEIGHT * generalized_box_iou(to_xyxy(prediction.boxes), to_xyxy(targets.boxes))
    )
    object_counts = targets.is_valid.sum(1).tolist()
    assignments = []
    for image_index, (image_costs, object_count) in enumerate(zip(costs.cpu().numpy(), object_counts, strict=True)):
        prediction_indices, object_indices = linear_sum_assignment(image_costs[:, :object_count])
        assignments.append(np.stack(np.broadcast_arrays(image_index, prediction_indices, object_indices)))
    return Matches(*torch.from_numpy(np.concatenate(assignments, 1)).to(costs.device))


@torch.no_grad()
def match_one_to_many(proposals: Prediction, priors: Tensor, targets: Targets) -> Matches:
    """Assign to each object the few tokens near its centre whose proposals have the best IoU and score."""
    image_indices, object_indices = targets.is_valid.nonzero().T
    boxes = targets.boxes[image_indices, object_indices]
    label_ids = targets.label_ids[image_indices, object_indices]
    priors = priors[0]
    token_count = len(priors)

    radii = boxes[:, None, 2:].clamp(min=0.03)
    squared_distances = ((priors[:, :2] - boxes[:, None, :2]) / radii).square().sum(-1)
    scale_errors = (priors[:, 2].log() - boxes[:, 2:].log().mean(-1, keepdim=True)).square()
    proximities = (-6 * squared_distances - scale_errors).exp() * is_valid_prior(priors)[:, 0]
    proximities, candidate_indices = proximities.topk(min(_CANDIDATES_PER_OBJECT, token_count))

    iou = compute_aligned_iou(proposals.boxes[image_indices[:, None], candidate_indices], boxes[:, None])
    scores = proposals.logits[image_indices[:, None], candidate_indices, label_ids[:, None]].sigmoid()
    qualities, best_columns = (proximities.sqrt() * (iou + 0.05) ** 3 * scores.sqrt()).topk(_TOKENS_PER_OBJECT)
    qualities = qualities.flatten()
    token_indices = candidate_indices.gather(1, best_columns).flatten()
    image_indices = image_indices.repeat_interleave(_TOKENS_PER_OBJECT)
    object_indices = object_indices.repeat_interleave(_TOKENS_PER_OBJECT)

    # A token that two objects select is assigned to the one with the higher quality.
    flat_indices = image_indices * token_count + token_indices
    max_qualities = qualities.new_zeros(len(targets.boxes) * token_count)
    max_qualities = max_qualities.scatter_reduce(0, flat_indices, qualities, "amax")
    keep_mask = (qualities == max_qualities[flat_indices]) & (qualities > 0)
    return Matches(image_indices[keep_mask], token_indices[keep_mask], object_indices[keep_mask])
