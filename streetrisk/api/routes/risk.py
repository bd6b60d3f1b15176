"""Routes for the estimates of points and cells."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import Annotated, Any, BinaryIO, Literal, cast

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from streetrisk.api.concurrency import get_limiter
from streetrisk.api.dependencies import AppContext
from streetrisk.api.options import FORM_LIMITS, iter_body_chunks
from streetrisk.api.security.route_policy import AGGREGATES_ONLY
from streetrisk.errors import InvalidInputError
from streetrisk.geo.cells import latlon_to_cell, parse_cell
from streetrisk.service.estimates import batch
from streetrisk.service.estimates.point import Estimate, get_cell_estimate

router = APIRouter(prefix="/v1", tags=["risk"])

_MAX_SMALL_BATCH_BYTES = 2**20
_BATCH_REQUEST_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/json": {"schema": {"type": "object"}, "example": {"points": [{"lat": 60.17, "lon": 24.9387}]}},
            "text/csv": {"schema": {"type": "string"}, "example": "id,lat,lon\nschool,60.17,24.9387"},
        },
    }
}
_BATCH_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"content": {"application/json": {}, "text/csv": {}}}}


@router.get("/risk")
async def get_risk(
    request: Request,
    lat: Annotated[float, Query(examples=[45.7482])],
    lon: Annotated[float, Query(examples=[4.84372])],
) -> Estimate:
    """Return the estimate of the cell that contains a point. With no evidence, `expected_per_year` is null."""
    return await _get_visible_estimate(request, latlon_to_cell(lat, lon))


@router.post(
    "/risk",
    operation_id="get_many_v1_risk_post",
    response_class=Response,
    openapi_extra=_BATCH_REQUEST_BODY,
    responses=_BATCH_RESPONSES,
)
async def estimate_points(
    request: Request, context: AppContext, format: Literal["json", "csv"] | None = None
) -> Response:
    """Return the estimates of up to a million points, in their order. `format` defaults to that of the request.

    curl -F file=@schools.csv http://localhost:8000/v1/risk
    """
    async with _receive_points(request) as file:
        # Separate limits, so that a small batch never waits for a large one.
        is_large = (file.size or 0) > _MAX_SMALL_BATCH_BYTES
        async with get_limiter(request, "large_point_batch" if is_large else "small_point_batch"):
            content = await file.read(batch.MAX_BYTES + 1)
            results, media_type = await run_in_threadpool(batch.estimate_points, context, content, format)
    return Response(results, media_type=media_type)


@asynccontextmanager
async def _receive_points(request: Request) -> AsyncIterator[UploadFile]:
    """Spool the points to disk, so that requests which wait for the limiter hold little memory."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        async with request.form(**FORM_LIMITS) as form:
            file = form.get("file")
            if not isinstance(file, UploadFile):
                raise InvalidInputError(
                    "Send the points in the form field `file`, or as the request's body.", parameters=["file"]
                )
            yield file
        return
    with SpooledTemporaryFile(_MAX_SMALL_BATCH_BYTES) as spool:
        file = UploadFile(cast(BinaryIO, spool), size=0)
        async for chunk in iter_body_chunks(request, batch.MAX_BYTES):
            await file.write(chunk)
        await file.seek(0)
        yield file


@router.get("/cells/{h3}")
async def get_cell(request: Request, h3: Annotated[str, Path(examples=["8a1f9021522ffff"])]) -> Estimate:
    """Return the estimate of an H3 cell of resolution 10."""
    return await _get_visible_estimate(request, parse_cell(h3))


async def _get_visible_estimate(request: Request, cell: int) -> Estimate:
    """Omit the panoramas and clips for callers who may read only aggregates, such as other origins and the public."""
    estimate = await get_cell_estimate(request.app.state.context, cell)
    if request.scope.get(AGGREGATES_ONLY):
        return estimate.model_copy(update={"panoramas": [], "clips": []})
    return estimate
