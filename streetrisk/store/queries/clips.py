"""Queries on scored clips."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from streetrisk.store.schema import clips

# `details` holds the score curve, and is too large for lists.
_SUMMARY_QUERY = sa.select(*(column for column in clips.c if column.name != "details"))


def find_clip(connection: sa.Connection, clip_id: str) -> sa.RowMapping | None:
    return connection.execute(clips.select().where(clips.c.id == clip_id)).mappings().first()


def list_newest_in_cell(connection: sa.Connection, cell: int, limit: int) -> Sequence[sa.RowMapping]:
    query = _SUMMARY_QUERY.where(clips.c.h3 == cell).order_by(clips.c.created_at.desc(), clips.c.id)
    return connection.execute(query.limit(limit)).mappings().all()


def fetch_page(connection: sa.Connection, after_id: str, limit: int) -> Sequence[sa.RowMapping]:
    """Return up to `limit` summaries whose ids follow `after_id`, in id order."""
    query = _SUMMARY_QUERY.where(clips.c.id > after_id).order_by(clips.c.id)
    return connection.execute(query.limit(limit)).mappings().all()


def list_ids_in_area(connection: sa.Connection, area: str) -> Sequence[str]:
    return connection.scalars(sa.select(clips.c.id).where(clips.c.area == area)).all()


def replace_clip(connection: sa.Connection, row: Mapping[str, Any]) -> None:
    delete_clip(connection, row["id"])
    connection.execute(clips.insert(), row)


def delete_clip(connection: sa.Connection, clip_id: str) -> None:
    connection.execute(clips.delete().where(clips.c.id == clip_id))
