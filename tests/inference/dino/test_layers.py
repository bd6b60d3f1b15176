import math

import pytest
import torch
from torch.nn import functional

from streetrisk.inference.dino.layers import Linear
from streetrisk.inference.dino.position_encoding import compute_clamped_logit
from streetrisk.inference.dino.winograd import convolve_3x3


@pytest.mark.parametrize("size", [(1, 1), (4, 8), (7, 5), (50, 61), (9, 530)])
def test_winograd_convolution_matches_conv2d(size):
    torch.manual_seed(0)
    maps = torch.randn(2, 6, *size)
    weight = torch.randn(5, 6, 3, 3) / 7
    bias = torch.randn(5)
    actual = convolve_3x3(maps.permute(0, 2, 3, 1), weight, bias).permute(0, 3, 1, 2)
    torch.testing.assert_close(actual, functional.conv2d(maps, weight, bias, padding=1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("row_count", [3, 2000])
def test_linear_matches_torch(row_count):
    layer = Linear(8, 5)
    inputs = torch.randn(2, row_count, 8)
    torch.testing.assert_close(layer(inputs), functional.linear(inputs, layer.weight, layer.bias))


def test_logit_is_clamped_at_both_ends():
    logits = compute_clamped_logit(torch.tensor([0, 0.5, 1]))
    assert logits.tolist() == pytest.approx([-math.log(1000), 0, math.log(1000)])
