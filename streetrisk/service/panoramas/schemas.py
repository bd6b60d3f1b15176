"""The result types of a panorama, shared by the API and the CLI."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from streetrisk.geo.cells import format_cell


class Detection(BaseModel):
    label: str = Field(examples=["crosswalk"])
    score: float = Field(description="The detector's confidence, from 0 to 1.", examples=[0.81])
    box: tuple[float, float, float, float] = Field(
        description="x1, y1, x2, y2 in pixels of the upright image. Across the 360° seam, x2 exceeds the width.",
        examples=[[5310, 2260, 6480, 2470]],
    )
    bearing: float | None = Field(
        description="Degrees clockwise from north. Null if the heading is unknown.", examples=[212.0]
    )


class Collisions(BaseModel):
    expected_per_year: float = Field(
        description="Expected pedestrian crashes per year at this position.", examples=[0.18]
    )
    interval: tuple[float, float] = Field(
        description="The 90% interval of `expected_per_year`.", examples=[[0.004, 0.69]]
    )
    method: Literal["inventory", "pcpm"] = Field(
        description="`pcpm` is a collision module, and `inventory` a regression on the detected classes."
    )
    calibrated: bool = Field(description="Whether the rate was fitted to local crash records.", examples=[False])
    model: str = Field(description="The version of the model that estimated the rate.")
    pcpm_per_year: float | None = Field(
        description="The collision module's estimate. With `method` inventory, it is reported but not mapped.",
        examples=[None],
    )


class PanoramaAnalysis(BaseModel):
    """The detections and the crash estimate of one image."""

    lat: float | None = Field(examples=[45.7482])
    lon: float | None = Field(examples=[4.84372])
    h3: str | None = Field(examples=["8a1f9021522ffff"])
    heading: float | None = Field(
        description="Of the image's centre, in degrees clockwise from north.", examples=[127.6]
    )
    captured_at: datetime | None = Field(description="The camera's local time, with no time zone.")
    width: int = Field(examples=[8192])
    height: int = Field(examples=[4096])
    coverage_deg: float | None = Field(
        description="The horizontal field of view. Null for a perspective image.", examples=[360]
    )
    model: str = Field(description="The version of the detector.")
    detections: list[Detection]
    counts: dict[str, int] = Field(
        description="Detections by class. Only the classes that the model supports are listed.",
        examples=[{"crosswalk": 2, "stop_sign": 0}],
    )
    collisions: Collisions


class Source(BaseModel):
    """The origin of a provider's image. Show the credit and the licence wherever you show the image."""

    provider: str = Field(examples=["panoramax"])
    id: str = Field(description="The provider's id of the image.")
    credit: str | None = Field(examples=["Eurométropole de Strasbourg, Panoramax"])
    licence: str | None = Field(examples=["etalab-2.0"])
    url: str | None
    captured_at: datetime | None


class Panorama(PanoramaAnalysis):
    """A stored panorama."""

    id: str = Field(examples=["3f1c9a0be27d45c88a61d2f4"])
    lat: float = Field(examples=[45.7482])
    lon: float = Field(examples=[4.84372])
    h3: str = Field(examples=["8a1f9021522ffff"])
    area: str = Field(examples=["default"])
    file_name: str | None = Field(examples=["corner.jpg"])
    created_at: datetime
    source: Source | None = Field(None, description="Null unless the image came from a provider.")

    @classmethod
    def from_row(cls, row: Mapping[Any, Any]) -> Self:
        collisions = Collisions(**{**row, "interval": (row["low"], row["high"]), "model": row["count_model"]})
        return cls(**{**row, "h3": format_cell(row["h3"]), "collisions": collisions})
