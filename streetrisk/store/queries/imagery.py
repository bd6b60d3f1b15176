"""Queries on the images fetched from a provider, and on the completed points of an unfinished imagery run."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from streetrisk.store import schema


class FetchRecord(NamedTuple):
    """The outcome of a download: the panorama that it became, which may have been deleted since, or a rejection."""

    panorama_id: str | None
    rejection_reason: str | None
    fetched_at: datetime


def find_fetched_image(connection: sa.Connection, image_key: str) -> FetchRecord | None:
    images = schema.fetched_pictures
    query = sa.select(*images.c["panorama_id", "refusal", "fetched_at"]).where(images.c.key == image_key)
    row = connection.execute(query).first()
    return FetchRecord(*row) if row else None


def upsert_fetched_image(
    connection: sa.Connection, image_key: str, *, panorama_id: str | None = None, rejection_reason: str | None = None
) -> None:
    row = {"key": image_key, "panorama_id": panorama_id, "refusal": rejection_reason, "fetched_at": datetime.now(UTC)}
    _upsert_row(connection, schema.fetched_pictures, row)


def upsert_point(
    connection: sa.Connection, area: str, point_index: int, plan_digest: str, image_key: str | None
) -> None:
    """Record a point as completed. `image_key` is None if the provider has no usable image there."""
    row = {"area": area, "point": point_index, "plan": plan_digest, "picture": image_key, "done_at": datetime.now(UTC)}
    _upsert_row(connection, schema.imagery_points, row)


def get_finished_points(connection: sa.Connection, area: str, model: str) -> dict[int, str | None]:
    """Return the panorama id of each completed point by index, or None for a point with no image.

    Omit a point whose image has not been scored by detector version `model`.
    """
    points = schema.imagery_points
    images = schema.fetched_pictures
    panoramas = schema.panoramas
    query = (
        sa.select(points.c.point, panoramas.c.id)
        .select_from(points)
        .outerjoin(images, images.c.key == points.c.picture)
        .outerjoin(panoramas, panoramas.c.id == images.c.panorama_id)
        .where(points.c.area == area, points.c.picture.is_(None) | (panoramas.c.model == model))
    )
    return dict(connection.execute(query).all())


def delete_points(connection: sa.Connection, area: str) -> None:
    points = schema.imagery_points
    connection.execute(points.delete().where(points.c.area == area))


def delete_stale_points(connection: sa.Connection, area: str, plan_digest: str, min_done_at: datetime) -> None:
    """Delete the area's points that belong to another plan, or were completed before `min_done_at`."""
    points = schema.imagery_points
    is_stale = (points.c.plan != plan_digest) | (points.c.done_at < min_done_at)
    connection.execute(points.delete().where(points.c.area == area, is_stale))


def _upsert_row(connection: sa.Connection, table: sa.Table, row: Mapping[str, object]) -> None:
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    insert = dialect.insert(table).values(dict(row))
    connection.execute(insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=row))
