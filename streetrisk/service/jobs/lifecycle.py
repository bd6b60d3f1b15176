"""Job types, and the submission, inspection and cancellation of jobs."""

import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import IO, Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field, TypeAdapter
from pydantic_core import to_jsonable_python

from streetrisk.errors import BusyError, ConflictError, NotFoundError, OutageError, StreetriskError
from streetrisk.service.context import Context
from streetrisk.service.jobs import dispatch
from streetrisk.service.jobs.dispatch import QueueName
from streetrisk.service.jobs.failures import restore_error
from streetrisk.service.validation import get_row_or_raise
from streetrisk.store.queries import job_queue as queue_queries
from streetrisk.store.queries import jobs as job_queries

UPLOADS_PREFIX = "uploads"
RESULTS_PREFIX = "results"
DOWNLOAD_FIELD = "download"
"""The result field of a job that writes a file to `get_result_key`. It holds the file's `name` and `media_type`."""

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]

_log = logging.getLogger(__name__)


class Job(BaseModel):
    id: str = Field(examples=["9b2f0c4e6a1d4f7c8e3b5a7d9c1e2f40"])
    kind: str = Field(examples=["panorama"])
    status: JobStatus
    progress: float = Field(description="From 0 to 1.", examples=[0.1])
    stage: str | None = Field(default=None, examples=["Detecting"])
    error: str | None = Field(default=None, description="The error message of a failed job.", examples=[None])
    error_code: str | None = Field(default=None, description="The `code` of that error.", examples=[None])
    error_parameters: list[str] | None = Field(
        default=None, description="The `parameters` of that error.", examples=[None]
    )
    created_at: datetime
    ended_at: datetime | None = None

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")


class JobCancelledError(Exception):
    """The signal that unwinds the handler of a job that was cancelled, or requeued for another worker."""


@dataclass(frozen=True)
class RunningJob[Parameters]:
    """A handler's access to its job. It is also the handler's `ProgressReporter`."""

    context: Context
    id: str
    parameters: Parameters
    run_number: int

    def open_upload(self, index: int = 0) -> IO[bytes]:
        return self.context.files.open(_get_upload_key(self.id, index))

    def report_progress(self, stage: str, fraction: float) -> None:
        """Record the progress, or raise `JobCancelledError` if the job was cancelled."""
        self._update_row(stage=stage, **job_queries.build_progress_updates(float(fraction)))

    def disable_cancellation(self) -> None:
        """Reject any later cancellation. Call this just before storing results."""
        self._update_row(sealed=True)

    def check_ownership(self, connection: sa.Connection) -> None:
        """Raise `JobCancelledError` unless this is the job's latest run, and lock the job for the transaction."""
        entry = queue_queries.lock_entry(connection, self.id)
        if entry is None or entry.run != self.run_number:
            raise JobCancelledError

    def _update_row(self, **updates: Any) -> None:
        with self.context.database.transaction() as connection:
            self.check_ownership(connection)
            job_queries.update_open_job(connection, self.id, **updates)


@dataclass(frozen=True, kw_only=True)
class JobType[Parameters]:
    """The declaration of one kind of job. Workers run those that `service/worker/handlers.py` lists."""

    name: str
    """The job's `kind`, which is stored and public."""
    parameters_model: type[Parameters]
    """A Pydantic model or a dataclass. It must accept the stored parameters of jobs that earlier releases queued."""
    queue: QueueName
    after: tuple[str, ...] = ()
    """The kinds of job that must end first, if they were submitted earlier for the same area."""
    handler: Callable[[Context, RunningJob[Parameters]], Any]
    """Returns the result. It must be idempotent, because it runs again from the start if its worker dies."""

    def dump_parameters(self, parameters: Parameters) -> Any:
        return self._parameters_adapter.dump_python(parameters, mode="json")

    def run_handler(self, job: RunningJob[Any]) -> Any:
        """Validate the stored JSON in `job.parameters`, call the handler, and return its result as JSON data."""
        parameters = self._parameters_adapter.validate_python(job.parameters)
        return to_jsonable_python(self.handler(job.context, replace(job, parameters=parameters)))

    @cached_property
    def _parameters_adapter(self) -> TypeAdapter[Parameters]:
        return TypeAdapter(self.parameters_model)


def submit_job[Parameters](
    context: Context,
    job_type: JobType[Parameters],
    parameters: Parameters,
    uploads: Sequence[IO[bytes]] = (),
    *,
    area: str | None = None,
    queue: QueueName | None = None,
    after: Sequence[str] | None = None,
) -> Job:
    """Store and queue a job. Once this returns, the job survives any restart.

    Deleting `area` cancels the job. `queue` and `after` override those of `job_type`.
    """
    queue = queue or job_type.queue
    after = job_type.after if after is None else after
    client = dispatch.get_queue_client(context.database)
    _check_queue_capacity(context, queue)
    job = Job(id=uuid.uuid4().hex, kind=job_type.name, status="queued", progress=0, created_at=datetime.now(UTC))
    job_row = job.model_dump(exclude_none=True) | {
        "parameters": job_type.dump_parameters(parameters),
        "attempts": 0,
        "sealed": False,
    }
    try:
        for index, upload in enumerate(uploads):
            context.files.write(_get_upload_key(job.id, index), upload)
        with context.database.transaction() as connection:
            prerequisite_ids = queue_queries.list_area_job_ids(connection, area, after) if area and after else []
            job_queries.insert_job(connection, job_row)
            queue_queries.insert_entry(connection, job.id, queue, area, prerequisite_ids)
            dispatch.dispatch_job(client, connection, job.id, 0)
    except OutageError:
        # The commit may have succeeded although its reply was lost. If it failed, maintenance deletes the uploads.
        raise
    except BaseException:
        with suppress(StreetriskError):
            context.files.delete(get_uploads_prefix(job.id))
        raise
    _log.info("Job accepted", extra={"fields": {"job_id": job.id, "kind": job.kind, "queue": queue}})
    return job


def get_job(context: Context, job_id: str) -> Job:
    return Job(**_get_job_row(context, job_id))


def list_jobs(context: Context, status: JobStatus | None, before: str | None, limit: int) -> list[Job]:
    """Return one page of jobs, newest first. `before` is the id of the last job of the previous page."""
    if before:
        _get_job_row(context, before)  # Raises for an unknown id.
    with context.database.read() as connection:
        return [Job(**row) for row in job_queries.list_newest_jobs(connection, status, before, limit)]


def get_job_result(context: Context, job_id: str) -> Any:
    """Return the JSON result of a job that succeeded, or raise the error of one that failed."""
    row = _get_job_row(context, job_id)
    if row["status"] == "failed":
        raise restore_error(row)
    if row["status"] != "succeeded":
        raise ConflictError(f"Job {job_id} is {row['status']}, so it has no result.", code="job_has_no_result")
    return row["result"]


def open_result(context: Context, job_id: str) -> IO[bytes]:
    """Open the file that a job wrote to `get_result_key`."""
    try:
        return context.files.open(get_result_key(job_id))
    except NotFoundError as error:
        raise NotFoundError(
            f"The result file of job {job_id} has expired. Send the request again.", code="result_expired"
        ) from error


def cancel_job(context: Context, job_id: str) -> Job:
    """Cancel a job, so that it stores no result. Cancelling it again has no effect."""
    if get_job(context, job_id).status != "cancelled":
        with context.database.transaction() as connection:
            if not dispatch.end_job(connection, job_id, only_if_cancellable=True, status="cancelled"):
                raise ConflictError(
                    f"Cannot cancel job {job_id}: it has ended or is storing its result.", code="job_not_cancellable"
                )
        context.files.delete(get_uploads_prefix(job_id))
    return get_job(context, job_id)


def cancel_area_jobs(context: Context, area: str) -> int:
    """Cancel all open jobs of `area`, including those that disabled cancellation, and return their number."""
    with context.database.transaction() as connection:
        job_ids = queue_queries.list_area_job_ids(connection, area)
        for job_id in job_ids:
            dispatch.end_job(connection, job_id, status="cancelled")
    for job_id in job_ids:
        context.files.delete(get_uploads_prefix(job_id))
    return len(job_ids)


def get_uploads_prefix(job_id: str) -> str:
    return f"{UPLOADS_PREFIX}/{job_id}"


def get_result_key(job_id: str) -> str:
    return f"{RESULTS_PREFIX}/{job_id}"


def _get_upload_key(job_id: str, index: int) -> str:
    return f"{get_uploads_prefix(job_id)}/{index}"


def _check_queue_capacity(context: Context, queue: QueueName) -> None:
    with context.database.read() as connection:
        open_job_count = queue_queries.count_by_queue(connection).get(queue, 0)
    limit = context.settings.max_queued_jobs
    if open_job_count >= limit:
        raise BusyError(
            f"The queue {queue!r} is at its limit of {limit:,} jobs. Retry when some have ended.", code="queue_full"
        )


def _get_job_row(context: Context, job_id: str) -> dict[str, Any]:
    with context.database.read() as connection:
        return dict(get_row_or_raise(job_queries.find_job, connection, job_id, "job"))
