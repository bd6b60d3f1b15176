"""The routes that collect an area's panoramas and train its collision module."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from streetrisk.api.dependencies import AppContext, BaseUrl
from streetrisk.api.options import JobOptions, merge_body_options
from streetrisk.api.responses import ACCEPTED_RESPONSE, build_job_response
from streetrisk.service.imagery.collection import ImageryOptions, ImageryReport
from streetrisk.service.imagery.jobs import submit_imagery_job
from streetrisk.service.training.pcpm import PcpmOptions, TrainingReport, submit_pcpm_job

router = APIRouter(prefix="/v1/areas/{area}", tags=["imagery"])


class ImageryQuery(JobOptions, ImageryOptions):
    pass


class PcpmQuery(JobOptions, PcpmOptions):
    pass


@router.post(
    "/imagery",
    response_model=ImageryReport,
    responses=ACCEPTED_RESPONSE,
    operation_id="cover_area_v1_areas__area__imagery_post",
)
async def collect_imagery(
    request: Request, context: AppContext, base_url: BaseUrl, area: str, query: Annotated[ImageryQuery, Query()]
) -> Response:
    """Fetch and score a panorama at each intersection and along the streets. A cancelled job keeps those it scored.

    curl -X POST 'http://localhost:8000/v1/areas/city/imagery?spacing_m=50'
    """
    options = await merge_body_options(request, query)
    imagery_options = ImageryOptions(**options.model_dump(exclude={"wait"}))
    job = await run_in_threadpool(submit_imagery_job, context, area, imagery_options)
    return await build_job_response(context, job, options.wait, base_url)


@router.post("/pcpm", response_model=TrainingReport, responses=ACCEPTED_RESPONSE)
async def train_pcpm(
    request: Request, context: AppContext, base_url: BaseUrl, area: str, query: Annotated[PcpmQuery, Query()]
) -> Response:
    """Train a collision module for the area, and activate it if it beats the baselines on held-out blocks."""
    options = await merge_body_options(request, query)
    job = await run_in_threadpool(submit_pcpm_job, context, area, options)
    return await build_job_response(context, job, options.wait, base_url)
