"""Routes that submit jobs on areas and street files: imports, fits, backtests, scoring and zone totals."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, File, Query, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from streetrisk.api.dependencies import AppContext, BaseUrl
from streetrisk.api.options import JobOptions, merge_body_options
from streetrisk.api.responses import ACCEPTED_RESPONSE, build_job_response
from streetrisk.geo.io.writer import MEDIA_TYPES
from streetrisk.risk.schemas import BacktestResult
from streetrisk.service.areas import jobs as area_jobs
from streetrisk.service.areas.schemas import (
    BacktestOptions,
    CrashFilePreview,
    CrashImportOptions,
    CrashReport,
    FitOptions,
    FitReport,
    GisFileOptions,
    ResultFileOptions,
    StreetReport,
)
from streetrisk.service.context import Context
from streetrisk.service.jobs.lifecycle import JobType

router = APIRouter(prefix="/v1", tags=["areas"])

_FILE_RESPONSE: dict[int | str, dict[str, Any]] = {
    200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}
}
StreetFile = Annotated[
    UploadFile, File(description="OSM PBF, GeoPackage, GeoJSON, zipped shapefile, GeoParquet or GraphML.")
]


# Each query model is a job's options, plus `wait`.
class GisFileQuery(GisFileOptions, JobOptions):
    pass


class CrashImportQuery(CrashImportOptions, JobOptions):
    pass


class FitQuery(FitOptions, JobOptions):
    pass


class BacktestQuery(BacktestOptions, JobOptions):
    pass


class ResultFileQuery(ResultFileOptions, JobOptions):
    area: str | None = Field(default=None, description="Use only this area's fit.")


async def _submit_and_respond(
    request: Request,
    context: Context,
    base_url: str,
    job_type: JobType[Any],
    area: str | None,
    query: JobOptions,
    files: Sequence[UploadFile] = (),
) -> Response:
    options = await merge_body_options(request, query)
    if isinstance(options, ResultFileQuery):
        area = options.area
    uploads = [(file.filename or "upload", file.file) for file in files]
    job = await run_in_threadpool(area_jobs.submit_area_job, context, job_type, area, options, uploads)
    return await build_job_response(context, job, options.wait, base_url)


@router.post("/areas/{area}/streets", response_model=StreetReport, responses=ACCEPTED_RESPONSE)
async def import_streets(
    request: Request,
    context: AppContext,
    base_url: BaseUrl,
    area: str,
    file: StreetFile,
    query: Annotated[GisFileQuery, Query()],
) -> Response:
    """Replace the area's streets, and create the area if it is new.

    curl -F file=@city.osm.pbf 'http://localhost:8000/v1/areas/city/streets?wait=120'
    """
    return await _submit_and_respond(request, context, base_url, area_jobs.STREETS_JOB, area, query, [file])


@router.post("/areas/{area}/crashes", response_model=CrashReport, responses=ACCEPTED_RESPONSE)
async def import_crashes(
    request: Request,
    context: AppContext,
    base_url: BaseUrl,
    area: str,
    file: Annotated[list[UploadFile], File(description="One or more files: CSV, Excel or a GIS format.")],
    query: Annotated[CrashImportQuery, Query()],
) -> Response:
    """Add crash files to the area. Send the options as query parameters or as form fields.

    curl -F file=@crashes.csv -F pedestrian=MODE=walk 'http://localhost:8000/v1/areas/city/crashes?wait=120'
    """
    return await _submit_and_respond(request, context, base_url, area_jobs.CRASHES_JOB, area, query, file)


@router.post(
    "/areas/{area}/fit",
    operation_id="fit_v1_areas__area__fit_post",
    response_model=FitReport,
    responses=ACCEPTED_RESPONSE,
)
async def fit_area(
    request: Request, context: AppContext, base_url: BaseUrl, area: str, query: Annotated[FitQuery, Query()]
) -> Response:
    """Fit the area, and replace its previous fit atomically."""
    return await _submit_and_respond(request, context, base_url, area_jobs.FIT_JOB, area, query)


@router.post(
    "/areas/{area}/backtest",
    operation_id="backtest_v1_areas__area__backtest_post",
    response_model=BacktestResult,
    responses=ACCEPTED_RESPONSE,
)
async def backtest_area(
    request: Request, context: AppContext, base_url: BaseUrl, area: str, query: Annotated[BacktestQuery, Query()]
) -> Response:
    """Fit early years and score later years, compared with crash history and the standard method. Store nothing."""
    return await _submit_and_respond(request, context, base_url, area_jobs.BACKTEST_JOB, area, query)


@router.post("/networks/score", response_class=Response, responses=ACCEPTED_RESPONSE | _FILE_RESPONSE)
async def score_network(
    request: Request,
    context: AppContext,
    base_url: BaseUrl,
    file: StreetFile,
    query: Annotated[ResultFileQuery, Query()],
) -> Response:
    """Return the file's features, with their ids and columns, plus an estimate. Outside all areas it is the prior's.

    curl -F file=@streets.gpkg -o scored.gpkg 'http://localhost:8000/v1/networks/score?format=gpkg&wait=600'
    """
    return await _submit_and_respond(request, context, base_url, area_jobs.SCORE_JOB, None, query, [file])


@router.post("/summary", response_class=Response, responses=ACCEPTED_RESPONSE | _FILE_RESPONSE)
async def summarise_zones(
    request: Request,
    context: AppContext,
    base_url: BaseUrl,
    file: Annotated[UploadFile, File(description="Polygons, such as wards or school zones, in a GIS format.")],
    query: Annotated[ResultFileQuery, Query()],
) -> Response:
    """Return the file's polygons, plus the totals of the fitted streets in each."""
    return await _submit_and_respond(request, context, base_url, area_jobs.SUMMARY_JOB, None, query, [file])


@router.post("/crashes/preview", response_model=CrashFilePreview, responses=ACCEPTED_RESPONSE)
async def preview_crashes(
    request: Request, context: AppContext, base_url: BaseUrl, file: UploadFile, query: Annotated[GisFileQuery, Query()]
) -> Response:
    """List a crash file's columns and their most frequent values, to help choose import options. Store no crash."""
    return await _submit_and_respond(request, context, base_url, area_jobs.PREVIEW_JOB, None, query, [file])
