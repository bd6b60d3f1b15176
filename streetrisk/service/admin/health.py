"""The readiness check, and the Prometheus metrics of jobs and workers."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field

from streetrisk.errors import UnavailableError
from streetrisk.service.context import Context
from streetrisk.service.jobs.dispatch import QUEUE_NAMES, WORKER_ROLES
from streetrisk.store.queries import job_queue as queue_queries
from streetrisk.store.queries import jobs as job_queries
from streetrisk.store.worker_locks import list_live_workers

_log = logging.getLogger(__name__)


class Readiness(BaseModel):
    status: Literal["ok"] = "ok"
    redis: Literal["ok", "down"] | None = Field(
        description="Null if Redis is not configured. While it is down, responses are correct but slower."
    )
    workers: dict[str, int] = Field(description="The number of live workers of each role. At 0, its jobs stay queued.")


def check_readiness(context: Context) -> Readiness:
    """Raise `UnavailableError` unless the database responds and the file store is writable."""
    _check_component("database", context.database.get_data_version)
    _check_component("file store", context.files.check_writable)
    return Readiness(redis=_get_redis_status(context), workers=count_live_workers(context))


def count_live_workers(context: Context) -> dict[str, int]:
    """Return the number of live workers by role."""
    return {role: len(list_live_workers(context.database, role)) for role in WORKER_ROLES}


def _check_component(name: str, check: Callable[[], object]) -> None:
    try:
        check()
    except UnavailableError as error:
        # The readiness route needs no key, so the cause goes only to the log.
        _log.warning("Not ready. %s", error)
        raise UnavailableError(f"The {name} is unavailable. See the service log for the cause.") from error


def _get_redis_status(context: Context) -> Literal["ok", "down"] | None:
    if context.redis is None:
        return None
    return "ok" if context.redis.call_or_none(lambda redis: redis.ping()) else "down"


class JobMetrics(Collector):
    """Gauges that are read from the database, so that each API process reports on all workers."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        with self._context.database.read() as connection:
            queue_lengths = queue_queries.count_by_queue(connection)
            job_counts = job_queries.count_by_kind_and_status(connection)
        open_job_counts = [(queue, queue_lengths.get(queue, 0)) for queue in QUEUE_NAMES]
        yield _build_gauge("streetrisk_open_jobs", "Queued or running jobs.", ["queue"], open_job_counts)
        yield _build_gauge("streetrisk_jobs", "Stored jobs.", ["kind", "status"], job_counts)
        yield _build_gauge("streetrisk_workers", "Live workers.", ["role"], count_live_workers(self._context).items())


def _build_gauge(name: str, description: str, labels: Sequence[str], rows: Iterable[Sequence[Any]]) -> Metric:
    """Build a gauge from `rows` that hold the values of `labels`, followed by the count."""
    gauge = GaugeMetricFamily(name, description, labels=labels)
    for *label_values, count in rows:
        gauge.add_metric(label_values, count)
    return gauge
