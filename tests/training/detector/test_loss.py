import math

import pytest
import torch
from torch.optim.lr_scheduler import LambdaLR

from streetrisk.inference.dino.config import DinoConfig
from streetrisk.inference.dino.model import Dino
from streetrisk.inference.dino.position_encoding import build_token_boxes
from streetrisk.inference.dino.pyramid import FeaturePyramid
from streetrisk.inference.dino.query_selection import Prediction
from streetrisk.training.detector.denoising import add_denoising_queries
from streetrisk.training.detector.loss import LossConfig, compute_dino_losses, compute_set_loss
from streetrisk.training.detector.matching import match_one_to_many, match_one_to_one
from streetrisk.training.detector.targets import Targets, compute_aligned_giou, compute_aligned_iou

LEFT_BOX = [0.25, 0.5, 0.2, 0.4]
RIGHT_BOX = [0.7, 0.3, 0.3, 0.2]
TINY_CONFIG = DinoConfig(
    logits=2, width=32, heads=2, points=2, feedforward=32, encoder_layers=1, decoder_layers=2, queries=8
)
SHAPES = [(8, 8), (4, 4), (2, 2), (1, 1)]
TOKEN_COUNT = 85


def make_targets(*images, is_exhaustive=(True, True)):
    """Build targets from a list of (label id, box) for each image."""
    boxes = [torch.tensor([box for _, box in image]).view(-1, 4) for image in images]
    label_ids = [torch.tensor([label_id for label_id, _ in image], dtype=torch.long) for image in images]
    return Targets.from_lists(boxes, label_ids, torch.tensor([is_exhaustive] * len(images)))


def overfit_transformer(model, targets, config, learning_rate, step_count):
    """Train on one random pyramid, and return the IoU of each class's top-scoring box with that class's target."""
    pyramid = FeaturePyramid(torch.randn(1, TOKEN_COUNT, model.config.width), SHAPES, torch.zeros(1, 1))
    weights = [weight for name, weight in model.named_parameters() if "backbone" not in name]
    optimiser = torch.optim.AdamW(weights, learning_rate)
    scheduler = LambdaLR(optimiser, lambda step: 1 - step / step_count)
    for _ in range(step_count):
        optimiser.zero_grad()
        sum(compute_dino_losses(model, pyramid, targets, config).values()).backward()
        optimiser.step()
        scheduler.step()
    predictions, _ = model.decode(model.encode(pyramid))
    best_queries = predictions[-1].logits[0].argmax(0)
    return compute_aligned_iou(predictions[-1].boxes[0, best_queries], targets.boxes[0])


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Dino(TINY_CONFIG)


def test_iou_and_giou_match_analytic_values():
    box = torch.tensor([1.0, 1, 2, 2])
    other_boxes = torch.tensor([[2.0, 2, 2, 2], [5, 1, 2, 2]])
    assert compute_aligned_iou(box, other_boxes).tolist() == pytest.approx([1 / 7, 0])
    assert compute_aligned_giou(box, other_boxes).tolist() == pytest.approx([1 / 7 - 2 / 9, -1 / 3])


def test_hungarian_matching_assigns_each_object_its_overlapping_query():
    prediction = Prediction(torch.zeros(2, 3, 2), torch.tensor([[RIGHT_BOX, [0.5] * 4, LEFT_BOX]] * 2))
    matches = match_one_to_one(prediction, make_targets([(0, LEFT_BOX), (1, RIGHT_BOX)], [(0, LEFT_BOX)]))
    assert torch.stack(matches).T.tolist() == [[0, 0, 1], [0, 2, 0], [1, 2, 0]]


@pytest.mark.parametrize(
    ("is_exhaustive", "negative_count"), [((True, True), 3), ((True, False), 2), ((False, False), 1)]
)
def test_loss_matches_its_analytic_value_and_ignores_unannotated_classes(is_exhaustive, negative_count):
    # Every score is 0.5, and the matched box is half as wide as its object.
    prediction = Prediction(torch.zeros(1, 2, 2), torch.tensor([[[0.25, 0.5, 0.1, 0.4], RIGHT_BOX]]))
    targets = make_targets([(0, LEFT_BOX)], is_exhaustive=is_exhaustive)
    focal_loss = (0.25 + 0.75 * negative_count) * 0.25 * math.log(2)
    loss = compute_set_loss(prediction, match_one_to_one(prediction, targets), targets, LossConfig())
    assert loss.item() == pytest.approx(focal_loss + 5 * 0.1 + 2 * 0.5)


def test_dense_matching_assigns_four_nearby_tokens_to_each_object():
    priors = build_token_boxes([(16, 16), (8, 8)], "cpu")
    targets = make_targets([(0, LEFT_BOX), (1, RIGHT_BOX)])
    matches = match_one_to_many(Prediction(torch.zeros(1, 320, 2), priors), priors, targets)
    assert matches.object_indices.bincount().tolist() == [4, 4]
    centre_offsets = priors[0, matches.prediction_indices, :2] - targets.boxes[0, matches.object_indices, :2]
    assert centre_offsets.abs().max() < 0.15


def test_denoising_queries_start_near_their_object_and_do_not_affect_regular_queries(model):
    regular_queries = model.build_queries(torch.rand(2, 8, 4))
    targets = make_targets([(0, LEFT_BOX), (1, RIGHT_BOX)], [(1, RIGHT_BOX)])
    queries, matches, is_valid = add_denoising_queries(model, regular_queries, targets, pair_count=40)
    assert is_valid.sum(1).tolist() == [80, 40]
    target_boxes = targets.boxes[matches.image_indices, matches.object_indices]
    positive_anchors = queries.anchors[matches.image_indices, matches.prediction_indices]
    negative_anchors = queries.anchors[matches.image_indices, matches.prediction_indices + 2]
    positive_iou = compute_aligned_iou(positive_anchors, target_boxes).mean()
    assert positive_iou > 1.5 * compute_aligned_iou(negative_anchors, target_boxes).mean()

    tokens = torch.randn(2, TOKEN_COUNT, 32)
    _, states = model.decoder(queries, tokens, SHAPES)
    _, expected_states = model.decoder(regular_queries, tokens, SHAPES)
    torch.testing.assert_close(states[:, 80:], expected_states, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("config", [LossConfig(10), LossConfig(10, quality_targets=True, dense_proposals=True)])
def test_dino_overfits_one_scene(model, config):
    targets = make_targets([(0, LEFT_BOX), (1, RIGHT_BOX)])
    assert overfit_transformer(model, targets, config, learning_rate=3e-3, step_count=200).min() > 0.7


@pytest.mark.slow
def test_deformable_detr_overfits_one_scene():
    torch.manual_seed(0)
    model = Dino(
        DinoConfig(two_stage=False, logits=2, width=64, feedforward=128, encoder_layers=1, decoder_layers=2, queries=10)
    )
    targets = make_targets([(0, [0.25, 0.5, 0.2, 0.3]), (1, [0.7, 0.4, 0.3, 0.2])])
    assert overfit_transformer(model, targets, LossConfig(), learning_rate=2e-3, step_count=150).min() > 0.8


def test_gradients_reach_the_backbone_for_an_image_with_no_objects(model):
    pyramid = model.backbone(torch.randn(1, 3, 128, 128))
    sum(compute_dino_losses(model, pyramid, make_targets([]), LossConfig()).values()).backward()
    assert 0 < model.backbone.conv1.weight.grad.abs().sum() < math.inf
