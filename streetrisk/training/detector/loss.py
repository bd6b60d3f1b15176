"""DINO's training loss."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from streetrisk.inference.dino.model import Dino
from streetrisk.inference.dino.position_encoding import build_token_boxes
from streetrisk.inference.dino.pyramid import FeaturePyramid
from streetrisk.inference.dino.query_selection import Prediction
from streetrisk.training.detector.denoising import add_denoising_queries
from streetrisk.training.detector.matching import FOCAL_ALPHA, Matches, match_one_to_many, match_one_to_one
from streetrisk.training.detector.targets import Targets, compute_aligned_giou, compute_aligned_iou

_L1_WEIGHT = 5
_GIOU_WEIGHT = 2
_DENSE_PROPOSAL_WEIGHT = 2


@dataclass(frozen=True)
class LossConfig:
    """The defaults are DINO's. The two flags speed up convergence on a short schedule."""

    denoising_pairs: int = 100
    quality_targets: bool = False
    """Make a matched score's target depend on its box's IoU instead of being 1, so that accurate boxes rank first."""
    dense_proposals: bool = False
    """Supervise every token's proposal, with several positives per object, instead of only the selected ones."""


def compute_dino_losses(
    model: Dino, pyramid: FeaturePyramid, targets: Targets, config: LossConfig
) -> dict[str, Tensor]:
    """Run the transformer on the backbone's output `pyramid`, and return the terms of the loss by name."""
    pyramid = model.encode(pyramid)
    if not model.config.two_stage:
        predictions, _ = model.decode(pyramid)
        return {"decoder": _sum_matched_losses(predictions, targets, config)}
    if config.dense_proposals:
        proposal_loss, anchors = _compute_dense_proposal_loss(model, pyramid, targets, config)
    else:
        proposals = model.selection(pyramid.tokens, pyramid.shapes)
        proposal_loss = _sum_matched_losses([proposals], targets, config)
        anchors = proposals.boxes
    queries, denoising_matches, is_valid = add_denoising_queries(
        model, model.build_queries(anchors), targets, config.denoising_pairs
    )
    predictions, _ = model.decoder(queries, pyramid.tokens, pyramid.shapes)
    added_count = is_valid.shape[1]
    denoising = [Prediction(layer.logits[:, :added_count], layer.boxes[:, :added_count]) for layer in predictions]
    regular = [Prediction(layer.logits[:, added_count:], layer.boxes[:, added_count:]) for layer in predictions]
    decoder_loss = _sum_matched_losses(regular, targets, config)
    denoising_losses = [compute_set_loss(layer, denoising_matches, targets, config, is_valid) for layer in denoising]
    return {"proposals": proposal_loss, "decoder": decoder_loss, "denoising": torch.stack(denoising_losses).sum()}


def compute_set_loss(
    prediction: Prediction, matches: Matches, targets: Targets, config: LossConfig, mask: Tensor | None = None
) -> Tensor:
    """Return the focal, L1 and GIoU loss per matched object. Predictions where `mask` `[B, N]` is false are ignored."""
    image_indices, prediction_indices, object_indices = matches
    boxes = prediction.boxes[image_indices, prediction_indices]
    target_boxes = targets.boxes[image_indices, object_indices]
    label_ids = targets.label_ids[image_indices, object_indices]

    is_negative = targets.is_exhaustive[:, None].expand_as(prediction.logits).clone()
    if mask is not None:
        is_negative &= mask[..., None]
    # A matched object is a negative for every other class, even one that the image does not annotate.
    is_negative[image_indices, prediction_indices] = True
    is_negative[image_indices, prediction_indices, label_ids] = False
    negative_loss = (prediction.logits.sigmoid().square() * softplus(prediction.logits) * is_negative).sum()

    logits = prediction.logits[image_indices, prediction_indices, label_ids]
    if config.quality_targets:
        iou = compute_aligned_iou(boxes, target_boxes)
        target_scores = (logits.sigmoid() ** 0.25 * iou**0.75).detach().clamp(min=0.01)
        class_loss = (softplus(logits) - target_scores * logits).sum() + negative_loss
    else:
        positive_loss = ((1 - logits.sigmoid()).square() * softplus(-logits)).sum()
        class_loss = FOCAL_ALPHA * positive_loss + (1 - FOCAL_ALPHA) * negative_loss
    l1_loss = (boxes - target_boxes).abs().sum()
    giou_loss = (1 - compute_aligned_giou(boxes, target_boxes)).sum()
    total_loss: Tensor = class_loss + _L1_WEIGHT * l1_loss + _GIOU_WEIGHT * giou_loss
    return total_loss / max(len(image_indices), 1)


def _sum_matched_losses(predictions: list[Prediction], targets: Targets, config: LossConfig) -> Tensor:
    losses = [
        compute_set_loss(prediction, match_one_to_one(prediction, targets), targets, config)
        for prediction in predictions
    ]
    return torch.stack(losses).sum()


def _compute_dense_proposal_loss(
    model: Dino, pyramid: FeaturePyramid, targets: Targets, config: LossConfig
) -> tuple[Tensor, Tensor]:
    """Return the loss over all tokens' proposals, and the boxes `[B, Q, 4]` of the top-scoring ones."""
    selection = model.selection
    priors = build_token_boxes(pyramid.shapes, pyramid.tokens.device)
    states = selection.project_tokens(pyramid.tokens, priors)
    logits = selection.class_head(states).float()
    with torch.no_grad():
        boxes = selection.predict_boxes(states, priors)
        top_indices = logits.amax(-1).topk(min(selection.query_count, logits.shape[1])).indices
    matches = match_one_to_many(Prediction(logits, boxes), priors, targets)
    # Only matched boxes enter the loss, so only they are recomputed with gradients.
    matched_indices = matches.image_indices, matches.prediction_indices
    matched_boxes = selection.predict_boxes(states[matched_indices], priors[0, matches.prediction_indices])
    proposals = Prediction(logits, boxes.index_put(matched_indices, matched_boxes))
    loss = _DENSE_PROPOSAL_WEIGHT * compute_set_loss(proposals, matches, targets, config)
    return loss, boxes.take_along_dim(top_indices[..., None], 1)
