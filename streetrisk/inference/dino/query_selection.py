"""DINO's mixed query selection: the top-scoring tokens initialise the queries' anchor boxes, but not their content."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from streetrisk.inference.dino.config import DinoConfig
from streetrisk.inference.dino.layers import Linear, apply_in_chunks, build_box_head, build_class_head
from streetrisk.inference.dino.position_encoding import build_token_boxes
from streetrisk.inference.dino.pyramid import LevelShapes


@dataclass(frozen=True)
class Prediction:
    logits: Tensor
    """`[B, N, classes]`. A score is the sigmoid of a logit."""
    boxes: Tensor
    """`[B, N, 4]`, relative cx, cy, w, h."""


class QuerySelection(nn.Module):
    def __init__(self, config: DinoConfig) -> None:
        super().__init__()
        self.query_count = config.queries
        self.project = Linear(config.width, config.width)
        self.norm = nn.LayerNorm(config.width)
        self.class_head = build_class_head(config.width, config.logits)
        self.box_head = build_box_head(config.width)

    def forward(self, tokens: Tensor, shapes: LevelShapes) -> Prediction:
        """Return the proposals of the top-scoring tokens, in order of descending score."""
        priors = build_token_boxes(shapes, tokens.device)
        with torch.no_grad():
            max_logits = apply_in_chunks(self._compute_max_logits, tokens, priors)
        top_indices = max_logits.topk(min(self.query_count, max_logits.shape[1])).indices
        return self.predict_proposals(tokens, priors, top_indices)

    def predict_proposals(self, tokens: Tensor, priors: Tensor, token_indices: Tensor) -> Prediction:
        """Return the proposals of the tokens at `token_indices`, `[B, N]`."""
        priors = priors[0, token_indices]
        states = self.project_tokens(tokens.take_along_dim(token_indices[..., None], 1), priors)
        return Prediction(self.class_head(states).float(), self.predict_boxes(states, priors))

    def project_tokens(self, tokens: Tensor, priors: Tensor) -> Tensor:
        states: Tensor = self.norm(self.project(tokens * is_valid_prior(priors)))
        return states

    def predict_boxes(self, states: Tensor, priors: Tensor) -> Tensor:
        prior_logits = priors.logit().where(is_valid_prior(priors), torch.inf)
        boxes: Tensor = (self.box_head(states).float() + prior_logits).sigmoid()
        return boxes

    def _compute_max_logits(self, tokens: Tensor, priors: Tensor) -> Tensor:
        max_logits: Tensor = self.class_head(self.project_tokens(tokens, priors)).amax(-1)
        return max_logits


def is_valid_prior(priors: Tensor) -> Tensor:
    """Return a mask `[..., 1]` that is false for tokens within 1% of the image's border, which propose no box."""
    return ((priors > 0.01) & (priors < 0.99)).all(-1, keepdim=True)
