"""The deformable transformer encoder, in which each token attends to sampling points around itself."""

from functools import partial

import torch
from torch import Tensor, nn

from streetrisk.inference.dino.config import LEVEL_COUNT, DinoConfig
from streetrisk.inference.dino.deformable_attention import DeformableAttention, ValueSampler
from streetrisk.inference.dino.layers import Linear, apply_in_chunks
from streetrisk.inference.dino.position_encoding import build_token_boxes, encode_token_positions
from streetrisk.inference.dino.pyramid import LevelShapes


class EncoderLayer(nn.Module):
    def __init__(self, config: DinoConfig) -> None:
        super().__init__()
        self.self_attn = DeformableAttention(config)
        self.linear1 = Linear(config.width, config.feedforward)
        self.linear2 = Linear(config.feedforward, config.width)
        self.norm1 = nn.LayerNorm(config.width)
        self.norm2 = nn.LayerNorm(config.width)

    def forward(self, tokens: Tensor, position_encodings: Tensor, centres: Tensor, shapes: LevelShapes) -> Tensor:
        """Return the updated tokens `[B, tokens, width]`. CPU inference overwrites `tokens`."""
        update_tokens = partial(self._update_tokens, self.self_attn.build_sampler(tokens, shapes))
        return apply_in_chunks(update_tokens, tokens, position_encodings, centres, output=tokens)

    def _update_tokens(
        self, sampler: ValueSampler, tokens: Tensor, position_encodings: Tensor, centres: Tensor
    ) -> Tensor:
        tokens = self.norm1(tokens + self.self_attn(tokens + position_encodings, centres, sampler))
        output: Tensor = self.norm2(tokens + self.linear2(self.linear1(tokens).relu_()))
        return output


class Encoder(nn.Module):
    def __init__(self, config: DinoConfig) -> None:
        super().__init__()
        self.level_embed = nn.Parameter(torch.randn(LEVEL_COUNT, config.width))
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))

    def forward(self, tokens: Tensor, shapes: LevelShapes) -> Tensor:
        position_encodings = encode_token_positions(shapes, self.level_embed)
        centres = build_token_boxes(shapes, tokens.device)[..., :2]
        for layer in self.layers:
            tokens = layer(tokens, position_encodings, centres, shapes)
        return tokens
