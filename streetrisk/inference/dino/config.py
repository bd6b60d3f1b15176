"""Configurations of the detector and its collision module. They need no torch, so the API process can read them.

Field names are keys of stored model cards.
"""

from dataclasses import dataclass
from typing import Literal

# The number of levels in a feature pyramid.
LEVEL_COUNT = 4
# STRIDE's classes, in the order of its class ids 1 to 27.
STRIDE_LABELS = (
    "traffic_sign", "traffic_light", "crossing_sign", "pedestrian_light", "stop_sign", "yield_sign",
    "school_zone_sign", "sidewalk", "crosswalk", "lane_marking", "bike_lane", "bus_lane", "roundabout", "curb",
    "bollards", "median", "median_barrier", "speed_bump", "trees", "bus_stop", "street_lights", "kiosks",
    "parked_vehicles", "sidewalk_obstruction", "parking_lane", "brt_station", "potholes",
)  # fmt: skip

# The rows of the STRIDE paper's Table 4. Each design also takes the position as input.
CollisionDesign = Literal["backbone", "linear", "attention", "attention_visual"]
CollisionLoss = Literal["negative_binomial", "squared_error"]


@dataclass(frozen=True)
class Region:
    """The bounding box of a collision module's training positions, in degrees."""

    south: float
    west: float
    lat_span: float
    lon_span: float

    def contains(self, lat: float, lon: float) -> bool:
        return 0 <= lat - self.south <= self.lat_span and 0 <= lon - self.west <= self.lon_span

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north."""
        return self.west, self.south, self.west + self.lon_span, self.south + self.lat_span

    @property
    def centre_lon_lat(self) -> tuple[float, float]:
        return self.west + self.lon_span / 2, self.south + self.lat_span / 2


@dataclass(frozen=True)
class CollisionConfig:
    region: Region
    max_count: float | None
    """The paper's module predicts `max_count * sigmoid(output)`. With None, it predicts `exp(output)`."""
    years: float
    """The length of the period that a predicted count covers."""
    rate_shape: float
    """The shape of the gamma distribution of true rates around a prediction."""
    design: CollisionDesign = "attention_visual"
    queries: int | None = None
    """The number of the detector's top-ranked queries that the module uses. None means all."""
    scene_views: bool = False
    """Whether it takes the embeddings of scene views and no position, instead of those of a full panorama."""


@dataclass(frozen=True)
class DinoConfig:
    """The architecture of a detector. The defaults are STRIDE's."""

    backbone: Literal["resnet50", "dinov2"] = "resnet50"
    logits: int = 28
    """The number of class logits."""
    width: int = 256
    """The transformer's embedding dimension."""
    heads: int = 8
    points: int = 4
    """The number of deformable sampling points for each head and level."""
    feedforward: int = 2048
    encoder_layers: int = 6
    decoder_layers: int = 6
    queries: int = 900
    two_stage: bool = True
    """Whether the encoder proposes the queries' boxes and the decoder refines them. False gives Deformable DETR."""
    strip_rows: int = 1800
    """The height in pixels that a strip is resized to."""
    collisions: CollisionConfig | None = None


DEFORMABLE_DETR = DinoConfig(two_stage=False, feedforward=1024, queries=300)
# The paper's RMSE of 12.67, on counts with mean 6.70 and standard deviation 16.3, implies a shape of 1.
BOGOTA_2015_2021 = CollisionConfig(
    Region(south=4.466556, west=-74.232685, lat_span=0.305817, lon_span=0.210538), max_count=200, years=7, rate_shape=1
)
