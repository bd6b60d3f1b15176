import pytest
import torch
from torch.nn import functional

from streetrisk.inference.dino.config import LEVEL_COUNT, DinoConfig
from streetrisk.inference.dino.deformable_attention import (
    DeferredProjectionSampler,
    DeformableAttention,
    EmbeddingBagSampler,
)

HEAD_COUNT = 2
POINT_COUNT = 3
CHANNELS = 4


def count_tokens(shapes):
    return sum(height * width for height, width in shapes)


def sum_grid_samples(values, shapes, pixels_xy, weights):
    """Compute the reference result with torch's bilinear sampling, one level and head at a time."""
    pixels_xy = pixels_xy.unflatten(-1, (HEAD_COUNT, len(shapes), POINT_COUNT, 2))
    weights = weights.unflatten(-1, (len(shapes), POINT_COUNT))
    values_by_level = values.split([height * width for height, width in shapes], 1)
    head_sums = [0] * HEAD_COUNT
    for level, (height, width) in enumerate(shapes):
        for head in range(HEAD_COUNT):
            maps = values_by_level[level][:, :, head].mT.unflatten(-1, (height, width))
            grid = (pixels_xy[:, :, head, level] + 0.5) / torch.tensor([width, height]) * 2 - 1
            samples = functional.grid_sample(maps, grid, align_corners=False)
            head_sums[head] = head_sums[head] + (samples * weights[:, None, :, head, level]).sum(-1).mT
    return torch.cat(head_sums, -1)


@pytest.mark.parametrize("shapes", [[(7, 9), (4, 5), (2, 3), (1, 2)], [(5, 2), (3, 1), (2, 1), (1, 1)]])
def test_samples_and_gradients_match_grid_sample(shapes):
    torch.manual_seed(0)
    values = torch.randn(2, count_tokens(shapes), HEAD_COUNT, CHANNELS, requires_grad=True)
    pixels_xy = (torch.randn(2, 50, HEAD_COUNT * LEVEL_COUNT * POINT_COUNT * 2) * 3 + 1).requires_grad_()
    weights = torch.rand(2, 50, HEAD_COUNT, LEVEL_COUNT * POINT_COUNT, requires_grad=True)
    output_gradient = torch.randn(2, 50, HEAD_COUNT * CHANNELS)
    actual = EmbeddingBagSampler.from_values(values, shapes, POINT_COUNT).sum_samples(pixels_xy, weights)
    expected = sum_grid_samples(values, shapes, pixels_xy, weights)
    torch.testing.assert_close(actual, expected)
    actual_gradients = torch.autograd.grad(actual, (values, pixels_xy, weights), output_gradient)
    expected_gradients = torch.autograd.grad(expected, (values, pixels_xy, weights), output_gradient)
    torch.testing.assert_close(actual_gradients, expected_gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("reference_size", [2, 4])
@torch.no_grad()
def test_deferred_projection_gives_the_same_result_even_outside_the_maps(reference_size):
    torch.manual_seed(0)
    attention = DeformableAttention(DinoConfig(width=32))
    attention.sampling_offsets.weight.normal_()
    attention.attention_weights.weight.normal_()
    shapes = [(110, 150), (55, 75), (28, 38), (14, 19)]
    tokens = torch.randn(2, count_tokens(shapes), 32)
    queries = torch.randn(2, 50, 32)
    references = torch.rand(2, 50, reference_size)
    sampler = attention.build_sparse_sampler(tokens, shapes)
    assert isinstance(sampler, DeferredProjectionSampler)
    expected = attention(queries, references, attention.build_sampler(tokens, shapes))
    torch.testing.assert_close(attention(queries, references, sampler), expected)
