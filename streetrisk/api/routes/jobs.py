"""Routes that list, read and cancel jobs."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from streetrisk.api.dependencies import AppContext, BaseUrl
from streetrisk.api.responses import ACCEPTED_RESPONSE, build_job_response, wait_for_job
from streetrisk.service.jobs import lifecycle
from streetrisk.service.jobs.lifecycle import Job, JobStatus

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

WaitSeconds = Annotated[float, Query(ge=0, le=3600, description="Seconds to wait for the job to end.", examples=[120])]


class JobPage(BaseModel):
    jobs: list[Job]
    next: str | None


@router.get("")
def list_jobs(
    context: AppContext,
    base_url: BaseUrl,
    status: JobStatus | None = None,
    before: Annotated[str | None, Query(description="The last id of the previous page.")] = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> JobPage:
    """List jobs, newest first."""
    jobs = lifecycle.list_jobs(context, status, before, limit)
    if len(jobs) < limit:
        return JobPage(jobs=jobs, next=None)
    status_filter = f"&status={status}" if status else ""
    return JobPage(jobs=jobs, next=f"{base_url}/v1/jobs?limit={limit}{status_filter}&before={jobs[-1].id}")


@router.get("/{id}")
async def get_job(context: AppContext, id: str, wait: WaitSeconds = 0) -> Job:
    """Return the status and progress of a job."""
    job = await run_in_threadpool(lifecycle.get_job, context, id)
    return await wait_for_job(context, job, wait)


@router.get("/{id}/result", responses=ACCEPTED_RESPONSE)
async def get_result(context: AppContext, base_url: BaseUrl, id: str, wait: WaitSeconds = 0) -> Response:
    """Return the result of a job, or its error if it failed."""
    job = await run_in_threadpool(lifecycle.get_job, context, id)
    return await build_job_response(context, job, wait, base_url)


@router.delete("/{id}")
def cancel_job(context: AppContext, id: str) -> Job:
    """Cancel a job that has not ended. It then stores no result."""
    return lifecycle.cancel_job(context, id)
