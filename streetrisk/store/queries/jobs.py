"""Queries on jobs."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from streetrisk.store.schema import jobs

ATTEMPTS_BEFORE_CURRENT_RUN = sa.case((jobs.c.status == "running", jobs.c.attempts - 1), else_=jobs.c.attempts)
_IS_OPEN = jobs.c.status.in_(["queued", "running"])


def insert_job(connection: sa.Connection, row: Mapping[str, Any]) -> None:
    connection.execute(jobs.insert(), row)


def find_job(connection: sa.Connection, job_id: str) -> sa.RowMapping | None:
    return connection.execute(jobs.select().where(jobs.c.id == job_id)).mappings().first()


def list_newest_jobs(
    connection: sa.Connection, status: str | None, before: str | None, limit: int
) -> Sequence[sa.RowMapping]:
    """Return a page of jobs without parameters and results. `before` is the last id of the previous page."""
    query = sa.select(*(column for column in jobs.c if column.name not in ("parameters", "result")))
    if status:
        query = query.where(jobs.c.status == status)
    if before:
        created_at = sa.select(jobs.c.created_at).where(jobs.c.id == before).correlate(None).scalar_subquery()
        query = query.where(sa.tuple_(jobs.c.created_at, jobs.c.id) < sa.tuple_(created_at, sa.literal(before)))
    query = query.order_by(jobs.c.created_at.desc(), jobs.c.id.desc()).limit(limit)
    return connection.execute(query).mappings().all()


def update_open_job(
    connection: sa.Connection, job_id: str, *, only_if_cancellable: bool = False, **updates: Any
) -> bool:
    """Apply the column `updates`, and return whether the job was updated. A job that has ended never changes."""
    statement = jobs.update().where(jobs.c.id == job_id, _IS_OPEN).values(updates)
    if only_if_cancellable:
        statement = statement.where(~jobs.c.sealed)
    return connection.execute(statement).rowcount == 1


def build_progress_updates(fraction: float) -> dict[str, Any]:
    """Return the column updates for `fraction`. If it exceeds the stored `progress`, they reset `attempts` to 1.

    A job that gets further than in its earlier attempts is not the cause of its workers' deaths.
    """
    has_advanced = jobs.c.progress < fraction
    return {
        "progress": sa.case((has_advanced, fraction), else_=jobs.c.progress),
        "attempts": sa.case((has_advanced, 1), else_=jobs.c.attempts),
    }


def count_by_kind_and_status(connection: sa.Connection) -> Sequence[Any]:
    """Return rows of `(kind, status, count)`."""
    group_columns = jobs.c["kind", "status"]
    return connection.execute(sa.select(*group_columns, sa.func.count()).group_by(*group_columns)).all()


def list_job_ids_ended_before(connection: sa.Connection, time: datetime) -> Sequence[str]:
    return connection.scalars(sa.select(jobs.c.id).where(jobs.c.ended_at < time)).all()


def delete_jobs_ended_before(connection: sa.Connection, time: datetime) -> None:
    connection.execute(jobs.delete().where(jobs.c.ended_at < time))
