"""Queries on the queue entries of open jobs. An entry is deleted when its job ends."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from streetrisk.store.schema import job_queue, jobs


def insert_entry(
    connection: sa.Connection, job_id: str, queue: str, area: str | None, prerequisite_ids: Sequence[str]
) -> None:
    entry = {"job_id": job_id, "queue": queue, "area": area, "after": prerequisite_ids, "run": 0}
    connection.execute(job_queue.insert(), entry)


def delete_entry(connection: sa.Connection, job_id: str) -> None:
    connection.execute(job_queue.delete().where(job_queue.c.job_id == job_id))


def lock_entry(connection: sa.Connection, job_id: str) -> sa.Row[Any] | None:
    """Return the job's entry, locked until the transaction ends. Every change to a job takes this lock first."""
    return connection.execute(job_queue.select().where(job_queue.c.job_id == job_id).with_for_update()).first()


def increment_run_number(connection: sa.Connection, job_id: str) -> None:
    connection.execute(job_queue.update().where(job_queue.c.job_id == job_id).values(run=job_queue.c.run + 1))


def list_entries(connection: sa.Connection, *, only_waiting: bool = False) -> Sequence[sa.Row[Any]]:
    """Return the entries, oldest first. `only_waiting` selects the jobs that have never been dispatched."""
    query = job_queue.select().join(jobs, jobs.c.id == job_queue.c.job_id).order_by(jobs.c.created_at)
    if only_waiting:
        query = query.where(job_queue.c.run == 0)
    return connection.execute(query).all()


def has_open_job(connection: sa.Connection, job_ids: Iterable[str]) -> bool:
    """Return whether any of `job_ids` is queued or running."""
    return bool(connection.scalar(sa.select(sa.exists().where(job_queue.c.job_id.in_(job_ids)))))


def list_area_job_ids(connection: sa.Connection, area: str, kinds: Iterable[str] | None = None) -> Sequence[str]:
    """Return the ids of the open jobs of `area`, optionally only those of `kinds`."""
    query = sa.select(jobs.c.id).join(job_queue, jobs.c.id == job_queue.c.job_id).where(job_queue.c.area == area)
    if kinds is not None:
        query = query.where(jobs.c.kind.in_(kinds))
    return connection.scalars(query).all()


def count_by_queue(connection: sa.Connection) -> dict[str, int]:
    """Return the number of open jobs of each queue that has any."""
    query = sa.select(job_queue.c.queue, sa.func.count()).group_by(job_queue.c.queue)
    return dict(connection.execute(query).all())
