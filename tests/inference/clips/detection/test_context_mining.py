import pytest
import torch
from torchvision.ops import roi_pool

from streetrisk.inference.clips.detection.context_mining import AugmentedContextMining, ContextMining

IMAGE_HEIGHT = 600
IMAGE_WIDTH = 800


def pool_by_definition(features, boxes, margins_xy):
    """Pool each context separately and take the maximum, as the paper defines it."""
    pooled = []
    for box in boxes:
        contexts = [box]
        if (box[2] - box[0]) * (box[3] - box[1]) <= 0.01 * IMAGE_HEIGHT * IMAGE_WIDTH:
            candidates = box + torch.tensor([[-x, -y, x, y] for x, y in margins_xy]).reshape(-1, 4)
            contexts += candidates[(candidates[:, 2:] > candidates[:, :2]).all(1)].unbind()
        pooled.append(roi_pool(features, [torch.stack(contexts)], 7, 1 / 16).amax(0))
    return torch.stack(pooled)


@pytest.mark.parametrize(
    ("pooler", "margins_xy"),
    [
        (ContextMining(16, 4), [(4 * step, 4 * step) for step in range(17)]),
        (ContextMining(2, 2), [(2, 2), (4, 4)]),
        (AugmentedContextMining(8, 4), [(4 * x, 4 * y) for x in range(-8, 9) for y in range(-8, 9)]),
    ],
    ids=["cm-16", "cm-2", "acm-8"],
)
def test_output_and_gradient_match_the_definition(pooler, margins_xy):
    torch.manual_seed(0)
    features = torch.rand(1, 3, 38, 50, requires_grad=True)
    corners = torch.rand(80, 2) * torch.tensor([IMAGE_WIDTH, IMAGE_HEIGHT])
    random_boxes = torch.cat([corners, corners + 2 + torch.rand(80, 2) ** 2 * 200], 1)
    edge_case_boxes = torch.tensor([[0.0, 0, 8, 8], [792, 592, 800, 600], [8, 24, 40, 56]])
    boxes = torch.cat([random_boxes, edge_case_boxes])

    actual = pooler({"0": features}, [boxes], [(IMAGE_HEIGHT, IMAGE_WIDTH)])
    expected = pool_by_definition(features, boxes, margins_xy)
    assert torch.equal(actual, expected)
    assert not torch.equal(actual, pool_by_definition(features, boxes, []))

    output_gradient = torch.rand_like(actual)
    actual_gradient = torch.autograd.grad(actual, features, output_gradient)
    expected_gradient = torch.autograd.grad(expected, features, output_gradient)
    torch.testing.assert_close(actual_gradient, expected_gradient, rtol=1e-4, atol=1e-4)
