"""Periodic tasks of every worker: requeueing the jobs of dead workers, and deleting expired data."""

import logging
import time
from datetime import UTC, datetime, timedelta

from streetrisk.service.context import Context
from streetrisk.service.jobs import dispatch
from streetrisk.service.jobs.lifecycle import RESULTS_PREFIX, UPLOADS_PREFIX, get_result_key, get_uploads_prefix
from streetrisk.store.database import translate_database_errors
from streetrisk.store.queries import job_queue as queue_queries
from streetrisk.store.queries import jobs as job_queries
from streetrisk.store.worker_locks import list_live_workers

JOB_RETENTION = timedelta(days=30)
_ORPHANED_UPLOAD_RETENTION = timedelta(hours=1)
# After PostgreSQL restarts, live workers need some time to acquire their locks again.
_POSTGRES_GRACE_PERIOD_S = 5
_RECONCILIATION_INTERVAL_S = 30
_CLEANUP_INTERVAL_S = 3600

_log = logging.getLogger(__name__)


class JobMaintenance:
    """The state of one worker's periodic tasks.

    Any number of workers may run them concurrently, because each run of a job can be requeued only once.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.database
        self._next_cleanup_time = 0.0
        self.reset()

    def reset(self) -> None:
        """Restart the grace period of every worker, and reconcile the workflows in the next `run_once`."""
        self._orphaned_since: dict[str, float] = {}
        self._next_reconciliation_time = 0.0

    def run_once(self) -> None:
        """Run the tasks that are due."""
        now = time.monotonic()
        self._requeue_orphaned_jobs(now)
        dispatch.dispatch_waiting_jobs(self._database)
        if now >= self._next_reconciliation_time:
            self._reconcile_workflows()
            self._next_reconciliation_time = now + _RECONCILIATION_INTERVAL_S
        if now >= self._next_cleanup_time:
            self._next_cleanup_time = now + _CLEANUP_INTERVAL_S
            delete_expired_jobs(self._context, datetime.now(UTC))

    def _requeue_orphaned_jobs(self, now: float) -> None:
        self._orphaned_since = {
            workflow_id: self._orphaned_since.get(workflow_id, now) for workflow_id in self._list_orphaned_workflows()
        }
        for workflow_id, orphaned_since in self._orphaned_since.items():
            if self._database.is_embedded or now - orphaned_since >= _POSTGRES_GRACE_PERIOD_S:
                job_id, run_number = dispatch.parse_workflow_id(workflow_id)
                if dispatch.redispatch_job(self._database, job_id, run_number):
                    _log.warning("Requeued a job of a dead worker", extra={"fields": {"job_id": job_id}})
                self._delete_workflows([workflow_id])

    def _list_orphaned_workflows(self) -> list[str]:
        """Return the ids of the running workflows whose worker holds no lock."""
        running_workflows = self._list_workflows("PENDING")
        if not running_workflows:
            return []
        live_workers = {worker for role in dispatch.WORKER_ROLES for worker in list_live_workers(self._database, role)}
        return [workflow_id for workflow_id, worker in running_workflows.items() if worker not in live_workers]

    def _reconcile_workflows(self) -> None:
        """Requeue each open job that has no live workflow, and delete ended workflows.

        That is the case after a restore, or if a workflow exited without recording the job's outcome.
        """
        with self._database.read() as connection:
            entries = queue_queries.list_entries(connection)
        open_workflows = self._list_workflows("ENQUEUED", "PENDING")
        for entry in entries:
            if entry.run > 0 and dispatch.format_workflow_id(entry.job_id, entry.run) not in open_workflows:
                dispatch.redispatch_job(self._database, entry.job_id, entry.run)
        self._delete_workflows(list(self._list_workflows("SUCCESS", "ERROR")))

    def _list_workflows(self, *statuses: str) -> dict[str, str | None]:
        """Return the worker id of each workflow that has one of the DBOS `statuses`, by workflow id."""
        with translate_database_errors():
            workflows = dispatch.get_queue_client(self._database).list_workflows(
                status=list(statuses),
                name=dispatch.WORKFLOW_NAME,
                app_version=dispatch.WORKFLOW_VERSION,
                load_input=False,
                load_output=False,
            )
        return {workflow.workflow_id: workflow.executor_id for workflow in workflows}

    def _delete_workflows(self, workflow_ids: list[str]) -> None:
        if workflow_ids:
            with translate_database_errors():
                dispatch.get_queue_client(self._database).delete_workflows(workflow_ids)


def delete_expired_jobs(context: Context, now: datetime) -> None:
    """Delete the jobs and result files that are past `JOB_RETENTION`, and the uploads that a killed process left."""
    with context.database.read() as connection:
        expired_job_ids = set(job_queries.list_job_ids_ended_before(connection, now - JOB_RETENTION))
        open_job_ids = {entry.job_id for entry in queue_queries.list_entries(connection)}
    for job_id in expired_job_ids & set(context.files.list_names(RESULTS_PREFIX)):
        context.files.delete(get_result_key(job_id))
    if expired_job_ids:
        with context.database.transaction() as connection:
            job_queries.delete_jobs_ended_before(connection, now - JOB_RETENTION)
    for key in context.files.list_files(UPLOADS_PREFIX, include_partial=True):
        job_id = key.split("/")[1]
        if job_id not in open_job_ids and context.files.is_older_than(key, now - _ORPHANED_UPLOAD_RETENTION):
            context.files.delete(get_uploads_prefix(job_id))
