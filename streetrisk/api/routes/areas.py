"""Routes that read and delete areas, and that read their fits."""

import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, ConfigDict, Field

from streetrisk.api.concurrency import limit_concurrency
from streetrisk.api.dependencies import AppContext, BaseUrl
from streetrisk.api.responses import build_download_response
from streetrisk.errors import InvalidInputError
from streetrisk.risk.schemas import BacktestResult, HighInjuryNetwork
from streetrisk.service.areas import deletion, planning, queries
from streetrisk.service.areas.schemas import (
    AreaInfo,
    Corridor,
    CountermeasureReport,
    FitReport,
    ResultFormat,
    Site,
    SiteKind,
)
from streetrisk.service.layers import exports
from streetrisk.service.layers.definitions import LayerName

router = APIRouter(prefix="/v1/areas", tags=["areas"])

# Declared so that the error can tell the caller to use POST.
_PostOnlyParameter = Annotated[
    str | None, Query(description="Not accepted by GET. To backtest other years, send a POST.")
]
_EXPORT_RESPONSE: dict[int | str, dict[str, Any]] = {
    200: {"content": {media_type: {} for media_type in exports.MEDIA_TYPES.values()}}
}


class AreaList(BaseModel):
    areas: list[AreaInfo]


class PageQuery(BaseModel):
    order: queries.SortOrder = Field(
        default="expected", description="Sort by `expected_per_year` or by `excess_per_year`, descending."
    )
    offset: int = Field(default=0, ge=0, le=10**9)
    limit: int = Field(default=100, ge=1, le=10_000)
    high_injury: bool | None = Field(default=None, description="Filter by membership of the High Injury Network.")


class SiteQuery(PageQuery):
    kind: SiteKind | None = None
    corridor: int | None = Field(default=None, ge=1, le=10**9, description="List only the sites of this corridor.")


class _Page(BaseModel):
    area: str
    counted: str
    calibrated: bool
    years: float | None
    high_injury_network: HighInjuryNetwork
    next: str | None = Field(description="The URL of the next page, or null if this page is not full.")


class SitePage(_Page):
    sites: list[Site]


class CorridorPage(_Page):
    corridors: list[Corridor]


class Countermeasure(BaseModel):
    model_config = ConfigDict(extra="forbid")

    sites: list[int] = Field(min_length=1, max_length=100_000, description="Site numbers.", examples=[[1, 2, 5]])
    cmf: float = Field(description="The crash modification factor: 0.7 prevents 30% of crashes.", examples=[0.7])
    cost: float = Field(description="The cost per site, in any currency.", examples=[25_000])
    life_years: float = Field(default=10, description="The service life of the countermeasure.")


def _build_page(fit: FitReport, query: PageQuery, row_count: int, url: str) -> _Page:
    next_query = query.model_dump(exclude_none=True) | {"offset": query.offset + row_count}
    return _Page(
        area=fit.area,
        counted=fit.counted,
        calibrated=fit.calibrated,
        years=fit.years,
        high_injury_network=fit.high_injury_network,
        next=f"{url}?{urlencode(next_query)}" if row_count == query.limit else None,
    )


@router.get("")
def list_areas(context: AppContext) -> AreaList:
    return AreaList(areas=queries.list_areas(context))


@router.get("/{area}")
def get_area(context: AppContext, area: str) -> AreaInfo:
    """Return the area's import reports and its fit."""
    return queries.get_area(context, area)


@router.delete("/{area}", status_code=204)
def delete_area(context: AppContext, area: str) -> None:
    """Delete the area with its streets, crashes, fit, panoramas and clips."""
    deletion.delete_area(context, area)


@router.delete("/{area}/crashes/{id}", status_code=204)
def remove_crash_file(context: AppContext, area: str, id: str) -> None:
    """Remove one imported crash file. The fit is unchanged until the area is fitted again."""
    deletion.remove_crash_file(context, area, id)


@router.get("/{area}/sites")
def list_sites(context: AppContext, base_url: BaseUrl, area: str, query: Annotated[SiteQuery, Query()]) -> SitePage:
    """List intersections and stretches, the highest estimate first."""
    fit, sites = queries.list_sites(context, area, **dict(query))
    page = _build_page(fit, query, len(sites), f"{base_url}/v1/areas/{quote(area)}/sites")
    return SitePage(**dict(page), sites=sites)


@router.get("/{area}/corridors")
def list_corridors(
    context: AppContext, base_url: BaseUrl, area: str, query: Annotated[PageQuery, Query()]
) -> CorridorPage:
    """List corridors, the highest estimate first. A corridor is about 800 m of one named street."""
    fit, corridors = queries.list_corridors(context, area, **dict(query))
    page = _build_page(fit, query, len(corridors), f"{base_url}/v1/areas/{quote(area)}/corridors")
    return CorridorPage(**dict(page), corridors=corridors)


@router.get("/{area}/backtest")
def get_backtest(
    context: AppContext, area: str, fit: _PostOnlyParameter = None, test: _PostOnlyParameter = None
) -> BacktestResult:
    """Return the backtest that was stored with the fit, in which the last third of the years is held out."""
    if fit or test:
        raise InvalidInputError(
            "A backtest with `fit` or `test` runs as a job. Send the same request as a POST.",
            code="post_required",
            parameters=["fit", "test"],
        )
    return queries.get_stored_backtest(context, area)


@router.get("/{area}/report", response_class=HTMLResponse, dependencies=[limit_concurrency()])
def get_report(context: AppContext, area: str) -> str:
    """Return the area's report as one printable, self-contained HTML page."""
    return planning.render_area_report(context, area)


@router.get(
    "/{area}/export",
    operation_id="export_v1_areas__area__export_get",
    response_class=Response,
    responses=_EXPORT_RESPONSE,
    dependencies=[limit_concurrency()],
)
def export_layer(
    context: AppContext, area: str, layer: LayerName = "cells", format: Literal[ResultFormat, "pmtiles"] = "geojson"
) -> Response:
    """Download one layer of the area as a file. A GeoPackage also contains a data dictionary and a QGIS style."""
    # The open file outlives its directory, so nothing is left on disk if the client disconnects.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        path = Path(directory, f"{layer}.{format}")
        exports.export_layer(context, area, layer, path)
        return build_download_response(path.open("rb"), path.name, exports.MEDIA_TYPES[format])


@router.get("/{area}/search")
def search_sites(context: AppContext, area: str, q: Annotated[str, Query(min_length=2, max_length=200)]) -> list[Site]:
    """Return the highest-ranked sites whose names contain every word of `q`, ignoring case and accents."""
    return queries.search_sites(context, area, q)


@router.get("/{area}/cells/{h3}/crashes", operation_id="crashes_by_year_v1_areas__area__cells__h3__crashes_get")
def count_crashes_by_year(context: AppContext, area: str, h3: str) -> dict[int, int]:
    """Count the pedestrian crashes recorded in a cell, for each year that the area's files cover."""
    return queries.count_crashes_by_year(context, area, h3)


@router.post("/{area}/countermeasure", operation_id="countermeasure_v1_areas__area__countermeasure_post")
def evaluate_countermeasure(context: AppContext, area: str, measure: Countermeasure) -> CountermeasureReport:
    """Estimate the crashes that a countermeasure would prevent, if its crash modification factor applies there."""
    return planning.evaluate_countermeasure(
        context, area, measure.sites, cmf=measure.cmf, cost=measure.cost, life_years=measure.life_years
    )
