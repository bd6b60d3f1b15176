"""The transformer decoders, in which each query attends to the image features around its anchor."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from streetrisk.inference.dino.config import DinoConfig
from streetrisk.inference.dino.deformable_attention import DeformableAttention
from streetrisk.inference.dino.layers import MLP, Linear, build_box_head, build_class_head
from streetrisk.inference.dino.position_encoding import compute_clamped_logit, encode_boxes
from streetrisk.inference.dino.pyramid import LevelShapes
from streetrisk.inference.dino.query_selection import Prediction

_INITIAL_SIZE_LOGIT = -2


@dataclass(frozen=True)
class Queries:
    content: Tensor
    """`[B, Q, width]`"""
    anchors: Tensor
    """Relative cx, cy, w, h boxes `[B, Q, 4]`, or relative points `[B, Q, 2]`."""
    attention_mask: Tensor | None = None
    """`[Q, Q]`: true where the row's query must not attend to the column's."""


class DecoderLayer(nn.Module):
    def __init__(self, config: DinoConfig) -> None:
        super().__init__()
        self.self_attn = nn.MultiheadAttention(config.width, config.heads, batch_first=True)
        self.cross_attn = DeformableAttention(config)
        self.linear1 = Linear(config.width, config.feedforward)
        self.linear2 = Linear(config.feedforward, config.width)
        self.norm1 = nn.LayerNorm(config.width)
        self.norm2 = nn.LayerNorm(config.width)
        self.norm3 = nn.LayerNorm(config.width)

    def forward(self, queries: Queries, position_encodings: Tensor, tokens: Tensor, shapes: LevelShapes) -> Tensor:
        states = queries.content
        keys = states + position_encodings
        # On a CPU, the fused attention kernel is slower in bfloat16 than in float32.
        with torch.autocast("cpu", enabled=False):
            attended, _ = self.self_attn(keys, keys, states, attn_mask=queries.attention_mask, need_weights=False)
            states = self.norm2(states + attended)
        sampler = self.cross_attn.build_sparse_sampler(tokens, shapes)
        states = self.norm1(states + self.cross_attn(states + position_encodings, queries.anchors, sampler))
        output: Tensor = self.norm3(states + self.linear2(self.linear1(states).relu()))
        return output


class Decoder(nn.Module):
    """DINO's decoder, which refines each query's anchor box in every layer."""

    def __init__(self, config: DinoConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.norm = nn.LayerNorm(config.width)
        self.ref_point_head = MLP(2 * config.width, config.width, config.width)
        self.class_head = build_class_head(config.width, config.logits)
        self.box_head = build_box_head(config.width)

    def forward(self, queries: Queries, tokens: Tensor, shapes: LevelShapes) -> tuple[list[Prediction], Tensor]:
        """Return each layer's prediction, and the last layer's normalised states `[B, Q, width]`."""
        states = queries.content
        boxes = queries.anchors
        predictions = []
        for layer in self.layers:
            # Attention uses detached boxes, but the next prediction doesn't: DINO's "look forward twice".
            anchors = boxes.detach()
            position_encodings = self.ref_point_head(encode_boxes(anchors, states.shape[-1]))
            states = layer(Queries(states, anchors, queries.attention_mask), position_encodings, tokens, shapes)
            normalised_states = self.norm(states)
            logits = self.class_head(normalised_states).float()
            predictions.append(Prediction(logits, self._refine_boxes(normalised_states, boxes)))
            boxes = self._refine_boxes(states, anchors)
        return predictions, normalised_states

    def _refine_boxes(self, states: Tensor, boxes: Tensor) -> Tensor:
        refined_boxes: Tensor = (self.box_head(states).float() + compute_clamped_logit(boxes)).sigmoid()
        return refined_boxes


class PointDecoder(nn.Module):
    """Deformable DETR's decoder. Each query has one learnt reference point, the same for every image and layer."""

    def __init__(self, config: DinoConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.positions = nn.Embedding(config.queries, config.width)
        self.point_head = Linear(config.width, 2)
        self.class_head = build_class_head(config.width, config.logits)
        self.box_head = build_box_head(config.width)

    def forward(self, states: Tensor, tokens: Tensor, shapes: LevelShapes) -> tuple[list[Prediction], Tensor]:
        """Return each layer's prediction, and the last layer's states `[B, Q, width]`."""
        position_encodings = self.positions.weight.expand_as(states)
        centre_logits = self.point_head(position_encodings).float()
        prior_logits = functional.pad(centre_logits, (0, 2), value=_INITIAL_SIZE_LOGIT)
        predictions = []
        for layer in self.layers:
            states = layer(Queries(states, centre_logits.sigmoid()), position_encodings, tokens, shapes)
            logits = self.class_head(states).float()
            boxes = (self.box_head(states) + prior_logits).sigmoid()
            predictions.append(Prediction(logits, boxes))
        return predictions, states
