"""The model cards of a panorama detector and of the shipped collision module. They need no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from streetrisk.inference.card import Card
from streetrisk.inference.dino.config import CollisionConfig, DinoConfig, Region

SHIPPED_DETECTOR_DIRECTORY = Path(__file__).parents[1] / "weights" / "street-compact"
SHIPPED_MODULE_DIRECTORY = SHIPPED_DETECTOR_DIRECTORY.with_name("street-pcpm")


@dataclass(frozen=True)
class DetectorCard(Card):
    config: DinoConfig
    framing: Literal["strip", "windows"]
    """How an image is split into model inputs. See `views.py`."""
    logit_labels: tuple[str | None, ...]
    """The class of each logit, or None for an unused one."""
    thresholds: dict[str, float]
    """The minimum score of a detection, for each class that the model reports."""

    @property
    def has_scene_embeddings(self) -> bool:
        return self.config.backbone == "dinov2" and self.framing == "windows"

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        fields = json.loads(text)
        config_fields = fields["config"]
        if collision_fields := config_fields["collisions"]:
            config_fields["collisions"] = _parse_collision_config(collision_fields)
        fields["config"] = DinoConfig(**config_fields)
        fields["logit_labels"] = tuple(fields["logit_labels"])
        return cls(**fields)

    def format_digest_settings(self) -> str:
        return repr((self.framing, self.logit_labels, sorted(self.thresholds.items())))


@dataclass(frozen=True)
class CollisionModuleCard(Card):
    config: CollisionConfig
    detector_digest: str
    """The digest of the detector whose scene embeddings the module takes."""

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        fields = json.loads(text)
        fields["config"] = _parse_collision_config(fields["config"])
        return cls(**fields)

    def format_digest_settings(self) -> str:
        return repr((self.detector_digest, self.config.years, self.config.rate_shape, self.config.queries))


def _parse_collision_config(fields: dict[str, Any]) -> CollisionConfig:
    fields["region"] = Region(**fields["region"])
    return CollisionConfig(**fields)
