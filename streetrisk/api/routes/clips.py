"""Routes for traffic-camera clips: upload, results, score plot and videos."""

from typing import Annotated

from fastapi import APIRouter, File, Query, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from streetrisk.api.concurrency import get_limiter
from streetrisk.api.dependencies import AppContext, BaseUrl
from streetrisk.api.options import JobOptions, merge_body_options
from streetrisk.api.responses import ACCEPTED_RESPONSE, build_download_response, build_job_response
from streetrisk.service.clips import storage as clip_storage
from streetrisk.service.clips.analysis import render_score_plot
from streetrisk.service.clips.jobs import submit_clip
from streetrisk.service.clips.schemas import Clip, ClipSummary, ClipUpload

router = APIRouter(prefix="/v1/clips", tags=["clips"])


class ClipOptions(JobOptions):
    lat: float | None = Field(None, description="The camera's latitude. With `lon`, it lists the clip in that cell.")
    lon: float | None = Field(None, description="The camera's longitude.")
    area: str = Field("default", description="The area that owns the clip. Deleting the area deletes the clip.")
    keep: bool = Field(False, description="Store the video. Otherwise it is deleted after scoring.")
    draw: bool = Field(False, description="Create and store an annotated video.")


class ClipPage(BaseModel):
    clips: list[ClipSummary]
    next: str | None = Field(description="The URL of the next page. Null on the last page.")


@router.post("", response_model=Clip, responses=ACCEPTED_RESPONSE)
async def add_clip(
    request: Request,
    context: AppContext,
    base_url: BaseUrl,
    file: Annotated[UploadFile, File(description="MP4, MOV, AVI, MKV or WebM from a fixed camera, up to 30 minutes.")],
    query: Annotated[ClipOptions, Query()],
) -> Response:
    """Detect whether and when a crash occurs, and which road users are involved. Options go in the form or the query.

    curl -F file=@junction.mp4 'http://localhost:8000/v1/clips?wait=120'
    """
    options = await merge_body_options(request, query)
    upload = ClipUpload(file_name=file.filename, **options.model_dump(exclude={"wait"}))
    async with get_limiter(request, "clip_upload"):
        job = await run_in_threadpool(submit_clip, context, file.file, upload)
    return await build_job_response(context, job, options.wait, base_url)


@router.get("")
def list_clips(
    context: AppContext,
    base_url: BaseUrl,
    after: Annotated[str, Query(pattern="^[0-9a-f]*$", description="The last id of the previous page.")] = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> ClipPage:
    """List clip summaries in id order."""
    clips = clip_storage.list_clips(context, after, limit)
    next_url = f"{base_url}/v1/clips?limit={limit}&after={clips[-1].id}" if len(clips) == limit else None
    return ClipPage(clips=clips, next=next_url)


@router.get("/{id}")
def get_clip(context: AppContext, id: str) -> Clip:
    """Get a clip's full result, including the score of each frame."""
    return clip_storage.get_clip(context, id)


@router.get("/{id}/plot", response_class=Response, responses={200: {"content": {"image/png": {}}}})
def get_plot(context: AppContext, id: str) -> Response:
    """Plot the score against time."""
    return Response(render_score_plot(clip_storage.get_clip(context, id)), media_type="image/png")


@router.get("/{id}/annotated", response_class=Response, responses={200: {"content": {"video/mp4": {}}}})
def get_annotated_video(context: AppContext, id: str) -> Response:
    """Download the video with its tracks and score curve, if the clip was uploaded with `draw=true`."""
    return build_download_response(clip_storage.open_annotated_video(context, id), f"{id}-annotated.mp4", "video/mp4")


@router.get("/{id}/video", response_class=Response, responses={200: {"content": {"application/octet-stream": {}}}})
def get_video(context: AppContext, id: str) -> Response:
    """Download the original video, if the clip was uploaded with `keep=true`."""
    return build_download_response(clip_storage.open_original_video(context, id), id, "application/octet-stream")


@router.delete("/{id}", status_code=204)
def delete_clip(context: AppContext, id: str) -> None:
    """Delete the result and its videos, and remove the clip from its cell."""
    clip_storage.delete_clip(context, id)
