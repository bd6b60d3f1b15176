"""The parameters of a clip upload, and the results that the API and the CLI return."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from streetrisk.service.validation import check_optional_position, sanitise_file_name


class ClipUpload(BaseModel):
    """The parameters of a clip job. The field names are stored with queued jobs."""

    model_config = ConfigDict(frozen=True)

    file_name: Annotated[str, BeforeValidator(sanitise_file_name)] | None = None
    lat: float | None = None
    lon: float | None = None
    area: str = "default"
    keep: bool = False
    """Whether to store the uploaded video."""
    draw: bool = False
    """Whether to create and store an annotated video."""

    @property
    def position(self) -> tuple[float, float] | None:
        """(lat, lon), or None. An incomplete or out-of-range position raises `InvalidInputError`."""
        return check_optional_position(self.lat, self.lon)


class FrameScore(BaseModel):
    time_s: float
    score: float = Field(description="From 0 to 1. It depends only on the video up to `time_s`.")


class RoadUser(BaseModel):
    label: str = Field(examples=["car"])
    track: int = Field(description="The track id, unique within the clip.", examples=[4])
    box: tuple[float, float, float, float] = Field(
        description="x1, y1, x2, y2 in pixels of the upright video.", examples=[[212, 140, 298, 191]]
    )


class Conflict(BaseModel):
    time_s: float = Field(description="When the time to collision was at its minimum.", examples=[1.4])
    time_to_collision_s: float = Field(description="If both road users had kept their velocity.", examples=[0.6])
    road_users: list[RoadUser]


class ClipScore(BaseModel):
    score: float = Field(description="The maximum frame score, from 0 to 1. It ranks clips and is not a probability.")
    accident_time_s: float | None = Field(
        description="The time of first contact. Null if no crash is detected.", examples=[3.8]
    )
    first_warning_s: float | None = Field(
        description="When the score first reached the warning level for that crash. "
        "A value after `accident_time_s` means that the crash was not anticipated.",
        examples=[2.9],
    )
    duration_s: float
    model: str = Field(description="The name and digest of the clip model.")


class ClipAnalysis(ClipScore):
    threshold: float = Field(description="The minimum score that is classified as a crash.")
    width: int
    height: int
    involved: list[RoadUser] = Field(description="The road users involved in the crash, at first contact.")
    conflicts: list[Conflict] = Field(description="Near misses.")
    cuts_s: list[float] = Field(description="The times of scene changes, at which tracking and scoring are reset.")
    frames: list[FrameScore]


class ClipSummary(ClipScore):
    id: str = Field(examples=["7d41b0c9e2a35f6418c0d7ab"])
    area: str = Field(examples=["default"])
    file_name: str | None = Field(examples=["junction.mp4"])
    lat: float | None = Field(examples=[45.7482])
    lon: float | None = Field(examples=[4.84372])
    h3: str | None = Field(examples=["8a1f9021522ffff"])
    conflict_count: int
    has_video: bool = Field(description="Whether the uploaded video is stored.")
    has_annotated_video: bool
    created_at: datetime


class Clip(ClipAnalysis, ClipSummary):
    pass
