"""The routes that add, list, render and delete panoramas."""

from typing import Annotated

from fastapi import APIRouter, File, Query, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from streetrisk.api.concurrency import get_limiter, limit_concurrency
from streetrisk.api.dependencies import AppContext, BaseUrl
from streetrisk.api.options import JobOptions, merge_body_options
from streetrisk.api.responses import ACCEPTED_RESPONSE, build_job_response
from streetrisk.errors import InvalidInputError
from streetrisk.inference.image.sphere import Projection
from streetrisk.service.imagery import jobs as imagery_jobs
from streetrisk.service.imagery.fetcher import SearchOptions
from streetrisk.service.panoramas import jobs as panorama_jobs
from streetrisk.service.panoramas import storage as panorama_storage
from streetrisk.service.panoramas.schemas import Panorama

router = APIRouter(prefix="/v1/panoramas", tags=["panoramas"])


class PanoramaPage(BaseModel):
    panoramas: list[Panorama]
    next: str | None = Field(description="The URL of the next page. Null on the last page.")


class PanoramaOptions(JobOptions, SearchOptions):
    lat: float | None = Field(None, description="With `lon`, overrides the image's GPS tags.")
    lon: float | None = None
    heading: float | None = Field(None, description="Of the image's centre, in degrees clockwise from north.")
    area: str = "default"
    projection: Projection | None = Field(None, description="Default: from the GPano tags, or else the aspect ratio.")
    fov_deg: float | None = Field(None, description="The horizontal field of view. It needs `projection`.")


@router.post("", response_model=Panorama, responses=ACCEPTED_RESPONSE)
async def add_panorama(
    request: Request,
    context: AppContext,
    base_url: BaseUrl,
    query: Annotated[PanoramaOptions, Query()],
    file: Annotated[UploadFile | None, File(description="JPEG, PNG, WebP, TIFF or HEIC, up to 16,384 × 8,192.")] = None,
) -> Response:
    """Detect street objects, estimate the crash rate, and store both by H3 cell.

    Options go in the form or in the query. Without a file, the configured imagery provider is searched for the nearest
    panorama within `radius_m` and `max_age_years`, and the options may also be a JSON body.

        curl -F file=@corner.jpg 'http://localhost:8000/v1/panoramas?wait=120'
        curl -X POST 'http://localhost:8000/v1/panoramas?lat=48.5846&lon=7.7507&wait=120'
    """
    options = await merge_body_options(request, query)
    if file is not None:
        upload = panorama_storage.PanoramaUpload(
            file.filename, options.lat, options.lon, options.heading, options.area, options.projection, options.fov_deg
        )
        async with get_limiter(request, "panorama_upload"):
            job = await run_in_threadpool(panorama_jobs.submit_panorama, context, await file.read(), upload)
    elif options.lat is None or options.lon is None:
        raise InvalidInputError(
            "Upload an image as `file`, or set `lat` and `lon` to search for one.",
            code="missing_image",
            parameters=["file", "lat", "lon"],
        )
    elif options.heading is not None:
        raise InvalidInputError(
            "`heading` applies only to an uploaded image. A provider's image has its own heading.",
            code="invalid_heading",
            parameters=["heading"],
        )
    elif options.projection is not None or options.fov_deg is not None:
        raise InvalidInputError(
            "`projection` and `fov_deg` apply only to an uploaded image.", parameters=["projection", "fov_deg"]
        )
    else:
        search_options = SearchOptions(radius_m=options.radius_m, max_age_years=options.max_age_years)
        job = await run_in_threadpool(
            imagery_jobs.submit_search_job, context, options.lat, options.lon, options.area, search_options
        )
    return await build_job_response(context, job, options.wait, base_url)


@router.get("")
def list_panoramas(
    context: AppContext,
    base_url: BaseUrl,
    after: Annotated[str, Query(pattern="^[0-9a-f]*$", description="The last id of the previous page.")] = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> PanoramaPage:
    """List the stored panoramas in order of id."""
    panoramas = panorama_storage.list_panoramas(context, after, limit)
    is_full_page = len(panoramas) == limit
    next_url = f"{base_url}/v1/panoramas?limit={limit}&after={panoramas[-1].id}" if is_full_page else None
    return PanoramaPage(panoramas=panoramas, next=next_url)


@router.get("/{id}")
def get_panorama(context: AppContext, id: str) -> Panorama:
    return panorama_storage.get_panorama(context, id)


@router.get(
    "/{id}/image",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}},
    dependencies=[limit_concurrency()],
)
def get_image(context: AppContext, id: str, boxes: bool = True) -> Response:
    """Render the image with its detections, at most 4,096 pixels on each side."""
    return Response(panorama_storage.render_annotated_jpeg(context, id, boxes=boxes), media_type="image/jpeg")


@router.delete("/{id}", status_code=204)
def delete_panorama(context: AppContext, id: str) -> None:
    """Delete the image and its result, and update its cell."""
    panorama_storage.delete_panorama(context, id)
