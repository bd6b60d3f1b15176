"""Queries on the five map layers, with the same filters and paging for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from streetrisk.geo.bounds import Bounds
from streetrisk.store import schema
from streetrisk.store.queries.estimates import select_active_cells, select_with_fit
from streetrisk.store.queries.spatial import build_feature_filter, get_extent_columns, to_bounds_parameters

AREA_PARAMETER = sa.bindparam("area_name", type_=sa.Text)
"""Bound by `LayerFilter.to_parameters`."""


@dataclass(frozen=True)
class LayerFilter:
    bounds: Bounds | None = None
    """Compared with a line's bounds, a point, or a cell's centre."""
    area: str | None = None

    @property
    def box_count(self) -> int:
        """The number of boxes that `bounds` splits into at the antimeridian, or 0 without bounds."""
        return len(self.bounds.split_at_antimeridian()) if self.bounds else 0

    def to_parameters(self) -> dict[str, Any]:
        bounds_parameters = to_bounds_parameters(self.bounds) if self.bounds else {}
        return {AREA_PARAMETER.key: self.area, **bounds_parameters}


def build_tile_query(
    layer_name: str, columns: tuple[str, ...], key_names: tuple[str, ...], layer_filter: LayerFilter
) -> sa.Select[Any]:
    """Select `columns` of a layer. Run the query with `layer_filter.to_parameters()`."""
    return _select_in_spatial_order(_get_layer_rows(layer_name, layer_filter), columns, key_names)


def build_feature_query(
    layer_name: str,
    layer_filter: LayerFilter,
    field_values: Mapping[str, Any],
    date_range: tuple[str, str] | None = None,
) -> sa.Select[Any]:
    """Select the rows that match `layer_filter` and have all `field_values`.

    `date_range` holds the first and last ISO dates. A row with no date matches any range.
    """
    rows = _get_layer_rows(layer_name, layer_filter)
    query = sa.select(rows).where(*(rows.c[name] == value for name, value in field_values.items()))
    if date_range and "date" in rows.c:
        # A date that has only a year, or a year and a month, is compared at that precision.
        date_length = sa.func.length(rows.c.date)
        first_date, last_date = (sa.func.substr(sa.literal(date, sa.Text), 1, date_length) for date in date_range)
        query = query.where(rows.c.date.is_(None) | rows.c.date.between(first_date, last_date))
    return query.params(layer_filter.to_parameters())


def fetch_page(
    connection: sa.Connection,
    query: sa.Select[Any],
    key_names: tuple[str, ...],
    after: Sequence[Any] | None,
    limit: int,
) -> Sequence[sa.RowMapping]:
    """Return up to `limit` rows in the order of `key_names`, starting after the key values `after`."""
    key_columns = query.selected_columns[key_names]
    if after:
        key_values = (sa.literal(value, column.type) for column, value in zip(key_columns, after, strict=True))
        query = query.where(sa.tuple_(*key_columns) > sa.tuple_(*key_values))
    return connection.execute(query.order_by(*key_columns).limit(limit)).mappings().all()


def count_rows(connection: sa.Connection, query: sa.Select[Any]) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(query.subquery())).scalar_one()


def compute_extent(connection: sa.Connection, layer_name: str, area: str | None = None) -> Bounds | None:
    """Return the bounds of a layer's points, lines or cell centres, or None if it has no rows."""
    layer_filter = LayerFilter(area=area)
    west, south, east, north = get_extent_columns(_get_layer_rows(layer_name, layer_filter))
    query = sa.select(sa.func.min(west), sa.func.min(south), sa.func.max(east), sa.func.max(north))
    edges = connection.execute(query, layer_filter.to_parameters()).one()
    return None if edges[0] is None else Bounds(*edges)


def _get_layer_rows(layer_name: str, layer_filter: LayerFilter) -> sa.Subquery:
    return _build_layer_rows(layer_name, layer_filter.box_count, layer_filter.area is not None)


# Building a query takes longer than running a small one, so each form is built once.
@cache
def _build_layer_rows(layer_name: str, box_count: int, has_area: bool) -> sa.Subquery:
    # The layer of one area shows all of its fit's cells, including those that another fit overrides.
    if layer_name == "cells" and not has_area:
        return select_active_cells(partial(build_feature_filter, box_count=box_count) if box_count else None)
    table = schema.metadata.tables[layer_name]
    if table is schema.panoramas:
        query = _select_panoramas()
    elif table is schema.crashes:
        query = table.select()
    else:
        query = select_with_fit(table)
    if has_area:
        query = query.where(table.c.area == AREA_PARAMETER)
    if box_count:
        query = query.where(build_feature_filter(table, box_count))
    return query.subquery()


@cache
def _select_in_spatial_order(rows: sa.Subquery, columns: tuple[str, ...], key_names: tuple[str, ...]) -> sa.Select[Any]:
    # A fixed order makes a tile the same on both databases. This one is that of SQLite's index, so it costs little.
    position_names = ("south", "north", "west", "east") if "west" in rows.c else ("lat", "lon")
    return sa.select(*rows.c[columns]).order_by(*rows.c[position_names], *rows.c[key_names])


def _select_panoramas() -> sa.Select[Any]:
    table = schema.panoramas
    date = sa.func.substr(sa.cast(table.c.captured_at, sa.Text), 1, len("YYYY-MM-DD"), type_=sa.Text)
    return sa.select(table, table.c.low.label("interval_low"), table.c.high.label("interval_high"), date.label("date"))
