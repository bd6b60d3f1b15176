"""Enqueueing of jobs in DBOS, in the same transaction that changes their rows.

The `jobs` and `job_queue` tables are the source of truth. Each run of a job is one DBOS workflow, so DBOS's tables can
always be rebuilt.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, get_args
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from streetrisk.store.database import Database, translate_database_errors
from streetrisk.store.queries import job_queue as queue_queries
from streetrisk.store.queries import jobs as job_queries

if TYPE_CHECKING:
    from dbos import DBOSClient, EnqueueOptions

APPLICATION_NAME = "streetrisk"
WORKFLOW_NAME = "run_job"
# DBOS starts only workflows of its own version. The workflow takes a job id and a run number in every release.
WORKFLOW_VERSION = "2"

# A `models` worker loads torch and runs the neural networks. A `light` worker runs imports, fits and exports.
WorkerRole = Literal["models", "light"]
# City-wide work has separate queues, so that a single upload never waits behind it.
QueueName = Literal["models", "light", "models-bulk", "light-bulk"]
WORKER_ROLES: tuple[WorkerRole, ...] = get_args(WorkerRole)
QUEUE_NAMES: tuple[QueueName, ...] = get_args(QueueName)

# DBOS starts the lower number first. An interrupted job has already waited in the queue once.
_REQUEUED_PRIORITY = 1
_NEW_JOB_PRIORITY = 2

_clients: WeakKeyDictionary[Database, DBOSClient] = WeakKeyDictionary()


def list_role_queues(roles: Iterable[str]) -> list[QueueName]:
    return [queue for queue in QUEUE_NAMES if queue.removesuffix("-bulk") in roles]


def get_queue_client(database: Database) -> DBOSClient:
    """Return the DBOS client. The first call creates DBOS's tables, so jobs are accepted before any worker has run."""
    if database not in _clients:
        # Slow to import, and only the commands `serve` and `worker` need it.
        from dbos import DBOS, DBOSClient

        with translate_database_errors():
            DBOS.migrate(database.url)
            _clients[database] = DBOSClient(
                system_database_engine=database.engine, application_name=APPLICATION_NAME, retry_connection_errors=False
            )
    return _clients[database]


def format_workflow_id(job_id: str, run_number: int) -> str:
    return f"{job_id}-{run_number}"


def parse_workflow_id(workflow_id: str) -> tuple[str, int]:
    """Return `(job_id, run_number)`."""
    job_id, _, run_number = workflow_id.partition("-")
    return job_id, int(run_number)


def dispatch_job(client: DBOSClient, connection: sa.Connection, job_id: str, run_number: int, **updates: Any) -> bool:
    """Enqueue the run that follows `run_number`, and apply the column `updates` to the job.

    Return False if another process enqueued that run first, or if the job has ended or has open prerequisites.
    """
    entry = queue_queries.lock_entry(connection, job_id)
    if entry is None or entry.run != run_number:
        return False
    if entry.after and queue_queries.has_open_job(connection, entry.after):
        return False
    queue_queries.increment_run_number(connection, job_id)
    job_queries.update_open_job(connection, job_id, status="queued", stage=None, **updates)
    options: EnqueueOptions = {
        "workflow_name": WORKFLOW_NAME,
        "workflow_id": format_workflow_id(job_id, run_number + 1),
        "queue_name": entry.queue,
        "app_version": WORKFLOW_VERSION,
        "priority": _REQUEUED_PRIORITY if run_number > 0 else _NEW_JOB_PRIORITY,
    }
    client.enqueue_in_transaction(connection, options, job_id, run_number + 1)
    return True


def redispatch_job(database: Database, job_id: str, run_number: int, **updates: Any) -> bool:
    """Call `dispatch_job` in a new transaction."""
    client = get_queue_client(database)
    with database.transaction() as connection:
        return dispatch_job(client, connection, job_id, run_number, **updates)


def dispatch_waiting_jobs(database: Database) -> None:
    """Enqueue the jobs whose prerequisites have all ended."""
    with database.read() as connection:
        entries = queue_queries.list_entries(connection, only_waiting=True)
        ready_job_ids = [entry.job_id for entry in entries if not queue_queries.has_open_job(connection, entry.after)]
    for job_id in ready_job_ids:
        redispatch_job(database, job_id, 0)


def end_job(connection: sa.Connection, job_id: str, *, only_if_cancellable: bool = False, **updates: Any) -> bool:
    """Apply a job's final column `updates` and delete its queue entry. Return False if the job was not updated."""
    updates |= {"stage": None, "ended_at": datetime.now(UTC)}
    queue_queries.lock_entry(connection, job_id)
    was_updated = job_queries.update_open_job(connection, job_id, only_if_cancellable=only_if_cancellable, **updates)
    if was_updated:
        queue_queries.delete_entry(connection, job_id)
    return was_updated
