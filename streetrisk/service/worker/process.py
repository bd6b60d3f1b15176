"""The worker, which runs one job at a time from each of its DBOS queues."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from dbos import DBOS, DBOSConfig

from streetrisk.errors import UnavailableError
from streetrisk.service.context import Context
from streetrisk.service.jobs import dispatch
from streetrisk.service.worker import runner
from streetrisk.service.worker.maintenance import JobMaintenance
from streetrisk.store.queries import jobs as job_queries
from streetrisk.store.worker_locks import WorkerLock

# Ten polls a second cost 3% of a core for each queue. Only the queues of single uploads need that latency.
_POLL_INTERVAL_S = 0.1
_BULK_POLL_INTERVAL_S = 0.5
_MAINTENANCE_INTERVAL_S = 1

_log = logging.getLogger(__name__)


class Worker:
    """The jobs that are running in this process.

    The death of a worker counts as a failed attempt of all its jobs. So a final attempt runs exclusively, and only the
    job that kills the worker fails.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._condition = threading.Condition()
        # Whether each run is exclusive, by `(job_id, run_number)`.
        self._active_runs: dict[tuple[str, int], bool] = {}
        self._is_stopping = False

    def run_job(self, job_id: str, run_number: int) -> None:
        is_exclusive = self._read_attempt_count(job_id) == runner.MAX_ATTEMPTS - 1
        with self._condition:
            while self._must_wait(is_exclusive):
                self._condition.wait(_MAINTENANCE_INTERVAL_S)
            self._active_runs[job_id, run_number] = is_exclusive
        try:
            if self._is_stopping:
                dispatch.redispatch_job(self._context.database, job_id, run_number)
            else:
                runner.run_job(self._context, job_id, run_number)
        finally:
            with self._condition:
                del self._active_runs[job_id, run_number]
                self._condition.notify_all()

    def requeue_running_jobs(self) -> None:
        """Start no more jobs, and requeue those that are running. Their current attempts are not counted."""
        with self._condition:
            self._is_stopping = True
            active_runs = list(self._active_runs)
        for job_id, run_number in active_runs:
            dispatch.redispatch_job(
                self._context.database, job_id, run_number, attempts=job_queries.ATTEMPTS_BEFORE_CURRENT_RUN
            )

    def wait_until_idle(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: not self._active_runs)

    def _must_wait(self, is_exclusive: bool) -> bool:
        if is_exclusive:
            return bool(self._active_runs)
        # New progress resets a job's attempt count, and so ends its exclusivity.
        return any(
            started_exclusive and self._read_attempt_count(job_id) >= runner.MAX_ATTEMPTS - 1
            for (job_id, _), started_exclusive in self._active_runs.items()
        )

    def _read_attempt_count(self, job_id: str) -> int:
        def read_count() -> int:
            with self._context.database.read() as connection:
                row = job_queries.find_job(connection, job_id)
            return int(row["attempts"]) if row else 0

        return runner.retry_on_outage(read_count)


@contextmanager
def run_worker(
    context: Context, roles: Sequence[str] = dispatch.WORKER_ROLES, health_file: Path | None = None
) -> Iterator[Worker]:
    """Run the jobs of `roles` in background threads, including the jobs of workers that have died.

    `health_file` is touched after each successful round of maintenance.
    """
    dispatch.get_queue_client(context.database)  # Creates DBOS's tables.
    worker = Worker(context)
    queues = dispatch.list_role_queues(roles)
    with closing(WorkerLock(context.database, roles)) as worker_lock:
        DBOS(
            config=DBOSConfig(
                name=dispatch.APPLICATION_NAME,
                system_database_url=context.database.url,
                application_version=dispatch.WORKFLOW_VERSION,
                executor_id=worker_lock.id,
                log_level="WARNING",
            )
        )

        @DBOS.step(name="run")
        def run_step(job_id: str, run_number: int) -> None:
            worker.run_job(job_id, run_number)

        @DBOS.workflow(name=dispatch.WORKFLOW_NAME)
        def run_workflow(job_id: str, run_number: int) -> None:
            run_step(job_id, run_number)

        try:
            DBOS.listen_queues(queues)
            DBOS.launch()
            for queue in queues:
                poll_interval_s = _BULK_POLL_INTERVAL_S if queue.endswith("-bulk") else _POLL_INTERVAL_S
                DBOS.register_queue(queue, worker_concurrency=1, polling_interval_sec=poll_interval_s)
            _log.info("Worker started", extra={"fields": {"worker": worker_lock.id, "queues": queues}})
            with _run_maintenance_thread(JobMaintenance(context), worker_lock, health_file):
                yield worker
        finally:
            DBOS.destroy(destroy_registry=True)
            # The caller closes the stores next, and a job still uses them after its result is recorded.
            worker.wait_until_idle()


@contextmanager
def _run_maintenance_thread(
    maintenance: JobMaintenance, worker_lock: WorkerLock, health_file: Path | None
) -> Iterator[None]:
    stop_event = threading.Event()

    def run_loop() -> None:
        while not stop_event.is_set():
            try:
                worker_lock.renew()
                maintenance.run_once()
                if health_file:
                    health_file.touch()
            except Exception as error:
                maintenance.reset()
                _log.warning("Job maintenance failed. %s", error, exc_info=not isinstance(error, UnavailableError))
            stop_event.wait(_MAINTENANCE_INTERVAL_S)

    thread = threading.Thread(target=run_loop, name="maintenance", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
