"""Queries on fits, and on their cells, sites and corridors."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from typing import Any, Literal

import sqlalchemy as sa

from streetrisk.geo.bounds import Bounds
from streetrisk.store.queries import cell_blocks, spatial
from streetrisk.store.queries.areas import get_write_sequence
from streetrisk.store.schema import BOUNDS_COLUMNS, cells, corridors, fits, sites

FitLayer = Literal["cells", "sites", "corridors"]
LAYER_TABLES: dict[FitLayer, sa.Table] = {"cells": cells, "sites": sites, "corridors": corridors}
# Greater than any write sequence number, so that every calibrated fit outranks every uncalibrated one.
_CALIBRATED_PRECEDENCE = 2**48
_MAX_VALUES_PER_QUERY = 10_000


def find_fit(connection: sa.Connection, area: str) -> sa.RowMapping | None:
    return connection.execute(fits.select().where(fits.c.area == area)).mappings().first()


def list_overlapping_fits(connection: sa.Connection, bounds: Bounds) -> Sequence[sa.RowMapping]:
    """Return the fits whose bounds overlap `bounds`, the highest precedence first."""
    overlaps_longitude = sa.or_(
        *((fits.c.east >= part.west) & (fits.c.west <= part.east) for part in bounds.split_at_antimeridian())
    )
    query = fits.select().where(overlaps_longitude, fits.c.north >= bounds.south, fits.c.south <= bounds.north)
    return connection.execute(query.order_by(fits.c.precedence.desc())).mappings().all()


def replace_fit(
    connection: sa.Connection,
    area: str,
    fit_row: Mapping[str, Any],
    batches: Iterable[tuple[FitLayer, list[dict[str, Any]]]],
) -> None:
    """Replace the area's fit and its layers' rows. A calibrated fit has precedence, and then the newest fit."""
    delete_fit(connection, area)
    precedence = get_write_sequence(connection) + (_CALIBRATED_PRECEDENCE if fit_row["calibrated"] else 0)
    connection.execute(fits.insert(), {"area": area, "precedence": precedence, **fit_row})
    for layer, rows in batches:
        connection.execute(LAYER_TABLES[layer].insert(), rows)
    cell_blocks.insert_fit_blocks(connection, area)
    overlapping_fits = list_overlapping_fits(connection, _get_bounds(fit_row))
    if len(overlapping_fits) > 1:
        _update_active_cells(connection, overlapping_fits)


def delete_fit(connection: sa.Connection, area: str) -> None:
    """Delete the area's fit, if it has one, and reactivate the cells of other fits that it superseded."""
    if fit_row := find_fit(connection, area):
        connection.execute(fits.delete().where(fits.c.area == area))
        _update_active_cells(connection, list_overlapping_fits(connection, _get_bounds(fit_row)))


def _get_bounds(fit_row: Mapping[Any, Any]) -> Bounds:
    return Bounds(*(fit_row[name] for name in BOUNDS_COLUMNS))


def _update_active_cells(connection: sa.Connection, fit_rows: Sequence[sa.RowMapping]) -> None:
    """Set `cells.answers` for these fits: true unless a fit with higher precedence has the same cell."""
    other_cells = cells.alias()
    for fit_row in fit_rows:
        higher_areas = sa.select(fits.c.area).where(fits.c.precedence > fit_row["precedence"])
        is_superseded = (
            sa.exists().where(other_cells.c.h3 == cells.c.h3, other_cells.c.area.in_(higher_areas)).correlate(cells)
        )
        # Write only the rows whose flag changes.
        update = cells.update().where(cells.c.area == fit_row["area"], cells.c.answers == is_superseded)
        connection.execute(update.values(answers=~cells.c.answers))


def get_sites_by_number(connection: sa.Connection, area: str, site_numbers: Iterable[int]) -> list[sa.RowMapping]:
    """Return each of the sites once, in rank order."""
    query = sites.select().where(sites.c.area == area).order_by(sites.c.site)
    rows: list[sa.RowMapping] = []
    for batch in batched(sorted(set(site_numbers)), _MAX_VALUES_PER_QUERY, strict=False):
        rows += connection.execute(query.where(sites.c.site.in_(batch))).mappings()
    return rows


def iter_site_names(connection: sa.Connection, area: str) -> sa.CursorResult[int, str]:
    """Return a cursor over each site's number and name, in rank order."""
    return connection.execute(sa.select(*sites.c["site", "name"]).where(sites.c.area == area).order_by(sites.c.site))


def build_ranking_query(
    layer: FitLayer,
    area: str,
    *,
    sort_column: str = "expected_per_year",
    filters: Mapping[str, object] | None = None,
) -> sa.Select[Any]:
    """Select a layer's rows by descending `sort_column`. `filters` maps columns to values, and None matches any."""
    table = LAYER_TABLES[layer]
    conditions = [table.c[name] == value for name, value in (filters or {}).items() if value is not None]
    query = table.select().where(table.c.area == area, *conditions)
    return query.order_by(table.c[sort_column].desc(), *table.primary_key)


def build_sites_in_bounds_query(area: str, bounds: Bounds, extra_columns: Sequence[str]) -> sa.Select[Any]:
    """Select the columns that aggregation needs, and `extra_columns`, of the sites whose position is in `bounds`."""
    columns = sites.c[("expected_per_year", "variance", "length_m", "wkt", *extra_columns)]
    query = sa.select(*columns).where(sites.c.area == area, spatial.build_point_filter(sites, bounds))
    return query.order_by(sites.c.site)
