"""The complete network: DINO, and STRIDE's collision module if the configuration has one."""

from dataclasses import dataclass

from torch import Tensor, nn

from streetrisk.inference.dino.config import DinoConfig
from streetrisk.inference.dino.decoder import Decoder, PointDecoder, Queries
from streetrisk.inference.dino.dinov2_adapter import Dinov2Backbone
from streetrisk.inference.dino.encoder import Encoder
from streetrisk.inference.dino.pcpm import CollisionModule
from streetrisk.inference.dino.pyramid import FeaturePyramid
from streetrisk.inference.dino.query_selection import Prediction, QuerySelection
from streetrisk.inference.dino.resnet import ResNetBackbone


@dataclass(frozen=True)
class DinoOutput(Prediction):
    collisions: Tensor | None
    """`[B]`: the counts for `CollisionConfig.years` years. None without a collision module or a position."""
    queries: Tensor
    """`[B, Q, width]`: the decoder's output embeddings, an input of a collision module."""
    visual: Tensor
    """`[B, channels]`: the backbone's average-pooled features, an input of a collision module."""


class Dino(nn.Module):
    def __init__(self, config: DinoConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = ResNetBackbone(config.width) if config.backbone == "resnet50" else Dinov2Backbone(config.width)
        self.encoder = Encoder(config) if config.encoder_layers else None
        self.query_content = nn.Embedding(config.queries, config.width)
        if config.two_stage:
            self.selection = QuerySelection(config)
            # The class embeddings of denoising queries, which only training uses.
            self.label_content = nn.Embedding(config.logits + 1, config.width)
        self.decoder = Decoder(config) if config.two_stage else PointDecoder(config)
        self.collision_module = None
        if config.collisions:
            self.collision_module = CollisionModule(config.collisions, config.width, self.backbone.visual_channels)

    def forward(self, images: Tensor, lon_lat: Tensor | None = None) -> DinoOutput:
        """Run the model on normalised `images` `[B, 3, H, W]`, captured at `lon_lat` `[B, 2]` in degrees."""
        pyramid = self.encode(self.backbone(images))
        predictions, queries = self.decode(pyramid)
        collisions = None
        if self.collision_module and lon_lat is not None:
            collisions = self.collision_module(queries, pyramid.visual, lon_lat)
        return DinoOutput(predictions[-1].logits, predictions[-1].boxes, collisions, queries, pyramid.visual)

    def encode(self, pyramid: FeaturePyramid) -> FeaturePyramid:
        """Run the encoder, if there is one. CPU inference overwrites `pyramid.tokens`."""
        if self.encoder is None:
            return pyramid
        return FeaturePyramid(self.encoder(pyramid.tokens, pyramid.shapes), pyramid.shapes, pyramid.visual)

    def decode(self, pyramid: FeaturePyramid) -> tuple[list[Prediction], Tensor]:
        """Return each decoder layer's prediction, and the last layer's states `[B, Q, width]`."""
        queries: Queries | Tensor
        if self.config.two_stage:
            queries = self.build_queries(self.selection(pyramid.tokens, pyramid.shapes).boxes)
        else:
            queries = self.query_content.weight.expand(len(pyramid.tokens), -1, -1)
        output: tuple[list[Prediction], Tensor] = self.decoder(queries, pyramid.tokens, pyramid.shapes)
        return output

    def build_queries(self, anchors: Tensor) -> Queries:
        """Pair `anchors` `[B, Q, 4]` with the learnt content embeddings, which depend only on a query's rank."""
        batch_size, query_count, _ = anchors.shape
        content = self.query_content.weight[:query_count].expand(batch_size, -1, -1)
        return Queries(content, anchors.detach())
