import pytest
import torch

from streetrisk.inference.dino.config import DinoConfig
from streetrisk.inference.dino.position_encoding import build_token_boxes
from streetrisk.inference.dino.query_selection import QuerySelection


def test_border_token_is_zeroed_and_proposes_a_saturated_box():
    selection = QuerySelection(DinoConfig(width=8))
    priors = build_token_boxes([(3, 60)], "cpu")
    # Tokens 0 and 59 are on the border, and 61 is not.
    proposals = selection.predict_proposals(torch.randn(1, 180, 8), priors, torch.tensor([[0, 59, 61]]))
    assert proposals.boxes[0, :2].eq(1).all()
    assert proposals.boxes[0, 2].tolist() == pytest.approx([1.5 / 60, 0.5, 0.05, 0.05])
    torch.testing.assert_close(proposals.logits[0, 0], proposals.logits[0, 1])


@torch.no_grad()
def test_unused_logit_takes_part_in_the_ranking():
    torch.manual_seed(0)
    selection = QuerySelection(DinoConfig(width=8, queries=4))
    selection.class_head.bias[0] = 100
    shapes = [(5, 5)]
    tokens = torch.randn(1, 25, 8)
    all_proposals = selection.predict_proposals(tokens, build_token_boxes(shapes, "cpu"), torch.arange(25)[None])
    torch.testing.assert_close(selection(tokens, shapes).logits[0, :, 0], all_proposals.logits[0, :, 0].topk(4).values)
