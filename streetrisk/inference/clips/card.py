"""The model card and configuration of a clip model. This module does not import torch.

The field names of these dataclasses are the keys of `card.json`.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from streetrisk.inference.card import Card

SHIPPED_SCORER_DIRECTORY = Path(__file__).parents[1] / "weights" / "clips-motion"

DetectorVariant = Literal["plain", "cm", "acm", "ssd", "detr"]
BackboneName = Literal["resnet18", "resnet50"]
FeatureType = Literal["motion", "appearance"]


@dataclass(frozen=True)
class RoadUserConfig:
    """The architecture of a road-user detector. The defaults are the best configuration of the CADP paper."""

    variant: DetectorVariant = "cm"
    backbone: BackboneName = "resnet50"
    short_side_px: int = 600
    contexts: int = 16
    """The context count n of Context Mining. Augmented Context Mining takes n/2 steps in each direction."""
    step_px: int = 4
    """The margin between consecutive contexts."""
    features: int = 2048
    """The width of Faster R-CNN's last hidden layer, which is the input of the appearance forecaster."""


@dataclass(frozen=True)
class ForecasterConfig:
    """The architecture of an accident forecaster. The defaults are those of the CADP paper."""

    cues: FeatureType = "appearance"
    """The type of the input features."""
    rate_hz: int = 20
    frame_features: int = 2048
    object_features: int = 2048
    embedding: int = 256
    hidden: int = 512
    detect_every: int = 1
    """The key frame interval, in steps. Between key frames, tracks are propagated by patch motion."""


@dataclass(frozen=True)
class ClipCard(Card):
    road_users: RoadUserConfig
    forecaster: ForecasterConfig | None = None
    """None for a model that has only a detector."""
    threshold: float = 0.5
    """The minimum score that is classified as an accident."""

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        fields = json.loads(text)
        fields["road_users"] = RoadUserConfig(**fields["road_users"])
        if fields["forecaster"] is not None:
            fields["forecaster"] = ForecasterConfig(**fields["forecaster"])
        return cls(**fields)

    def format_digest_settings(self) -> str:
        """Return the text that is hashed with the weights.

        The literals are a stored format, and are independent of the Python names. Changing one character invalidates
        the digest of every saved model.
        """
        detector = self.road_users
        detector_text = (
            f"RoadUserConfig(variant={detector.variant!r}, backbone={detector.backbone!r}, "
            f"short_side_px={detector.short_side_px}, contexts={detector.contexts}, step_px={detector.step_px}, "
            f"features={detector.features})"
        )
        forecaster_text = "None"
        if forecaster := self.forecaster:
            forecaster_text = (
                f"ForecasterConfig(cues={forecaster.cues!r}, rate_hz={forecaster.rate_hz}, "
                f"frame_features={forecaster.frame_features}, object_features={forecaster.object_features}, "
                f"embedding={forecaster.embedding}, hidden={forecaster.hidden}, detect_every={forecaster.detect_every})"
            )
        return f"({detector_text}, {forecaster_text}, {self.threshold})"
