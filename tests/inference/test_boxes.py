import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from streetrisk.inference.boxes import compute_areas, compute_iou, compute_pairwise_iou, intersect_boxes

NO_BOXES = np.zeros((0, 4))
SQUARE = np.array([0.0, 0, 2, 2])


def test_empty_inputs_give_empty_outputs():
    assert compute_areas(NO_BOXES).shape == (0,)
    assert compute_pairwise_iou(NO_BOXES, SQUARE[None]).shape == (0, 1)
    assert compute_pairwise_iou(SQUARE[None], NO_BOXES).shape == (1, 0)


@pytest.mark.parametrize(
    ("box", "expected_intersection", "expected_iou"),
    [
        ([0, 0, 2, 2], 4, 1),
        ([1, 1, 3, 3], 1, 1 / 7),
        ([0, 0, 1, 1], 1, 1 / 4),
        ([2, 0, 4, 2], 0, 0),
        ([5, 5, 6, 6], 0, 0),
        ([2, 2, 0, 0], 0, 0),
    ],
)
def test_intersection_and_iou_with_a_square(box, expected_intersection, expected_iou):
    box = np.array(box, float)
    assert compute_areas(intersect_boxes(SQUARE, box)) == expected_intersection
    assert compute_iou(SQUARE, box) == pytest.approx(expected_iou)


def test_iou_of_two_empty_boxes_is_zero():
    assert compute_iou(np.zeros(4), np.zeros(4)) == 0


def test_pairwise_iou_matches_torchvision():
    corners = np.sort(np.random.default_rng(0).uniform(0, 100, (12, 2, 2)), axis=1)
    first, second = np.split(corners.reshape(-1, 4).astype(np.float32), [5])
    iou = compute_pairwise_iou(first, second)
    assert iou.dtype == np.float64
    np.testing.assert_allclose(iou, box_iou(torch.from_numpy(first), torch.from_numpy(second)).numpy(), atol=1e-6)
