"""The estimate for one point or cell."""

import asyncio
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from streetrisk.geo.cells import format_cell, get_cell_centre, latlon_to_cell
from streetrisk.service.areas.schemas import Factor, Site, parse_factors
from streetrisk.service.clips.schemas import ClipSummary
from streetrisk.service.clips.storage import list_clips_in_cell
from streetrisk.service.context import Context
from streetrisk.service.panoramas.schemas import Panorama
from streetrisk.store.queries import panoramas as panorama_queries
from streetrisk.store.queries.estimates import CELL_EVIDENCE_QUERY, CellEvidence

_MAX_PANORAMAS = 50
_MAX_CLIPS = 50
_NO_ESTIMATE_NOTE = "This cell has no estimate. That does not mean safe."


class Estimate(BaseModel):
    h3: str = Field(description="The H3 index of the cell.", examples=["8a1f9021522ffff"])
    lat: float = Field(description="The latitude of the cell's centre.", examples=[45.7484])
    lon: float = Field(description="The longitude of the cell's centre.", examples=[4.8434])
    area: str | None = Field(None, description="The area whose fit gave the estimate.")
    expected_per_year: float | None = Field(
        None, description="Expected pedestrian crashes a year. Null means unknown, never safe.", examples=[0.18]
    )
    interval: tuple[float, float] | None = Field(
        None, description="The 90% interval of `expected_per_year`.", examples=[[0.004, 0.69]]
    )
    percentile: float | None = Field(None, description="The percentile rank among the area's cells with streets.")
    observed: int | None = Field(None, description="Recorded pedestrian crashes in all of the fit's years.")
    years: float | None = Field(None, description="The number of years of crash records in the fit.")
    predicted_per_year: float | None = Field(
        None, description="The prediction from the surroundings, without the cell's crash history."
    )
    excess_per_year: float | None = Field(None, description="`expected_per_year` minus `predicted_per_year`.")
    fatal_share: float | None = Field(None, description="The expected fraction of crashes that are fatal.")
    fatal_or_serious_share: float | None = Field(
        None, description="The expected fraction of crashes that are fatal or serious."
    )
    counted: str | None = Field(None, description="What the estimate counts.", examples=["pedestrian crashes"])
    basis: list[Literal["imagery", "streets", "crashes"]] = Field([], description="The evidence used.")
    calibrated: bool = Field(False, description="Whether the rate was fitted to local crash records.")
    note: str = Field(description="A sentence that states what the estimate covers.")
    factors: list[Factor] = Field([], description="The factors of `site`.")
    site: Site | None = Field(None, description="The site that contributes most to the cell.")
    spots: int = Field(0, description="The number of distinct locations in the cell with panoramas.", examples=[1])
    panoramas: list[Panorama] = Field([], description=f"The cell's newest {_MAX_PANORAMAS} panoramas.")
    clips: list[ClipSummary] = Field([], description=f"The cell's newest {_MAX_CLIPS} clips. No estimate uses them.")
    model: str | None = Field(None, description="The version of the model.")


def get_point_estimate(context: Context, lat: float, lon: float) -> Estimate:
    return _load_estimate(context, latlon_to_cell(lat, lon))


async def get_cell_estimate(context: Context, cell: int) -> Estimate:
    """Return the estimate from one query on the event loop. Only a cell with panoramas or clips needs a thread."""
    (row,) = await context.database.fetch_all_async(CELL_EVIDENCE_QUERY, {"cell": cell})
    evidence = CellEvidence.from_row(row)
    if evidence.spot_count or evidence.has_clips:
        return await asyncio.to_thread(_load_estimate, context, cell)
    return _build_estimate(cell, evidence, panoramas=[], clips=[])


def _load_estimate(context: Context, cell: int) -> Estimate:
    # One snapshot, so that an imagery estimate matches the panoramas that are listed with it.
    with context.database.read() as connection:
        evidence = CellEvidence.from_row(connection.execute(CELL_EVIDENCE_QUERY, {"cell": cell}).one())
        panoramas = _list_panoramas(connection, cell) if evidence.spot_count else []
    clips = list_clips_in_cell(context, cell, _MAX_CLIPS) if evidence.has_clips else []
    return _build_estimate(cell, evidence, panoramas, clips)


def _list_panoramas(connection: sa.Connection, cell: int) -> list[Panorama]:
    return [Panorama.from_row(row) for row in panorama_queries.list_newest_in_cell(connection, cell, _MAX_PANORAMAS)]


def _build_estimate(cell: int, evidence: CellEvidence, panoramas: list[Panorama], clips: list[ClipSummary]) -> Estimate:
    lat, lon = get_cell_centre(cell)
    values: dict[str, Any] = {
        "h3": format_cell(cell),
        "lat": lat,
        "lon": lon,
        "note": _format_note(evidence),
        "spots": evidence.spot_count,
        "panoramas": panoramas,
        "clips": clips,
    }
    if estimate := evidence.estimate:
        values = estimate | values
        values["interval"] = (estimate["interval_low"], estimate["interval_high"])
        values["basis"] = estimate["basis"].split()
        values["factors"] = parse_factors(estimate["factors"]) if evidence.site else []
        values["site"] = Site.from_row(evidence.site) if evidence.site else None
    return Estimate.model_validate(values)


def _format_note(evidence: CellEvidence) -> str:
    estimate = evidence.estimate
    if estimate is None:
        return _NO_ESTIMATE_NOTE
    if evidence.site is None:
        spots = "1 spot" if evidence.spot_count == 1 else f"{evidence.spot_count} spots"
        return f"Covers only the {spots} where panoramas were taken, not the rest of the cell."
    source = "the area's own records" if estimate["years"] else "a model of other cities, with no local records"
    return f"Counts {estimate['counted']} on all of the cell's streets, from {source}."
