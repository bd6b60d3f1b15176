"""Execution of one job: retries, error handling and the recording of its outcome."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from streetrisk.errors import OutageError, StreetriskError, UnavailableError, is_disk_full
from streetrisk.logs import bind_log_fields
from streetrisk.service.context import Context
from streetrisk.service.jobs import dispatch
from streetrisk.service.jobs.failures import build_failure_updates
from streetrisk.service.jobs.lifecycle import JobCancelledError, RunningJob, get_uploads_prefix
from streetrisk.service.worker.handlers import JOB_TYPES
from streetrisk.store.database import install_write_check
from streetrisk.store.queries import job_queue as queue_queries
from streetrisk.store.queries import jobs as job_queries

MAX_ATTEMPTS = 3
"""A job fails after this many consecutive worker deaths without progress."""
# Together, about ten minutes of retries.
_MAX_OUTAGE_ATTEMPTS = 65
_MAX_RETRY_DELAY_S = 10

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Attempt:
    job: RunningJob[Any]
    kind: str
    previous_attempt_count: int


def run_job(context: Context, job_id: str, run_number: int | None = None) -> None:
    """Run a job and record its outcome, unless it has ended or `run_number` is not its latest run.

    The handler's errors fail the job. If this function itself raises, the job stays open.
    """
    with bind_log_fields(job_id=job_id):
        attempt = retry_on_outage(_start_attempt, context, job_id, run_number)
        if attempt is None:
            return
        start_time = time.monotonic()
        try:
            outcome = _run_attempt(attempt)
            has_ended = retry_on_outage(_record_outcome, attempt.job, outcome)
        except JobCancelledError:
            return
        if has_ended:
            duration_s = round(time.monotonic() - start_time, 3)
            fields = {"kind": attempt.kind, "status": outcome["status"], "seconds": duration_s}
            _log.info("Job ended", extra={"fields": fields})
            context.files.delete(get_uploads_prefix(job_id))
            dispatch.dispatch_waiting_jobs(context.database)


def retry_on_outage[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` until it raises no `OutageError`, so that a restart of a store only delays a job."""
    retrying = Retrying(
        retry=retry_if_exception_type(OutageError),
        wait=wait_exponential(multiplier=0.25, max=_MAX_RETRY_DELAY_S),
        stop=stop_after_attempt(_MAX_OUTAGE_ATTEMPTS),
        before_sleep=_log_retry,
        reraise=True,
    )
    return retrying(function, *arguments)


def _log_retry(state: RetryCallState) -> None:
    _log.warning("Retrying after an outage. %s", state.outcome and state.outcome.exception())


def _start_attempt(context: Context, job_id: str, run_number: int | None) -> _Attempt | None:
    with context.database.transaction() as connection:
        entry = queue_queries.lock_entry(connection, job_id)
        row = job_queries.find_job(connection, job_id)
        if entry is None or row is None or run_number not in (None, entry.run):
            return None
        job_queries.update_open_job(connection, job_id, status="running", attempts=row["attempts"] + 1)
    return _Attempt(RunningJob(context, job_id, row["parameters"], entry.run), row["kind"], row["attempts"])


def _run_attempt(attempt: _Attempt) -> dict[str, Any]:
    """Run the handler, and return the column updates that end the job."""
    if attempt.previous_attempt_count >= MAX_ATTEMPTS:
        message = f"The worker stopped {MAX_ATTEMPTS} times during this job. It may have too little memory."
        return build_failure_updates(StreetriskError(message, code="worker_died"))
    try:
        with install_write_check(attempt.job.check_ownership):
            result = retry_on_outage(JOB_TYPES[attempt.kind].run_handler, attempt.job)
    except JobCancelledError:
        raise
    except Exception as error:
        return build_failure_updates(_to_public_error(error, attempt.job.id))
    return {"status": "succeeded", "progress": 1.0, "result": result}


def _to_public_error(error: Exception, job_id: str) -> StreetriskError:
    """Return an error whose message is safe to show to the caller, and log an unexpected one."""
    if isinstance(error, StreetriskError):
        return error
    if isinstance(error, MemoryError):
        message = "The worker ran out of memory. Increase its memory, or send a smaller file."
        return UnavailableError(message, code="out_of_memory")
    if is_disk_full(error):
        message = "The worker's disk is full. Free some space, and send the request again."
        return UnavailableError(message, code="disk_full")
    _log.error("Job failed", exc_info=error)
    return StreetriskError(f"Internal error in job {job_id}. See the worker log entries with job_id={job_id}.")


def _record_outcome(job: RunningJob[Any], outcome: dict[str, Any]) -> bool:
    with job.context.database.transaction() as connection:
        job.check_ownership(connection)
        return dispatch.end_job(connection, job.id, **outcome)
