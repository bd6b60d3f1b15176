"""Queries on areas, their imported files and their crash layer."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from streetrisk.store.schema import areas, crash_files, crashes, panoramas, store_state, street_files

if TYPE_CHECKING:
    import pandas as pd

_ROWS_PER_INSERT = 20_000


def list_area_names(connection: sa.Connection) -> list[str]:
    return sorted(connection.scalars(sa.select(areas.c.name)))


def delete_area(connection: sa.Connection, area: str) -> None:
    connection.execute(areas.delete().where(areas.c.name == area))


def list_panorama_ids(connection: sa.Connection, area: str) -> Sequence[str]:
    return connection.scalars(sa.select(panoramas.c.id).where(panoramas.c.area == area)).all()


def get_write_sequence(connection: sa.Connection) -> int:
    """Return a number that increases with each `Database.write`. Unlike a timestamp, it is immune to clock skew."""
    return int(connection.execute(sa.select(store_state.c.changes)).scalar_one())


def find_streets(connection: sa.Connection, area: str, *, with_data: bool = False) -> sa.RowMapping | None:
    """Return the area's row of `street_files`. The Parquet columns are included only if `with_data`."""
    query = _select_file_columns(street_files, with_data).where(street_files.c.area == area)
    return connection.execute(query).mappings().first()


def list_crash_files(connection: sa.Connection, area: str, *, with_data: bool = False) -> Sequence[sa.RowMapping]:
    """Return the area's rows of `crash_files`, the oldest first. The Parquet column is included only if `with_data`."""
    query = _select_file_columns(crash_files, with_data).where(crash_files.c.area == area)
    return connection.execute(query.order_by(*crash_files.c["sequence", "name", "id"])).mappings().all()


def replace_streets(connection: sa.Connection, area: str, row: Mapping[str, Any]) -> None:
    _create_area_if_missing(connection, area)
    connection.execute(street_files.delete().where(street_files.c.area == area))
    connection.execute(street_files.insert(), {"area": area, **row})


def replace_crash_file(connection: sa.Connection, area: str, row: Mapping[str, Any]) -> None:
    _create_area_if_missing(connection, area)
    delete_crash_file(connection, area, row["id"])
    connection.execute(crash_files.insert(), {"area": area, "sequence": get_write_sequence(connection), **row})


def delete_crash_file(connection: sa.Connection, area: str, file_id: str) -> None:
    connection.execute(crash_files.delete().where(crash_files.c.area == area, crash_files.c.id == file_id))


def replace_crashes(connection: sa.Connection, area: str, rows: pd.DataFrame) -> None:
    connection.execute(crashes.delete().where(crashes.c.area == area))
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        batch = rows.iloc[start : start + _ROWS_PER_INSERT].assign(area=area)
        connection.execute(crashes.insert(), batch.to_dict("records"))


def count_pedestrian_crashes_by_year(connection: sa.Connection, area: str, cell: int) -> dict[int, int]:
    query = (
        sa.select(crashes.c.year, sa.func.count())
        .where(crashes.c.h3 == cell, crashes.c.area == area, crashes.c.mode == "pedestrian")
        .group_by(crashes.c.year)
        .order_by(crashes.c.year)
    )
    return dict(connection.execute(query).all())


def _create_area_if_missing(connection: sa.Connection, area: str) -> None:
    if area not in list_area_names(connection):
        connection.execute(areas.insert(), {"name": area})


def _select_file_columns(table: sa.Table, with_data: bool) -> sa.Select[Any]:
    return sa.select(*(column for column in table.c if with_data or not isinstance(column.type, sa.LargeBinary)))
