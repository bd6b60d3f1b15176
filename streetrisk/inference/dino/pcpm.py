"""STRIDE's pedestrian collision prediction module (PCPM)."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from streetrisk.inference.dino.config import CollisionConfig
from streetrisk.inference.dino.layers import MLP

# No intersection has e⁸ crashes. The cap keeps the count finite for an out-of-distribution image.
_MAX_LOG_COUNT = 8


class CollisionModule(nn.Module):
    """A regressor from an image's embeddings and position to the crash count of the nearest intersection.

    The count covers `config.years` years.
    """

    def __init__(self, config: CollisionConfig, width: int, visual_channels: int) -> None:
        super().__init__()
        self.config = config
        self.attention = None
        if config.design in ("attention", "attention_visual"):
            self.attention = nn.TransformerEncoderLayer(
                width, nhead=8, dim_feedforward=width, dropout=0, batch_first=True
            )
        self.linear = nn.Linear(width, width) if config.design == "linear" else None
        # The authors' 1×1 convolution has no activation, so it commutes with the average pooling.
        self.visual = nn.Linear(visual_channels, width) if config.design in ("backbone", "attention_visual") else None
        branch_count = len(list(self.children()))
        feature_count = width * branch_count + (0 if config.scene_views else 2)
        self.regressor = MLP(feature_count, feature_count // 2, feature_count // 4, 1)

    def forward(self, queries: Tensor, visual: Tensor, lon_lat: Tensor) -> Tensor:
        """Predict counts `[B]` from `queries` `[B, Q, width]`, `visual` `[B, channels]` and `lon_lat` `[B, 2]`."""
        return self.predict_counts(self.build_features(queries, visual, lon_lat))

    @torch.inference_mode()
    def predict_per_year(self, queries: NDArray[Any], visual: NDArray[Any], lon_lat: tuple[float, float]) -> float:
        """Predict crashes per year from one image's `queries` `[views, Q, width]` and `visual` `[views, channels]`.

        The rate is the mean over the views, so a photo and the panorama that it was cut from agree on average.
        """
        device = next(self.parameters()).device
        counts = self(
            torch.tensor(queries, device=device).float(),
            torch.tensor(visual, device=device).float(),
            torch.tensor([lon_lat], dtype=torch.float64, device=device),
        )
        return float(counts.mean()) / self.config.years

    def build_features(self, queries: Tensor, visual: Tensor, lon_lat: Tensor) -> Tensor:
        """Return the regressor's input `[B, features]`: the position within the region, and each branch's output."""
        queries = queries[:, : self.config.queries]
        features = []
        if not self.config.scene_views:
            region = self.config.region
            lon, lat = lon_lat.unbind(-1)
            position = [(lat - region.south) / region.lat_span, (lon - region.west) / region.lon_span]
            features.append(torch.stack(position, -1).to(visual))
        if self.visual:
            features.append(self.visual(visual))
        if self.linear:
            features.append(self.linear(queries.mean(1)))
        if self.attention:
            features.append(self.attention(queries).mean(1))
        return torch.cat(features, -1)

    def predict_counts(self, features: Tensor) -> Tensor:
        output: Tensor = self.regressor(features)[:, 0]
        if self.config.max_count is None:
            return output.clamp(max=_MAX_LOG_COUNT).exp()
        return self.config.max_count * output.sigmoid()
